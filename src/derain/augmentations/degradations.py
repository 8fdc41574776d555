"""Blur and overexposure, which cause false positives and are rare in the training images.

Each public function maps a 3 x H x W scene in [0, 1] to the same shape and range.
"""

import math
from random import Random

import torch
import torch.nn.functional as F
from torch import Tensor

from derain.rain.sampling import log_uniform


def apply_random_degradation(scene: Tensor, rng: Random) -> Tensor:
    """Apply one of camera shake, vertical stretch, defocus and overexposure."""
    degradations = [apply_camera_shake, stretch_vertically, apply_random_defocus, overexpose]
    return rng.choices(degradations, [9, 2, 3, 6])[0](scene, rng)


def apply_camera_shake(scene: Tensor, rng: Random) -> Tensor:
    """Apply motion blur of random length, usually near vertical, where it most resembles rain."""
    length = log_uniform(rng, 2.5, 18)
    angle = rng.gauss(0, 0.3) if rng.random() < 0.7 else rng.uniform(0, math.pi)
    return apply_motion_blur(scene, length, angle, rng)


def apply_motion_blur(scene: Tensor, length: float, angle: float, rng: Random) -> Tensor:
    """Blur along a slightly curved path of `length` pixels, at `angle` radians from vertical."""
    x, y = _make_kernel_grid(length / 2, scene)
    v = y * math.cos(angle) + x * math.sin(angle)
    u = x * math.cos(angle) - y * math.sin(angle) - rng.gauss(0, 0.3) * v.square() / length
    kernel = (1 - u.abs()).clamp(min=0) * (length / 2 + 0.5 - v.abs()).clamp(0, 1)
    return _convolve(scene, kernel, rng)


def stretch_vertically(scene: Tensor, rng: Random) -> Tensor:
    """Upsample the rows, as for anamorphic video or one field of an interlaced frame."""
    height, width = scene.shape[1:]
    crop = scene[None, :, : math.ceil(height / rng.uniform(1.15, 2.2))]
    return F.interpolate(crop, (height, width), mode="bicubic")[0].clamp(0, 1)


def apply_random_defocus(scene: Tensor, rng: Random) -> Tensor:
    """Blur with a disc whose radius is 1 to 4 pixels."""
    radius = log_uniform(rng, 1, 4)
    return _convolve(scene, (radius + 0.5 - torch.hypot(*_make_kernel_grid(radius, scene))).clamp(0, 1), rng)


def overexpose(scene: Tensor, rng: Random) -> Tensor:
    """Clip a large part of the scene to white, as heavy additive rain also does."""
    white_point = scene.mean(0).flatten().quantile(rng.uniform(0.15, 0.85))
    return (scene / white_point.clamp(0.25, 0.85)).clamp(max=1)


def _make_kernel_grid(radius: float, like: Tensor) -> tuple[Tensor, Tensor]:
    offsets = torch.arange(-math.ceil(radius), math.ceil(radius) + 1, dtype=like.dtype, device=like.device)
    return offsets, offsets[:, None]


def _convolve(scene: Tensor, kernel: Tensor, rng: Random) -> Tensor:
    # Blurring in linear intensity lets highlights dominate, as in a real exposure.
    gamma, radius = rng.uniform(1, 2.2), len(kernel) // 2
    linear = F.pad(scene**gamma, (radius,) * 4, mode="replicate")
    shape = linear.shape[1:]
    linear = torch.fft.irfft2(torch.fft.rfft2(linear) * torch.fft.rfft2(kernel / kernel.sum(), shape), shape)
    return linear[:, 2 * radius :, 2 * radius :].clamp(0, 1) ** (1 / gamma)
