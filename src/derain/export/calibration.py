"""Rendered pairs on which an int8 graph is calibrated and checked, so that an export needs no data set."""

from functools import cache
from random import Random
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from derain.augmentations.foliage import add_foliage
from derain.augmentations.scenes import apply_scene_jitter, sample_dead_leaves_scene
from derain.catalog import RAINDROP_MIN_SIZE
from derain.datasets.images import RgbImage
from derain.rain import draw_storm, render
from derain.rain.camera import apply_defocus
from derain.training.validation import to_uint8_image

_SIZE = RAINDROP_MIN_SIZE - 8  # the raindrop stage is not quantized, so it should not run
_PRESETS = ("heavy", "light", "shower", "heavy", "fine", "near")


class RenderedPair(NamedTuple):
    """A `Sample` in memory. `rainy` is its name."""

    rainy: str
    images: tuple[RgbImage, RgbImage]

    def read(self) -> tuple[RgbImage, RgbImage]:
        return self.images


def render_calibration_images() -> Tensor:
    """Return N x 3 x H x W images in [0, 1], most of them rainy."""
    images = _render_pairs((*_PRESETS, "none", "none") * 3, seed=0)[0]
    # Real rain is often soft and dim, as in video at night, and small errors matter most there.
    center = slice(_SIZE // 4, 3 * _SIZE // 4)
    enlarged = F.interpolate(images[:12, :, center, center], scale_factor=2, mode="bilinear")
    return torch.cat([images, enlarged**1.3 * torch.linspace(0.3, 1, 12).view(-1, 1, 1, 1)])


def render_validation_pairs(is_rain_free: bool) -> list[RenderedPair]:
    """Return pairs whose scenes and rain differ from the calibration images'."""
    batches = _render_pairs(("none",) * 12 if is_rain_free else _PRESETS * 4, seed=1)
    return [
        RenderedPair(f"rendered image {index}", (to_uint8_image(rainy), to_uint8_image(clean)))
        for index, (rainy, clean) in enumerate(zip(*batches, strict=True))
    ]


@cache
def _render_pairs(presets: tuple[str, ...], seed: int) -> tuple[Tensor, Tensor]:
    rng = Random(seed)
    storms = [draw_storm(preset, rng.getrandbits(48)) for preset in presets]
    return render(torch.stack([_sample_scene(rng) for _ in storms]), storms)


def _sample_scene(rng: Random) -> Tensor:
    scene = sample_dead_leaves_scene(_SIZE, rng)
    if rng.random() < 0.4:
        scene = apply_defocus(scene, rng.uniform(1, 6))
    if rng.random() < 0.4:
        scene = add_foliage(scene, rng)
    return apply_scene_jitter(scene, rng)
