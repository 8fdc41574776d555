"""Rain-free foreground occluders. Without them, a network leaves the rain next to any rain-free region."""

import math
from random import Random

import torch
from torch import Tensor

from derain.augmentations.scenes import sample_uniform_scene
from derain.rain.camera import quantize_8bit


def add_occluder(views: Tensor, rng: Random, foreground: Tensor) -> Tensor:
    """Cover the same region of V x 3 x S x S views with the 3 x S x S `foreground` or a letterbox bar."""
    y, x = (torch.linspace(-size / 2, size / 2, size, device=views.device) for size in views.shape[2:])
    is_bar = rng.random() < 0.3
    angle = math.pi / 2 * rng.choice([0, 0, 1, 2, 2, 3]) + (0 if is_bar else rng.gauss(0, 0.4))
    u = x * math.cos(angle) + y[:, None] * math.sin(angle) - rng.uniform(0.05, 0.47) * len(x)
    if is_bar:
        foreground, alpha = sample_uniform_scene(foreground, rng) * rng.choice([0, 1]), (u > 0).float()
    else:
        v = y[:, None] * math.cos(angle) - x * math.sin(angle)
        outline = u + rng.uniform(0, 10) * torch.sin(v / rng.uniform(8, 30) + rng.uniform(0, math.tau))
        alpha = (outline / rng.uniform(1, 3)).clamp(0, 1)
    return quantize_8bit(torch.stack([torch.lerp(view, foreground, alpha) for view in views]))
