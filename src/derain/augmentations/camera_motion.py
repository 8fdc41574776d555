"""Synthetic camera motion and exposure changes. A clip is T x 3 x S x S, in [0, 1]."""

import math
from random import Random

import torch
import torch.nn.functional as F
from torch import Tensor

from derain.augmentations.drawing import make_generator
from derain.rain.sampling import log_uniform


def animate_scene(scene: Tensor, frame_count: int, size: int, rng: Random, is_static: bool) -> Tensor:
    """Film a square scene larger than `size`, with a fixed camera or with pan, shake, zoom, roll and sway."""
    scene_size = scene.shape[-1]
    if is_static:
        window = slice((scene_size - size) // 2, (scene_size + size) // 2)
        return scene[:, window, window].repeat(frame_count, 1, 1, 1)
    speed = log_uniform(rng, 0.1, 5) if rng.random() < 0.85 else rng.uniform(4, 10)
    velocity, shake = (rng.gauss(0, speed), rng.gauss(0, speed / 2)), rng.choice([0, rng.random()]) * speed
    zoom, roll = (rng.choice([0, rng.gauss(0, 0.008 * speed)]) for _ in range(2))
    base_scale, matrices = size / scene_size * rng.uniform(0.9, 1.25), []
    for time in range(-frame_count // 2, frame_count // 2):
        scale, shear = base_scale * math.exp(zoom * time), roll * time / 3
        x, y = (2 * (component * time + rng.gauss(0, shake)) / scene_size for component in velocity)
        matrices.append([[scale, scale * shear, x], [-scale * shear, scale, y]])
    grid = F.affine_grid(scene.new_tensor(matrices), [frame_count, 1, size, size], align_corners=False)
    if rng.random() < 0.3:
        sway = _sample_displacements(frame_count, rng.randint(3, 14), size, rng).cumsum(0)
        grid = grid + sway * 2 * log_uniform(rng, 0.15, 1.8) / scene_size
    scenes = scene.expand(frame_count, -1, -1, -1)
    return F.grid_sample(scenes, grid, "bicubic", "reflection", align_corners=False)


def apply_refraction_jitter(clip: Tensor, rng: Random) -> Tensor:
    """Displace each frame locally by a fraction of a pixel, and add grain, as distant rain does."""
    frame_count, _, size, _ = clip.shape
    grid = F.affine_grid(torch.eye(2, 3).expand(frame_count, 2, 3), list(clip.shape), align_corners=False)
    jitter = _sample_displacements(frame_count, size // rng.choice([2, 4, 8]), size, rng)
    grid = grid + jitter * 2 * log_uniform(rng, 0.1, 0.6) / size
    grain = _sample_displacements(frame_count, size // rng.choice([1, 2]), size, rng)[:, None, ..., 0]
    return F.grid_sample(clip, grid, "bicubic", "border", align_corners=False) + rng.uniform(0, 0.02) * grain


def apply_flicker(clip: Tensor, rng: Random) -> Tensor:
    """Vary the exposure from frame to frame."""
    deviation = log_uniform(rng, 0.003, 0.05)
    return clip * clip.new_tensor([rng.gauss(1, deviation) for _ in clip])[:, None, None, None]


def add_flash(clip: Tensor, rng: Random) -> Tensor:
    """Brighten one frame, as lightning does."""
    glow = F.interpolate(
        torch.rand(1, 1, 2, 2, generator=make_generator(rng)), clip.shape[2:], mode="bilinear"
    )
    result, index = clip.clone(), rng.randrange(len(clip))
    result[index] = clip[index] * rng.uniform(1, 2.2) + rng.uniform(0, 0.3) * glow[0]
    return result


def _sample_displacements(frame_count: int, knot_count: int, size: int, rng: Random) -> Tensor:
    knots = torch.randn(frame_count, 2, knot_count, knot_count, generator=make_generator(rng))
    return F.interpolate(knots, (size, size), mode="bilinear").permute(0, 2, 3, 1)
