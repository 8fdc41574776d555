"""Change a U-Net's weights, but not its function, so that its activations lose less in 8 bits."""

from collections.abc import Callable
from contextlib import ExitStack
from copy import deepcopy
from itertools import chain
from typing import Any

import torch
from torch import Tensor

_MIN_RANGE = 0.05  # of a channel, relative to the widest
_DAMPING = 1e-3  # of the mean eigenvalue


def equalize_unet(network: Any, run: Callable[[Any], Tensor]) -> Any:
    """Return an equivalent copy of a `GatedUNet`. `run` maps that network to its output on calibration data.

    Only convolutions and additions touch a level's residual stream, so it can take any basis. The channels
    after a ReLU can only be scaled.
    """
    network, streams, ranges = deepcopy(network).requires_grad_(), {}, {}
    levels = [
        [*encoder, *decoder] for encoder, decoder in zip(network.encoders, network.decoders, strict=True)
    ]
    levels.append(list(network.bottom))

    def record_stream(block: Any, inputs: tuple[Tensor], output: Tensor) -> None:
        streams[block] = [inputs[0], output]

    def record_range(layer: Any, inputs: tuple[Tensor], output: Tensor) -> None:
        ranges[layer] = inputs[0].detach().amax(3).transpose(0, 1).flatten(1).quantile(0.99, 1)

    with ExitStack() as hooks, torch.enable_grad():
        for block in chain(*levels):
            hooks.enter_context(block.register_forward_hook(record_stream))
            hooks.enter_context(block.second.register_forward_hook(record_range))
        output = run(network)
        tensors = list(chain(*streams.values()))
        noise = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
        gradients = dict(zip(tensors, torch.autograd.grad(output, tensors, noise), strict=True))

    network.requires_grad_(False)
    for index, blocks in enumerate(levels):
        values = [tensor for block in blocks for tensor in streams[block]]
        basis = _compute_basis(_compute_moments(values), _compute_moments([gradients[key] for key in values]))
        writers = [network.downs[index - 1] if index else network.stem, *network.ups[index : index + 1]]
        readers = [network.ups[index - 1] if index else network.head, *network.downs[index : index + 1]]
        _change_basis(
            basis, writers + [block.second for block in blocks], readers + [block.first for block in blocks]
        )
        for block in blocks:
            relative_range = ranges[block.second] / ranges[block.second].max().clamp(min=1e-12)
            _change_basis(
                relative_range.clamp(min=_MIN_RANGE).reciprocal().diag(), [block.first], [block.second]
            )
    return network


def _compute_moments(tensors: list[Tensor]) -> Tensor:
    """Return the C x C second moments of N x C x H x W tensors, damped and scaled to a mean diagonal of 1."""
    rows = (tensor.detach().transpose(0, 1).flatten(1) for tensor in tensors)
    moments = torch.stack([values @ values.T for values in rows]).sum(0).double()
    return moments / moments.diagonal().mean().clamp(min=1e-30) + _DAMPING * torch.eye(len(moments))


def _compute_basis(signal: Tensor, sensitivity: Tensor) -> Tensor:
    """Return the T that minimizes trace(T signal T') * trace(inv(T)' sensitivity inv(T)).

    The first factor is the squared quantization step, and the second is the output's gain for white noise.
    A random rotation changes neither, and gives all channels about the same range.
    """
    root, inverse_root = _compute_power(signal, 0.5), _compute_power(signal, -0.5)
    basis = _compute_power(inverse_root @ _compute_power(root @ sensitivity @ root, 0.5) @ inverse_root, 0.5)
    rotation = torch.linalg.qr(torch.randn(basis.shape, generator=torch.Generator().manual_seed(0))).Q
    return rotation @ basis.float()


def _compute_power(matrix: Tensor, exponent: float) -> Tensor:
    values, vectors = torch.linalg.eigh(matrix)
    return vectors * values**exponent @ vectors.T


def _change_basis(basis: Tensor, writers: list[Any], readers: list[Any]) -> None:
    """Multiply the outputs of the convolutions `writers` by `basis`, and undo it in `readers`."""
    for layer in writers:
        for parameter in (layer.weight, layer.bias):  # before a pixel shuffle, a channel is 4 adjacent ones
            parameter.copy_((basis @ parameter.reshape(len(basis), -1)).view_as(parameter))
    for layer in readers:
        layer.weight.copy_(torch.einsum("oiyx,ij->ojyx", layer.weight, basis.inverse()))
