"""Training batches. Each is a deterministic function of the seed, the step and the rank."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from random import Random

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from derain.augmentations import AUGMENTATIONS
from derain.augmentations.degradations import apply_random_defocus
from derain.augmentations.foliage import add_foliage
from derain.augmentations.geometry import sample_crop
from derain.augmentations.scenes import (
    apply_low_light,
    apply_scene_jitter,
    sample_dead_leaves_scene,
    sample_uniform_scene,
)
from derain.datasets import Pair, find_pairs
from derain.datasets.images import RgbImage
from derain.errors import DerainError
from derain.rain import Storm, draw_storm, render
from derain.training.data.hard_negatives import mine_hard_negatives
from derain.training.distributed import DistributedContext
from derain.training.recipe import Recipe

_MAX_SCENE_SIZE = 1024
_MAX_CACHED_PAIRS = 2048
# Presets that texture masks get more textured crops. So does "none", or texture would become a cue for rain.
_TEXTURE_MASKED_PRESETS = {"drips", "shower", "fine", "pelting", "streamed", "wide", "none"}
_NEAR_FOCUS_PRESETS = {"wide", "night"}


@dataclass
class SampleState:
    """The random state of one sample, and the properties that its augmentations depend on."""

    rng: Random
    is_rain_free: bool
    is_uniform: bool = False


class RenderedBatches:
    """Rendered rain over crops of rain-free scenes. Without workers, the scenes stay on the device."""

    def __init__(self, recipe: Recipe, context: DistributedContext) -> None:
        self._recipe, self._context = recipe, context
        data, crop = recipe.data, max(recipe.training.crops)
        self.pairs = [pair for directory in data.folders for pair in find_pairs(f"dry:{directory}")]
        if data.source == "drawn":
            scenes = [(sample_dead_leaves_scene(2 * crop, Random(seed)) * 255).byte() for seed in range(32)]
        else:
            with ThreadPoolExecutor() as executor:
                pyramids = executor.map(lambda pair: _build_pyramid(pair.read_clean(), crop), self.pairs)
                scenes = [scene for pyramid in pyramids for scene in pyramid]
        self._scenes = scenes if data.workers else [scene.to(context.device) for scene in scenes]
        if data.decoys:
            dtype = context.get_autocast_dtype(recipe.training.precision)
            self._negatives = mine_hard_negatives(self._scenes, crop, context.device, dtype, data.workers)

    def __len__(self) -> int:
        return len(self._scenes)

    def get_batch(self, step: int, crop: int) -> tuple[Tensor, Tensor]:
        """Return this rank's rainy images and targets for `step`, each N x 3 x crop x crop in [0, 1]."""
        indices = self._context.get_sample_indices(step, self._recipe.training.batch)
        rngs = (Random(f"{self._recipe.seed} {index}") for index in indices)
        scenes, storms, states = zip(*(self.sample_scene_and_storm(crop, rng) for rng in rngs), strict=True)
        pairs = zip(*self._render(torch.stack(scenes), list(storms)), states, strict=True)
        augmented = [self._augment("pair", torch.stack(pair), state) for *pair, state in pairs]
        rainy, clean = torch.stack(augmented, dim=1)
        return rainy, clean

    def sample_scene_and_storm(self, crop: int, rng: Random) -> tuple[Tensor, Storm, SampleState]:
        """Sample an augmented scene and its rain parameters."""
        data = self._recipe.data
        kind = rng.choices(list(data.rain), list(data.rain.values()))[0]
        state = SampleState(rng, is_rain_free=kind == "none")
        if data.decoys and rng.random() < data.decoys * (3 if state.is_rain_free else 1):
            scene = self._sample_hard_negative(crop, rng)
        else:
            scene = self._augment("scene", self._sample_scene(kind, crop, rng), state)
            state.is_uniform = rng.random() < (0.12 if state.is_rain_free else 0.01)
            scene = (sample_uniform_scene if state.is_uniform else apply_scene_jitter)(scene, rng)
        if kind == "night" and rng.random() < 0.7:
            scene = apply_low_light(scene, rng)
        if self._has_near_focus(kind) and rng.random() < 0.2:
            scene = apply_random_defocus(scene, rng)
        storm = draw_storm(kind, rng.getrandbits(48))
        return self._augment("lens", scene, state), storm, state

    def _has_near_focus(self, kind: str) -> bool:
        """Whether the scene may be defocused. Rain-free ones may too, or blur would become a cue for rain."""
        kinds = _NEAR_FOCUS_PRESETS if kind == "none" else _NEAR_FOCUS_PRESETS & {kind}
        return any(self._recipe.data.rain.get(name) for name in kinds)

    def _augment(self, stage: str, image: Tensor, state: SampleState) -> Tensor:
        rng, flags = state.rng, (state.is_rain_free, state.is_uniform)
        for key, entry in AUGMENTATIONS.items():
            if entry.stage == stage and entry.should_apply(getattr(self._recipe.data, key), rng, *flags):
                extra = [self._sample_scene("none", image.shape[-1], rng)] if entry.needs_scene else []
                image = entry.transform(image, rng, *extra)
        return image

    def _sample_hard_negative(self, crop: int, rng: Random) -> Tensor:
        scene = sample_crop(self._negatives[rng.randrange(len(self._negatives))], crop, rng, flip=True) / 255
        if rng.random() < 0.5:
            scene = scene.flip(1)
        return apply_scene_jitter(scene, rng) if rng.random() < 0.3 else scene

    def _sample_scene(self, kind: str, crop: int, rng: Random) -> Tensor:
        # Rain on a smooth region is easy to learn, so most crops are the most textured of several candidates.
        needs_texture = kind in _TEXTURE_MASKED_PRESETS and rng.random() < 0.6
        count, flip = 7 if needs_texture else rng.choice([1, 1, 2, 2, 3]), self._recipe.data.flip
        crops = torch.stack([sample_crop(rng.choice(self._scenes), crop, rng, flip) for _ in range(count)])
        mean_gradient = crops[:, 1].float().diff().abs().mean((1, 2))
        # A random gamma keeps the network from memorizing the brightness of a few hundred images.
        scene = (crops[mean_gradient.argmax(0, keepdim=True)][0] / 255) ** (2 ** rng.gauss(0, 0.25))
        if flip and rng.random() < 0.4:
            scene = scene.flip(1)
        if rng.random() < 0.2:
            scene = scene[rng.sample(range(3), 3)]
        return add_foliage(scene, rng) if rng.random() < (0.35 if needs_texture else 0.04) else scene

    def _render(self, scenes: Tensor, storms: list[Storm]) -> tuple[Tensor, Tensor]:
        return render(scenes, storms)


class PairedBatches:
    """Crops of pairs on disk. Each pair is used once per epoch. `pairs` replaces those of `data.folders`."""

    def __init__(self, recipe: Recipe, context: DistributedContext, pairs: Sequence[Pair] = ()) -> None:
        self._recipe, self._context = recipe, context
        self.pairs = pairs or [pair for directory in recipe.data.folders for pair in find_pairs(directory)]
        self._read = lru_cache(_MAX_CACHED_PAIRS)(lambda pair: _to_chw(np.concatenate(pair.read(), axis=2)))
        self._executor = ThreadPoolExecutor()

    def __len__(self) -> int:
        return len(self.pairs)

    def get_batch(self, step: int, crop: int) -> tuple[Tensor, Tensor]:
        """Return this rank's rainy images and targets for `step`, each N x 3 x crop x crop in [0, 1]."""

        def load_sample(sample_index: int) -> Tensor:
            epoch, index = divmod(sample_index, len(self))
            pair = self.pairs[_get_epoch_order(self._recipe.seed, epoch, len(self))[index]]
            images = self._read(pair)
            if min(images.shape[1:]) < crop:
                raise DerainError(f"{pair.rainy}: smaller than a crop of {crop}; lower training.crops")
            return self._sample_view(images, crop, Random(f"{self._recipe.seed} {sample_index}"))

        indices = self._context.get_sample_indices(step, self._recipe.training.batch)
        batch = torch.stack(list(self._executor.map(load_sample, indices))).to(self._context.device) / 255
        return batch[:, :3], batch[:, 3:]

    def _sample_view(self, pair: Tensor, crop: int, rng: Random) -> Tensor:
        return sample_crop(pair, crop, rng, self._recipe.data.flip)


def _build_pyramid(pixels: RgbImage, crop: int) -> list[Tensor]:
    """Resize an image to three scales. The smaller ones have finer detail and fewer compression artifacts."""
    image = Image.fromarray(pixels)
    scale = min(1, _MAX_SCENE_SIZE / max(image.size))
    scales = [max(scale * factor, crop / min(image.size)) for factor in (1, 0.65, 0.42)]
    sizes = [(round(image.width * scale), round(image.height * scale)) for scale in scales]
    return [_to_chw(np.array(image.resize(size, Image.Resampling.LANCZOS))) for size in sizes]


def _to_chw(image: RgbImage) -> Tensor:
    return torch.from_numpy(image).permute(2, 0, 1).contiguous()


@lru_cache(maxsize=4)
def _get_epoch_order(seed: int, epoch: int, count: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, epoch]).permutation(count)
