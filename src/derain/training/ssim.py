"""Differentiable SSIM, with the scoring protocol's window."""

import torch
from torch import Tensor

from derain.evaluation.metrics import SIGMA, WINDOW


def compute_ssim(output: Tensor, target: Tensor) -> Tensor:
    """Return the scalar mean SSIM of N x C x H x W images in [0, 1]."""
    vertical, horizontal = (_build_window_matrix(size, output.device) for size in output.shape[2:])
    moments = torch.stack([output, target, output.square() + target.square(), output * target])
    # Banded matrix products are several times faster on a CPU than depthwise convolutions.
    a, b, squares, product = vertical.T @ (moments @ horizontal)
    c1, c2 = 0.01**2, 0.03**2
    means, powers = a * b, a.square() + b.square()
    numerator = (2 * means + c1) * (2 * (product - means) + c2)
    return (numerator / ((powers + c1) * (squares - powers + c2))).mean()


def _build_window_matrix(size: int, device: torch.device) -> Tensor:
    indices, radius = torch.arange(size, device=device), WINDOW // 2
    offsets = (indices[:, None] - indices[radius:-radius]).abs()
    weights = (-offsets.clamp(max=radius).square() / (2 * SIGMA**2)).exp() * (offsets <= radius)
    return weights / weights.sum(0)
