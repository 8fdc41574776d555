"""Second-order degradation: crop, noise, denoising, grading, resampling, sharpening and recompression.

Rendered rain is otherwise less degraded than its background, and always compressed on the same block grid.
A network learns both cues, and then misses the rain in images that were edited or saved again.
"""

import math
from random import Random

import torch
import torch.nn.functional as F
from torch import Tensor

from derain.augmentations.drawing import make_generator
from derain.augmentations.geometry import rotate_and_scale
from derain.rain.camera import apply_cameras, quantize_8bit
from derain.rain.parameters import Camera
from derain.rain.sampling import log_uniform
from derain.tensor_ops.color import compute_luma


def apply_second_order_degradation(views: Tensor, rng: Random) -> Tensor:
    """Degrade V x 3 x S x S views identically. Input and output are multiples of 1/255 in [0, 1]."""
    if rng.random() < 0.35:
        return _shift_block_grid(views, rng)
    camera = Camera(
        sharpen=rng.choice([0, rng.uniform(-0.5, 1.2), rng.uniform(0.5, 2.5)]),
        halos=rng.choice([0, 0, rng.uniform(0, 1.3)]),
        jpeg_quality=rng.randint(55, 95) if rng.random() < 0.6 else None,
        video_step=log_uniform(rng, 3, 14) if rng.random() < 0.2 else None,
    )
    if rng.random() < 0.25:
        views = _add_color_noise(views, rng)
    if rng.random() < 0.3:
        views = _denoise(views, rng)
    if rng.random() < 0.5:
        views = _apply_color_grading(views, rng)
    views = quantize_8bit(apply_cameras(_resample(views, rng)[:, None], [camera])[:, 0])
    return _shift_block_grid(views, rng) if rng.random() < 0.6 else views


def _shift_block_grid(views: Tensor, rng: Random) -> Tensor:
    """Shift the compression grid away from the corner, as cropping does."""
    left, top = rng.randrange(8), rng.randrange(8)
    return F.pad(views, (left, 0, top, 0), mode="reflect")[..., : views.shape[2], : views.shape[3]]


def _add_color_noise(views: Tensor, rng: Random) -> Tensor:
    """A `Camera`'s noise is monochrome, so fine color detail would otherwise always be scenery."""
    generator, scale = make_generator(rng), rng.choice([1, rng.uniform(1, 3)])
    noise = torch.randn(1, 3, *(math.ceil(size / scale) for size in views.shape[2:]), generator=generator)
    noise = F.interpolate(noise.to(views.device), views.shape[2:], mode="bilinear")
    return (views + log_uniform(rng, 0.004, 0.02) * noise).clamp(0, 1)


def _denoise(views: Tensor, rng: Random) -> Tensor:
    """Suppress low-amplitude detail and preserve strong edges, as phone cameras do."""
    detail = views - F.avg_pool2d(views, 3, 1, 1, count_include_pad=False)
    threshold = log_uniform(rng, 0.006, 0.03)
    return (views - detail / (1 + (detail / threshold).square())).clamp(0, 1)


def _apply_color_grading(views: Tensor, rng: Random) -> Tensor:
    views = views ** (2 ** rng.gauss(0, 0.25)) * rng.choice([1, 1, rng.uniform(0.45, 1)])
    views = views.lerp(views.square() * (3 - 2 * views), rng.uniform(-0.4, 0.6))
    return compute_luma(views).lerp(views, rng.uniform(0.7, 1.4)).clamp(0, 1)


def _resample(views: Tensor, rng: Random) -> Tensor:
    if rng.random() < 0.2:
        return _shift_block_grid(views, rng)
    angle, zoom = rng.choice([0, rng.gauss(0, 0.1)]), log_uniform(rng, 0.72, 1.55)
    return rotate_and_scale(views.flatten(0, 1), angle, 1 / zoom, 1 / zoom).view_as(views)
