"""Photometric jitter and synthetic scenes. All scenes are float in [0, 1]."""

from random import Random

import torch
from torch import Tensor

from derain.augmentations.distractors import add_bars, add_poles, add_strands, add_text
from derain.augmentations.drawing import make_coordinates, sample_color
from derain.rain.camera import apply_defocus


def apply_random_sharpening(scene: Tensor, rng: Random) -> Tensor:
    """Apply an unsharp mask of random strength to a 3 x H x W scene."""
    return (scene + rng.uniform(0.4, 1.5) * (scene - apply_defocus(scene, 1.2))).clamp(0, 1)


def apply_low_light(scene: Tensor, rng: Random) -> Tensor:
    """Darken a 3 x H x W scene, shadows more than highlights, as at dusk or at night."""
    return scene ** rng.uniform(1.2, 3) * rng.uniform(0.3, 1)


def apply_scene_jitter(scene: Tensor, rng: Random) -> Tensor:
    """Jitter the exposure, saturation and haze of a 3 x H x W scene, and sometimes add a distractor."""
    if rng.random() < 0.5:
        exposure = rng.uniform(0.25, 0.7) if rng.random() < 0.2 else rng.uniform(0.8, 1.3)
        scene = scene * sample_color(scene, rng, 0.9, 1.1) * exposure
    if rng.random() < 0.3:
        desaturation = rng.choice([1, rng.random(), -rng.random(), -rng.random()])
        scene = torch.lerp(scene, scene.mean(0, keepdim=True), desaturation)
    if rng.random() < 0.1:
        haze = sample_color(scene, rng, 0.95, 1.05) * rng.uniform(0.5, 0.9)
        scene = torch.lerp(scene, haze, rng.uniform(0.1, 0.55))
    if rng.random() < 0.2:
        scene = rng.choices([add_bars, add_poles, add_strands, add_text], [4, 2, 2, 1])[0](scene, rng)
    return scene.clamp(0, 1)


def sample_uniform_scene(like: Tensor, rng: Random) -> Tensor:
    """Return a single-color scene shaped as `like`: often gray, black, white or a saturated color."""
    values = [rng.choice([0, 1, rng.random(), rng.random()]) for _ in range(3)]
    return like.new_tensor(values if rng.random() < 0.6 else values[:1])[:, None, None].expand_as(like)


def sample_dead_leaves_scene(size: int, rng: Random) -> Tensor:
    """Return 3 x size x size overlapping discs (the dead leaves model), whose edges resemble an image's."""
    scene = sample_uniform_scene(torch.empty(3, size, size), rng)
    x, y = make_coordinates(scene)
    for radius in sorted((size / rng.uniform(2, 30) for _ in range(80)), reverse=True):
        distance = torch.hypot(x - rng.uniform(0, size), y - rng.uniform(0, size))
        color = sample_color(scene, rng, 0.5, 1) * rng.random()
        scene = torch.lerp(scene, color, (radius - distance).clamp(0, 1))
    return scene
