"""Recurrent training samples: each stream plays a crop of a clip, and is fed the network's own outputs."""

from collections import deque
from collections.abc import Iterator
from random import Random
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from derain.imaging.arrays import Array
from derain.imaging.flow import decay_correction, stack_aligned_planes
from derain.imaging.ycbcr import Planes
from derain.training.data.clips import Clip

_MAX_CLIPS = 1200
# Rendering a clip costs about as much as training on 25 samples.
_SAMPLES_PER_CLIP = 100
_STREAMS_PER_SAMPLE = 6
_CAUSAL_PROBABILITY = 0.22


class TemporalBatch(NamedTuple):
    """A temporal network's three inputs, and its targets."""

    lumas: Tensor
    chromas: Tensor
    has_next: Tensor
    clean_luma: Tensor  # N x 1 x H x W
    clean_chroma: Tensor  # N x 2 x H/2 x W/2


class ClipStream:
    """A randomly flipped crop of a clip. It follows the dominant motion, so that little content leaves."""

    def __init__(self, clip: Clip, crop: int, rng: Random) -> None:
        lumas, chromas, flows = clip
        half, margin = crop // 2, chromas.shape[-1] - crop // 2
        path = -flows[:, 0, ::8, ::8].float().flatten(1, 2).median(1).values.cumsum(0) / 2
        offset = margin * torch.tensor([rng.random(), rng.random()])
        origins = (path - path.mean(0) + offset).round().clamp(0, margin)
        corners = list(enumerate(origins.int().tolist()))
        lumas = torch.stack(
            [lumas[t, :, 2 * y : 2 * y + crop, 2 * x : 2 * x + crop] for t, (x, y) in corners]
        )
        chromas = torch.stack([chromas[t, ..., y : y + half, x : x + half] for t, (x, y) in corners])
        flows = torch.stack([flows[t, :, y : y + half, x : x + half] for t, (x, y) in corners]).float()
        flows += 2 * torch.stack([origins - origins.roll(shift, 0) for shift in (1, -1)], 1)[:, :, None, None]
        self._lumas, self._chromas, self._flows = (part.float().numpy() for part in (lumas, chromas, flows))
        if rng.random() < 0.5:
            self._lumas, self._chromas = self._lumas[::-1], self._chromas[::-1]
            self._flows = self._flows[::-1, ::-1]
        for axis, signs, probability in ((-1, [-1, 1], 0.5), (-2, [1, -1], 0.3)):
            if rng.random() < probability:
                self._lumas, self._chromas = np.flip(self._lumas, axis), np.flip(self._chromas, axis)
                self._flows = np.flip(self._flows, axis - 1) * np.array(signs, np.float32)
        if rng.random() < 0.35:  # the single-frame network finds less of real rain than of rendered rain
            missed_fraction = rng.random()
            for planes in (self._lumas, self._chromas):
                planes[:, 1] += missed_fraction * (planes[:, 0] - planes[:, 1])
        self._is_causal = rng.random() < _CAUSAL_PROBABILITY
        # A clip's first and last frames have one neighbor, and are rare in real video.
        self._index = int(self._is_causal or rng.random() < 0.6)
        self._end = len(lumas) - (not self._is_causal and rng.random() < 0.8)
        # A state with rain in it teaches the network not to restore static rain little by little.
        rain_fraction = rng.random() if rng.random() < 0.4 else 0
        views = zip(*(self._get_planes(1 - self._index, view) for view in (0, 1)), strict=True)
        self._previous = Planes(*(derained + rain_fraction * (rainy - derained) for rainy, derained in views))

    @property
    def is_finished(self) -> bool:
        return self._index >= self._end

    def create_sample(self) -> tuple[Array, ...]:
        """Return the current frame as the fields of a `TemporalBatch`, without the batch axis."""
        index = self._index
        first = index - 1 if index else 1
        second = index - 1 if self._is_causal or index + 1 == len(self._lumas) else index + 1
        neighbor = Planes(self._lumas[second, 0], self._chromas[second, 1])
        flows = (self._flows[index, int(other > index)] for other in (first, second))
        neighbors = list(zip((self._previous, neighbor), flows, strict=True))
        inputs = stack_aligned_planes(self._get_planes(index, 0), self._get_planes(index, 1), neighbors)
        has_next = np.array([first != second], np.float32)
        return *inputs, has_next, self._lumas[index, 2:], self._chromas[index, 2]

    def advance(self, luma: Tensor, chroma: Tensor) -> None:
        """Move to the next frame, given the network's 1 x H x W and 2 x H/2 x W/2 outputs for this one."""
        output = Planes(luma[0].clamp(0, 1).cpu().numpy(), chroma.cpu().numpy())
        self._previous = decay_correction(output, self._get_planes(self._index, 1))
        self._index += 1

    def _get_planes(self, index: int, view: int) -> Planes:
        return Planes(self._lumas[index, view], self._chromas[index, view])


class ClipStreams:
    """Draws each batch from several times as many streams, so that consecutive batches are uncorrelated."""

    def __init__(self, clips: Iterator[Clip], batch_size: int, rng: Random) -> None:
        self._new_clips, self._batch_size, self._rng = clips, batch_size, rng
        self._clips: deque[Clip] = deque(maxlen=_MAX_CLIPS)
        self._streams: dict[int, ClipStream] = {}
        self._selected: list[ClipStream] = []
        self._crop = self._sample_count = self._clip_count = 0

    def create_batch(self, crop: int) -> TemporalBatch:
        """Sample a batch on the CPU. Call `advance` before the next one."""
        self._sample_count += self._batch_size
        # The buffer starts with one clip per step, so that the first steps don't repeat a few clips.
        if self._clip_count < _MAX_CLIPS / 4 + self._sample_count / _SAMPLES_PER_CLIP:
            self._clips.append(next(self._new_clips))
            self._clip_count += 1
        if crop != self._crop:
            self._streams, self._crop = {}, crop
        slots = self._rng.sample(range(_STREAMS_PER_SAMPLE * self._batch_size), self._batch_size)
        for slot in slots:
            if slot not in self._streams or self._streams[slot].is_finished:
                self._streams[slot] = ClipStream(self._rng.choice(self._clips), crop, self._rng)
        self._selected = [self._streams[slot] for slot in slots]
        fields = zip(*(stream.create_sample() for stream in self._selected), strict=True)
        return TemporalBatch(*(torch.from_numpy(np.stack(field)) for field in fields))

    def advance(self, luma: Tensor, chroma: Tensor) -> None:
        """Feed back the network's outputs for the last batch."""
        for stream, *outputs in zip(self._selected, luma.cpu(), chroma.cpu(), strict=True):
            stream.advance(*outputs)
