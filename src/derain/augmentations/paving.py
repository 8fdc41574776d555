"""Slabs, tiles and bricks, whose bright joints resemble wide streaks, especially when defocused."""

import math
from random import Random

import torch
from torch import Tensor

from derain.augmentations.degradations import apply_random_defocus
from derain.augmentations.drawing import composite_surface, make_supersampled_coordinates
from derain.rain.sampling import log_uniform


def add_paving(scene: Tensor, rng: Random) -> Tensor:
    """Draw paving over part of a 3 x S x S scene. Unlike streaks, its joints are periodic and continuous."""
    x, y = make_supersampled_coordinates(scene)
    angle = rng.gauss(0, 0.3)
    scale = (1 + y * rng.gauss(0, 0.002) + x * rng.gauss(0, 0.0007)).clamp(min=0.4)
    width = log_uniform(rng, 8, 48)
    length = width * log_uniform(rng, 0.7, 12)
    u = (x * math.cos(angle) + y * math.sin(angle)) / scale / width + rng.random()
    stagger = rng.choice([0, 0.5, rng.random()]) * u.floor()
    v = (y * math.cos(angle) - x * math.sin(angle)) / scale / length + rng.random() + stagger
    joint_distance = torch.minimum((u - u.round()).abs() * width, (v - v.round()).abs() * length)
    joint_mask = (2 * (min(log_uniform(rng, 0.4, 2.8), width / 6) - joint_distance) + 0.5).clamp(0, 1)

    shades = x.new_tensor([[rng.gauss(0, 1) for _ in range(7)] for _ in range(11)]) * rng.uniform(0, 0.12)
    stone = log_uniform(rng, 0.1, 0.65) * shades[u.floor().long() % 11, v.floor().long() % 7].exp()
    tint = rng.choice([0.02, 0.08, 0.3])
    color = x.new_tensor([math.exp(rng.gauss(0, tint)) for _ in range(3)])[:, None, None]
    paving = color * stone + log_uniform(rng, 0.06, 0.5) * joint_mask
    scene = composite_surface(scene, paving, rng.uniform(0, 0.35), rng)
    return apply_random_defocus(scene, rng) if rng.random() < 0.7 else scene
