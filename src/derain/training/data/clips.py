"""Training clips for a temporal network: rain on real or synthetic motion, with optical flow."""

from dataclasses import replace
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import Dataset

from derain.augmentations import camera_motion, moving_objects
from derain.augmentations.distractors import add_night_lights
from derain.augmentations.pedestrians import add_moving_pedestrians
from derain.augmentations.refraction import composite_refractive_streaks
from derain.datasets import list_images, read_rgb
from derain.errors import DerainError
from derain.imaging.flow import create_flow_guide, estimate_flow
from derain.imaging.ycbcr import compute_ycbcr_matrix
from derain.rain import Storm, render
from derain.rain.camera import apply_cameras, quantize_8bit
from derain.rain.movement import resample_storm
from derain.training.data.batches import RenderedBatches
from derain.training.distributed import DistributedContext
from derain.training.weights import load_network

if TYPE_CHECKING:
    from derain.training.recipe import Recipe

FRAME_COUNT = 10
# A clip is this much larger than a crop, which leaves context for the flow, and a scene than a clip.
_CLIP_MARGIN, _SCENE_MARGIN = 48, 64
_MAX_CACHED_FRAMES = 1024
_TO_YCBCR = torch.from_numpy(compute_ycbcr_matrix())


class Clip(NamedTuple):
    """Float16 planes of the rainy frames, the single-frame network's outputs and the targets."""

    lumas: Tensor  # T x 3 x S x S
    chromas: Tensor  # T x 3 x 2 x S/2 x S/2
    flows: Tensor  # T x 2 x S/2 x S/2 x 2: to the previous and the next frame, in luma pixels


class RenderedClips(Dataset[Clip]):
    """Each clip is a deterministic function of the recipe's seed and its index."""

    def __init__(self, recipe: "Recipe") -> None:
        self._seed, self._size = recipe.seed, max(recipe.training.crops) + _CLIP_MARGIN
        training = replace(recipe.training, crops=(self._size + _SCENE_MARGIN,))
        self.scenes = RenderedBatches(
            replace(recipe, training=training), DistributedContext(torch.device("cpu"))
        )
        self._real_clips = [clip for directory in recipe.data.clips for clip in _list_clips(Path(directory))]
        self._read_frame = lru_cache(_MAX_CACHED_FRAMES)(read_rgb)
        self._networks = [load_network(name) for name in ("fast", "best")]

    @torch.no_grad()
    def __getitem__(self, index: int) -> Clip:
        rng = Random(f"{self._seed} clip {index}")
        rainy, clean = quantize_8bit(self._render(rng).clamp(0, 1))
        network = self._networks[rng.random() < 0.03]
        derained = network(rainy.contiguous(memory_format=torch.channels_last)).clean.clamp(0, 1)
        planes = torch.einsum(
            "dc,vtchw->tvdhw", _TO_YCBCR, torch.stack([rainy, quantize_8bit(derained), clean])
        )
        if rng.random() < 0.07:  # repeated frames, from frame-rate conversion
            indices = range(FRAME_COUNT)
            planes = planes[
                rng.choice([sorted(rng.choices(indices, k=FRAME_COUNT)), [i // 2 for i in indices]])
            ]
        chromas = F.avg_pool2d(planes[:, :, 1:].flatten(1, 2), 2).unflatten(1, (3, 2))
        flows = _estimate_flows(planes[:, 1, 0].contiguous(), rng.choice([1, 1, 2, 2, 2, 3]))
        return Clip(planes[:, :, 0].half().contiguous(), chromas.half(), flows.half())

    def _render(self, rng: Random) -> Tensor:
        """Return the rainy frames and their targets, 2 x T x 3 x S x S."""
        scene, storm, _ = self.scenes.sample_scene_and_storm(self._size + _SCENE_MARGIN, rng)
        if rng.random() < 0.08:
            scene = add_night_lights(scene, rng)
        if storm.ground:
            storm = replace(storm, ground=replace(storm.ground, splash_fraction=1.0))
        elif storm.layers and abs(storm.layers[0].angle) < 30 and rng.random() < 0.2:  # a filmed rainy image
            pair = torch.cat(render(scene[None], [storm]), dim=1)[0]
            return torch.stack(self._animate(pair, rng, rng.random() < 0.4).chunk(2, dim=1))
        is_real = bool(self._real_clips) and not storm.ground and rng.random() < 0.55
        is_static = bool(storm.ground) or rng.random() < 0.4
        clip = self._sample_real_clip(rng) if is_real else self._animate(scene, rng, is_static)
        clip = self._add_transients(clip, rng, 1 if storm.has_streaks else 1.6).clamp(0, 1)
        pair = _add_rain(
            clip, storm, rng, has_jitter=not is_real and rng.random() < (0.75 if is_static else 0.1)
        )
        for probability, add_overlay in (
            (0.06, moving_objects.add_wiper_blade),
            (0.1, moving_objects.add_timestamp),
        ):
            if rng.random() < probability:
                pair = add_overlay(pair, rng)
        return _record(pair, storm, rng)

    def _animate(self, scene: Tensor, rng: Random, is_static: bool) -> Tensor:
        return camera_motion.animate_scene(scene, FRAME_COUNT, self._size, rng, is_static)

    def _add_transients(self, clip: Tensor, rng: Random, probability_factor: float) -> Tensor:
        other, _, _ = self.scenes.sample_scene_and_storm(self._size + _SCENE_MARGIN, rng)
        texture = other[:, : self._size, : self._size]
        for probability, transform, arguments in (
            (0.33, add_moving_pedestrians, ()),
            (0.2, moving_objects.add_moving_objects, (texture,)),
            (0.06, moving_objects.add_passing_car, (texture,)),
            (0.17, moving_objects.add_balls, ()),
            (0.12, camera_motion.apply_flicker, ()),
            (0.08, camera_motion.add_flash, ()),
        ):
            if rng.random() < probability * probability_factor:
                clip = transform(clip, rng, *arguments)
        if rng.random() < 0.12:
            cut = rng.randrange(1, FRAME_COUNT)
            clip = torch.cat([clip[:cut], self._animate(other, rng, rng.random() < 0.4)[cut:]])
        return clip

    def _sample_real_clip(self, rng: Random) -> Tensor:
        paths = rng.choice(self._real_clips)
        stride = min(rng.choice([1, 1, 1, 2, 2, 3]), len(paths) // FRAME_COUNT)
        start = rng.randint(0, len(paths) - stride * FRAME_COUNT)
        frames = [self._read_frame(path) for path in paths[start::stride][:FRAME_COUNT]]
        height, width = (min(frame.shape[axis] for frame in frames) for axis in (0, 1))
        size = min(height, width, round(self._size * rng.choice([1, 1, rng.uniform(0.8, 1.8)])))
        top, left = rng.randint(0, height - size), rng.randint(0, width - size)
        crops = np.stack([frame[top : top + size, left : left + size] for frame in frames])
        clip = torch.from_numpy(crops).permute(0, 3, 1, 2)
        clip = F.interpolate(clip, self._size, mode="bicubic", antialias=True).contiguous() / 255
        if rng.random() < 0.3:
            clip = clip[:, rng.sample(range(3), 3)]
        if rng.random() < 0.15:
            clip = clip.transpose(2, 3)
        if rng.random() < 0.15:
            clip = 1 - clip
        return clip ** (2 ** rng.gauss(0, 0.3)) * rng.uniform(0.7, 1.3)


def _list_clips(directory: Path) -> list[list[Path]]:
    clips = [list(paths) for _, paths in groupby(list_images(directory), lambda path: path.parent)]
    if short := [clip for clip in clips if len(clip) < FRAME_COUNT]:
        raise DerainError(f"{short[0][0].parent}: has {len(short[0])} frames, and a clip needs {FRAME_COUNT}")
    return clips


def _add_rain(clip: Tensor, storm: Storm, rng: Random, has_jitter: bool) -> Tensor:
    if not (storm.has_streaks or storm.ground):
        return torch.stack([clip, clip])
    storms = [resample_storm(replace(storm, camera=None), rng) for _ in clip]
    if storm.layers and rng.random() < 0.15:  # distant drops stay in view for several frames
        speed, first = rng.uniform(8, 60), storm.layers[0]
        for index, frame_storm in enumerate(storms):
            moved = replace(first, offset=(first.offset[0], first.offset[1] - speed * index))
            storms[index] = replace(frame_storm, layers=(moved, *frame_storm.layers[1:]))
    if storm.ground or rng.random() < 0.5:
        rainy, clean = render(clip, storms)
    else:
        white = [replace(frame_storm, colour=(1, 1, 1), lamplight=0) for frame_storm in storms]
        streaks, veil = (image[:, :1] for image in render(torch.zeros_like(clip), white))
        clean = clip + veil * (1 - clip)
        rainy = composite_refractive_streaks(clean, (streaks - veil).clamp(min=0), rng)
    if rng.random() < 0.1:  # inter-frame prediction leaves part of a streak in the next frame
        rainy = rainy + rng.uniform(0.1, 0.35) * (rainy - clean).roll(1, 0)
    return torch.stack([camera_motion.apply_refraction_jitter(rainy, rng) if has_jitter else rainy, clean])


def _record(pair: Tensor, storm: Storm, rng: Random) -> Tensor:
    """Apply the storm's camera. A rain-free clip is its own target, and other targets have no noise."""
    if not storm.camera:
        return pair
    rainy = apply_cameras(pair[:1], [replace(storm.camera, seed=rng.getrandbits(32)) for _ in pair[0]])
    lossless = replace(storm.camera, noise=0, jpeg_quality=None, video_step=None)
    return torch.cat(
        [rainy, apply_cameras(pair[1:], [lossless] * FRAME_COUNT) if storm.has_streaks else rainy]
    )


def _estimate_flows(lumas: Tensor, factor: int) -> Tensor:
    guides = [create_flow_guide(luma, factor) for luma in lumas.numpy()]
    neighbors = zip([guides[0], *guides[:-1]], [*guides[1:], guides[-1]], strict=True)
    flows = [
        estimate_flow(guide, neighbor, lumas.shape[1:])
        for guide, both in zip(guides, neighbors, strict=True)
        for neighbor in both
    ]
    dense = F.interpolate(
        torch.tensor(np.stack(flows)).permute(0, 3, 1, 2), lumas.shape[1] // 2, mode="bilinear"
    )
    return dense.permute(0, 2, 3, 1).unflatten(0, (-1, 2)).contiguous()
