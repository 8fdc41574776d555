"""Batches for the raindrop network: downsampled views of whole scenes."""

from dataclasses import replace
from random import Random

import torch
import torch.nn.functional as F
from torch import Tensor

from derain.augmentations.distractors import add_bokeh, add_night_lights, add_round_objects
from derain.augmentations.drawing import sample_color
from derain.augmentations.geometry import sample_crop
from derain.rain import Storm, render
from derain.training.data.batches import PairedBatches, RenderedBatches


class DownsampledRenderedBatches(RenderedBatches):
    """Rendered drops and veil over downsampled scenes. The targets retain their streaks."""

    def _sample_scene(self, kind: str, crop: int, rng: Random) -> Tensor:
        scene, flip = _sample_resized_crop(rng.choice(self._scenes), crop, rng), self._recipe.data.flip
        if rng.random() < 0.25:
            scene = scene[rng.sample(range(3), 3)]
        if flip and rng.random() < 0.5:
            scene = scene.flip(2)
        if flip and rng.random() < 0.2:
            scene = scene.flip(1)
        scene = scene.clamp(0, 1) ** (2 ** rng.gauss(0, 0.3))
        if rng.random() < 0.25:
            scene = rng.choices([add_bokeh, add_night_lights, add_round_objects], [2, 3, 1])[0](scene, rng)
        return scene

    def _render(self, scenes: Tensor, storms: list[Storm]) -> tuple[Tensor, Tensor]:
        return render_raindrop_pairs(scenes, storms)


class DownsampledPairedBatches(PairedBatches):
    """Downsampled views of pairs. 25% use the target as the input too, so that the gate learns to close."""

    def _sample_view(self, pair: Tensor, crop: int, rng: Random) -> Tensor:
        view = _jitter_colors(_sample_resized_crop(pair, crop, rng).unflatten(0, (2, 3)), rng).flatten(0, 1)
        view = (view * 255).round().byte()
        if rng.random() < 0.25:
            view[:3] = view[3:]
        return view.flip(2) if self._recipe.data.flip and rng.random() < 0.5 else view


def render_raindrop_pairs(scenes: Tensor, storms: list[Storm]) -> tuple[Tensor, Tensor]:
    """Render N x 3 x S x S scenes with and without drops and veil. Both results have scaled-down streaks."""
    layers = (tuple(replace(layer, scale=0.55 * layer.scale) for layer in storm.layers) for storm in storms)
    inputs = [replace(storm, layers=next(layers), camera=None) for storm in storms]
    targets = [replace(storm, drops=None, veil=None) for storm in inputs]
    rainy, clean = render(torch.cat([scenes, scenes]), inputs + targets)[0].chunk(2)
    return rainy, clean


def _jitter_colors(pair: Tensor, rng: Random) -> Tensor:
    """Grade both images of a 2 x 3 x S x S pair alike, so that a network cannot memorize its exposures."""
    if rng.random() < 0.3:
        pair = pair[:, rng.sample(range(3), 3)]
    pair = pair.mean(1, keepdim=True).lerp(pair, rng.uniform(0.5, 1.4)).clamp(0, 1)
    gain = sample_color(pair, rng, 0.9, 1.1) * rng.uniform(0.7, 1.15)
    return (gain * pair ** (2 ** rng.gauss(0, 0.25))).clamp(0, 1)


def _sample_resized_crop(image: Tensor, size: int, rng: Random) -> Tensor:
    crop = sample_crop(image, round(min(image.shape[1:]) * rng.uniform(0.4, 1)), rng, flip=False)
    return F.interpolate(crop[None] / 255, (size, size), mode="bilinear", antialias=True)[0]
