"""Post-training quantization: build a channels-last uint8 graph while running it on calibration data."""

from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from onnx import helper
from torch import Tensor

from derain.export.graph_builder import GraphBuilder, order_by_position

# Without VNNI, x86 adds two products of uint8 and int8 in a saturating int16: 2 * 255 * 64 fits.
MAX_WEIGHT = 64
# ONNX Runtime's direct int8 convolution needs this. Its fallback, im2col, can be slower than float32.
CHANNEL_MULTIPLE = 8

_CONTRIB_DOMAIN = "com.microsoft"
_CLIPPED_FRACTION = 1e-4  # of the calibration values, at each end of an activation's range
_MAX_PATCHES = 8192  # per convolution, for the covariance of its inputs
# The kernels are faster with more output channels, so up to this many are computed for two pixels at once.
_MAX_PAIRED_OUTPUTS = 24
_DAMPING = 1e-3  # of the mean variance, added to the covariance's diagonal


@dataclass(frozen=True)
class Activation:
    """An N x H x W x C uint8 tensor of the graph, whose real values are `scale * (tensor - zero_point)`.

    Attributes:
        samples: Its float values on the calibration data, N x C x H x W.
        has_even_width: Whether W is known to be even for every input of the graph.
    """

    name: str
    scale: float
    zero_point: int
    samples: Tensor
    has_even_width: bool = False

    @property
    def encoding(self) -> tuple[np.float32, np.uint8]:
        """The scale and the zero point, as inputs of an ONNX operator."""
        return np.float32(self.scale), np.uint8(self.zero_point)


def calibrate(samples: Tensor, clipped_fraction: float = _CLIPPED_FRACTION) -> Activation:
    """Return an unnamed activation whose range holds 0 and all but `clipped_fraction` of `samples`."""
    count = 1 + int(clipped_fraction * samples.numel())
    # The extremes of each row stand for it, which is much faster than sorting all the values.
    low = min(float(samples.amin(-1).flatten().topk(count, largest=False).values[-1]), 0)
    high = max(float(samples.amax(-1).flatten().topk(count).values[-1]), 0)
    scale = max(high - low, 1e-6) / 255
    return Activation("", scale, round(-low / scale), samples)


def quantize_weights(weight: Tensor, covariance: Tensor) -> tuple[Tensor, Tensor]:
    """Round O x K weights to integers within `MAX_WEIGHT`, and return them with each row's scale.

    Each column's rounding error is compensated in the later columns, which minimizes the output error
    for inputs with the K x K `covariance` (GPTQ: Frantar et al., 2023).
    """
    scales = weight.abs().amax(1).clamp(min=1e-12) / MAX_WEIGHT
    damping = _DAMPING * covariance.diagonal().mean() + 1e-12
    damped = covariance.double() + damping * torch.eye(len(covariance))
    factor = torch.linalg.cholesky(torch.linalg.inv(damped), upper=True)
    feedback = (factor / factor.diagonal()[:, None]).float()
    columns = (weight / scales[:, None]).T.contiguous()
    for index, column in enumerate(columns):
        rounded = column.round().clamp(-MAX_WEIGHT, MAX_WEIGHT)
        columns[index + 1 :].addr_(feedback[index, index + 1 :], rounded - column)
        column.copy_(rounded)
    return columns.T, scales


class Int8Builder(GraphBuilder):
    """Adds operators on `Activation`s. Call its methods under `torch.no_grad()`."""

    def add_sum(self, first: Activation, second: Activation) -> Activation:
        """Add two activations of one shape."""
        result = calibrate(first.samples + second.samples)
        inputs = (first.name, *first.encoding, second.name, *second.encoding, *result.encoding)
        name = self.add("QLinearAdd", *inputs, domain=_CONTRIB_DOMAIN)
        return replace(result, name=name, has_even_width=first.has_even_width)

    def add_conv(
        self,
        features: Activation,
        weight: Tensor,
        bias: Tensor,
        stride: tuple[int, int] = (1, 1),
        padding: tuple[int, int] = (0, 0),
        has_relu: bool = False,
        encoding: tuple[float, int] | None = None,
    ) -> Activation:
        """Add a convolution with PyTorch's O x I x h x w `weight`.

        Args:
            has_relu: Whether a ReLU follows, which is the output's saturation at a zero point of 0.
            encoding: The output's scale and zero point. The default is calibrated.
        """
        samples = F.conv2d(features.samples, weight, bias, stride, padding)
        samples = samples.relu_() if has_relu else samples
        result = Activation("", *encoding, samples) if encoding else calibrate(samples)
        patches = _sample_patches(features.samples, weight.shape[2:], stride, padding)
        mean = patches.mean(0)
        patches -= mean
        integers, scales = quantize_weights(weight.flatten(1), patches.T @ patches / len(patches))
        bias = bias + (weight.flatten(1) - integers * scales[:, None]) @ mean
        integers, bias = integers.reshape(weight.shape), bias / scales / features.scale
        is_paired = features.has_even_width and len(weight) <= _MAX_PAIRED_OUTPUTS
        is_paired &= (weight.shape[3], stride[1], padding[1]) == (3, 1, 1)
        if is_paired:
            integers = torch.cat([F.pad(integers, [0, 1]), F.pad(integers, [1, 0])])
            scales, bias, stride = scales.repeat(2), bias.repeat(2), (stride[0], 2)
        name = self.add(
            "QLinearConv",
            *(features.name, *features.encoding),
            *(integers.to(torch.int8), scales, np.zeros(len(scales), np.int8)),
            *result.encoding,
            bias.round().clamp(-(2**30), 2**30).int(),
            domain=_CONTRIB_DOMAIN,
            channels_last=1,
            strides=stride,
            pads=padding * 2,
        )
        if is_paired:
            name = self.add("Reshape", name, [0, 0, -1, len(weight)])
        return replace(result, name=name, has_even_width=is_paired)

    def add_output_conv(
        self, features: Activation, weight: Tensor, bias: Tensor, groups: list[int]
    ) -> list[str]:
        """Add a convolution that keeps the size of one image, and return each channel group as float32.

        `groups` are channel counts. Each group has its own unclipped range, and the layout H x C x W.
        """
        padding = (weight.shape[2] // 2, weight.shape[3] // 2)
        ranges = [
            calibrate(part, 0)
            for part in F.conv2d(features.samples, weight, bias, 1, padding).split(groups, 1)
        ]
        encodings = torch.tensor([(part.scale, part.zero_point) for part in ranges])
        scales, zero_points = encodings.repeat_interleave(torch.tensor(groups), 0).T
        weight, bias = weight / scales.view(-1, 1, 1, 1), bias / scales + zero_points
        result = self.add_conv(features, weight, bias, padding=padding, encoding=(1, 0))
        rows = self.add("Transpose", self.add("Squeeze", result.name, [0]), perm=[0, 2, 1])
        return [
            self.add("DequantizeLinear", self.add("Slice", rows, [start], [stop], [1]), *part.encoding)
            for part, (start, stop) in zip(ranges, pairwise([0, *accumulate(groups)]), strict=True)
        ]

    def add_layer(self, features: Activation, layer: Any, has_relu: bool = False) -> Activation:
        """Add a `torch.nn.Conv2d`."""
        return self.add_conv(features, layer.weight, layer.bias, layer.stride, layer.padding, has_relu)

    def add_levels(self, features: Activation, network: Any) -> Activation:
        """Add `GatedUNet.forward_levels`."""
        skips = []
        for encoder, down in zip(network.encoders, network.downs, strict=True):
            skips.append(self._add_blocks(replace(features, has_even_width=True), encoder))
            features = self.add_layer(skips[-1], down)
        features = self._add_blocks(features, network.bottom)
        for skip, up, decoder in reversed(list(zip(skips, network.ups, network.decoders, strict=True))):
            width = skip.samples.shape[1]
            order = order_by_position(width, 2).flatten()
            coarse = self.add_conv(features, up.weight[order], up.bias[order])
            name = self.add_shuffle(coarse.name, 2, width, self.add("Shape", skip.name))
            finer = replace(coarse, name=name, samples=F.pixel_shuffle(coarse.samples[:, order.argsort()], 2))
            features = self._add_blocks(self.add_sum(skip, finer), decoder)
        return features

    def build_model(
        self, inputs: list[onnx.ValueInfoProto], outputs: list[onnx.ValueInfoProto]
    ) -> onnx.ModelProto:
        """Return the model, which needs ONNX Runtime for its operators of the domain com.microsoft."""
        graph = helper.make_graph(self.nodes, "int8", inputs, outputs, self.initializers)
        opsets = [helper.make_opsetid("", 18), helper.make_opsetid(_CONTRIB_DOMAIN, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8)

    def _add_blocks(self, features: Activation, blocks: Any) -> Activation:
        for block in blocks:
            inner = self.add_layer(features, block.first, has_relu=True)
            features = self.add_sum(features, self.add_layer(inner, block.second))
        return features


def _sample_patches(
    samples: Tensor, kernel: torch.Size, stride: tuple[int, int], padding: tuple[int, int]
) -> Tensor:
    """Return random receptive fields of a convolution, one per row, ordered as its flattened weights."""
    padded = F.pad(samples, [padding[1]] * 2 + [padding[0]] * 2)
    windows = padded.unfold(2, kernel[0], stride[0]).unfold(3, kernel[1], stride[1]).movedim(1, 3)
    generator = torch.Generator().manual_seed(0)
    indices = torch.randperm(windows.shape[:3].numel(), generator=generator)[:_MAX_PATCHES]
    return windows[np.unravel_index(indices.numpy(), windows.shape[:3])].flatten(1)
