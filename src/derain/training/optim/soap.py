"""SOAP (Vyas et al., 2024): Adam, run in the eigenbasis of each weight's gradients.

Neighboring pixels and channels are strongly correlated, which Adam's one scale per weight can't undo.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from derain.training.optim.cuda_graphs import CudaGraphRunner

_BETAS = (0.95, 0.99)
_COVARIANCE_INTERVAL, _COVARIANCE_DECAY = 4, 0.97
# A GPU takes its steps far faster than a CPU, but finds eigenvectors no faster.
_BASIS_INTERVAL = {"cpu": 40, "cuda": 240}
_SMALL_KERNEL = 200
_MAX_AXIS_SIZE = 384  # rotating a longer one costs more than the step gains


class Soap(torch.optim.Optimizer):
    """One parameter group. The decoupled `weight_decay` applies only to convolution kernels."""

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: float = 1e-3,
        weight_decay: float = 0.0,
        cuda_graphs: bool = False,
    ) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})
        self._device = self.param_groups[0]["params"][0].device
        self._graph_runner = CudaGraphRunner(self._device, enabled=cuda_graphs)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        gradients = self._get_gradients()
        for parameter, gradient in gradients.items():
            if not self.state[parameter]:
                self.state[parameter] = _create_state(_factor(gradient))
        counts = [self.state[parameter]["step"] for parameter in gradients]
        torch._foreach_add_(counts, 1)
        step = int(counts[0])
        bias_correction = (1 - _BETAS[1] ** step) ** 0.5 / (1 - _BETAS[0] ** step)
        rates = torch.tensor([group["lr"] * bias_correction, 1 - group["lr"] * group["weight_decay"]])
        inputs = (rates.to(self._device), *gradients.values())
        self._graph_runner.run(self._update_parameters, step % _COVARIANCE_INTERVAL == 0, *inputs)
        if step % _BASIS_INTERVAL[self._device.type] == 0:
            for parameter in gradients:
                _update_bases(self.state[parameter])

    def _get_gradients(self) -> dict[Tensor, Tensor]:
        return {weight: weight.grad for weight in self.param_groups[0]["params"] if weight.grad is not None}

    def _update_parameters(self, with_covariances: bool, rates: Tensor, *gradients: Tensor) -> None:
        rate, decay_factor = rates
        for parameter, gradient in zip(self._get_gradients(), map(_factor, gradients), strict=True):
            direction = _compute_direction(self.state[parameter], gradient)
            if parameter.ndim == 4:
                outputs, inputs, *kernel = parameter.shape
                direction = direction.reshape(outputs, *kernel, inputs).permute(0, 3, 1, 2)
                parameter.mul_(decay_factor)
            parameter.addcmul_(direction.reshape(parameter.shape), rate, value=-1)
            if with_covariances:
                _update_covariances(self.state[parameter], gradient)


def _factor(gradient: Tensor) -> Tensor:
    """Reshape to outputs x taps x inputs, one basis per axis. A small kernel merges the last two."""
    if gradient.ndim != 4:
        return gradient.flatten()
    gradient = gradient.permute(0, 2, 3, 1)
    return gradient.flatten(1) if gradient[0].numel() <= _SMALL_KERNEL else gradient.flatten(1, 2)


def _rotate(tensor: Tensor, bases: dict[int, Tensor]) -> Tensor:
    for axis, basis in bases.items():
        if axis == 0:
            tensor = (basis.T @ tensor.flatten(1)).view(tensor.shape)
        else:
            tensor = tensor @ basis if axis == tensor.ndim - 1 else basis.T @ tensor
    return tensor


def _get_axes(factored: Tensor) -> list[int]:
    return [axis for axis, size in enumerate(factored.shape) if factored.ndim > 1 and size <= _MAX_AXIS_SIZE]


def _get_bases(state: dict[str, Any]) -> dict[int, Tensor]:
    return {axis: state[f"basis_{axis}"] for axis in _get_axes(state["mean"])}


def _create_state(gradient: Tensor) -> dict[str, Any]:
    state = {name: gradient.new_zeros(gradient.shape) for name in ("mean", "square")}
    for axis in _get_axes(gradient):
        state[f"basis_{axis}"] = torch.eye(gradient.shape[axis], device=gradient.device)
        state[f"covariance_{axis}"] = torch.zeros_like(state[f"basis_{axis}"])
    return state | {"step": torch.zeros(())}


def _compute_direction(state: dict[str, Any], gradient: Tensor) -> Tensor:
    bases = _get_bases(state)
    rotated = _rotate(gradient, bases)
    state["mean"].lerp_(rotated, 1 - _BETAS[0])
    state["square"].lerp_(rotated.square(), 1 - _BETAS[1])
    direction = state["mean"] / state["square"].sqrt().add_(1e-8)
    return _rotate(direction, {axis: basis.T for axis, basis in bases.items()})


def _update_covariances(state: dict[str, Any], gradient: Tensor) -> None:
    for axis in _get_axes(gradient):
        rows = gradient.movedim(axis, 0).flatten(1)
        state[f"covariance_{axis}"].lerp_(rows @ rows.T, 1 - _COVARIANCE_DECAY)


def _update_bases(state: dict[str, Any]) -> None:
    """Update in place, because a CUDA graph keeps reading the same addresses."""
    rotations = {}
    for axis, basis in _get_bases(state).items():
        updated = torch.linalg.eigh(state[f"covariance_{axis}"].double()).eigenvectors.float()
        rotations[axis] = basis.T @ updated
        basis.copy_(updated)
    state["mean"].copy_(_rotate(state["mean"], rotations))
    # Variances of uncorrelated terms move with the squares of the rotation.
    state["square"].copy_(_rotate(state["square"], {axis: rotations[axis].square() for axis in rotations}))
