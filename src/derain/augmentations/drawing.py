"""Helpers for procedural drawing on 3 x H x W scenes in [0, 1]."""

from random import Random

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor


def make_generator(rng: Random) -> torch.Generator:
    """Return a CPU generator seeded from `rng`."""
    return torch.Generator().manual_seed(rng.getrandbits(32))


def sample_color(like: Tensor, rng: Random, low: float, high: float) -> Tensor:
    """Return a 3 x 1 x 1 color with channels uniform in [low, high], on the device of `like`."""
    return like.new_tensor([rng.uniform(low, high) for _ in range(3)])[:, None, None]


def convert_mask(canvas: Image.Image, like: Tensor) -> Tensor:
    """Convert an 8-bit grayscale canvas to H x W values in [0, 1], on the device of `like`."""
    return like.new_tensor(np.array(canvas)) / 255


def make_coordinates(scene: Tensor) -> tuple[Tensor, Tensor]:
    """Return pixel coordinates from the top left: x of shape W, and y of shape H x 1."""
    y, x = (torch.arange(size, dtype=scene.dtype, device=scene.device) for size in scene.shape[1:])
    return x, y[:, None]


def make_supersampled_coordinates(scene: Tensor) -> tuple[Tensor, Tensor]:
    """Return half-pixel coordinates from the center of an S x S scene: x of shape 2S, and y of 2S x 1."""
    x = torch.arange(2 * scene.shape[2], device=scene.device) / 2 - scene.shape[2] / 2
    return x, x[:, None]


def composite_surface(
    scene: Tensor,
    surface: Tensor,
    transparency: Tensor | float,
    rng: Random,
) -> Tensor:
    """Composite a surface over the part of a square scene that lies below a random slanted edge.

    Args:
        scene: 3 x S x S, in [0, 1].
        surface: 3 x 2S x 2S, drawn on `make_supersampled_coordinates(scene)`.
        transparency: The scene's blend weight inside the surface, a number or 1 x S x S.
    """
    x, y = (axis[::2] for axis in make_supersampled_coordinates(scene))
    surface = torch.lerp(F.avg_pool2d(surface, 2), scene, transparency)
    edge_distance = x * rng.gauss(0, 1) + y
    alpha = (edge_distance + rng.uniform(0, 2 * scene.shape[2])).clamp(0, 1)
    return torch.lerp(scene, surface, alpha).clamp(0, 1)
