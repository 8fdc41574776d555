"""The temporal stage: optical flow, alignment and the recurrent network, on YCbCr planes."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from derain.backends.devices import open_runner
from derain.backends.padding import compute_padded_size
from derain.errors import DerainError, UsageError
from derain.imaging.arrays import Array
from derain.imaging.averaging import average_static_regions
from derain.imaging.flow import (
    Flow,
    create_flow_guide,
    decay_correction,
    estimate_flow,
    is_cut,
    stack_aligned_planes,
)
from derain.imaging.ycbcr import Planes
from derain.inference.derainer import Derainer
from derain.inference.memory import report_out_of_memory
from derain.inference.tiling import compute_tile_grid

# Flow is estimated at full resolution up to this short side, and otherwise at about the second size.
_FULL_FLOW_MAX_SIZE, _REDUCED_FLOW_SIZE = 480, 260
# 720p is one tile. Above this many pixels, smaller tiles bound the memory.
MAX_SMALL_FRAME_PIXELS = 4_000_000
_TILE_SIZE, LARGE_FRAME_TILE_SIZE = 1280, 768


@dataclass(frozen=True)
class AnalyzedFrame:
    """One frame before and after the single-frame model, with the image that flow is estimated on."""

    rainy: Planes
    derained: Planes
    guide: Array

    @classmethod
    def create(cls, rainy: Planes, derained: Planes) -> Self:
        size = min(rainy.luma.shape)
        factor = 1 if size <= _FULL_FLOW_MAX_SIZE else round(size / _REDUCED_FLOW_SIZE)
        return cls(rainy, derained, create_flow_guide(derained.luma, factor))

    def estimate_flow_to(self, neighbor: "AnalyzedFrame | History") -> Flow:
        """Estimate the flow from this frame to another of the same size."""
        return estimate_flow(self.guide, neighbor.guide, self.rainy.luma.shape)


class History(NamedTuple):
    """All that the next frame needs of a frame: the recurrent state, and its role as a neighbor."""

    luma: Array
    chroma: Array
    rainy_luma: Array
    derained_chroma: Array
    guide: Array
    output_luma: Array
    averaged_count: Array  # of the frames in `output_luma`, with no axes

    @classmethod
    def create(cls, frame: AnalyzedFrame, state: Planes, output_luma: Array, averaged_count: int) -> Self:
        neighbor_fields = frame.rainy.luma, frame.derained.chroma, frame.guide
        return cls(*state, *neighbor_fields, output_luma, np.array(averaged_count))

    @classmethod
    def create_unfused(cls, frame: AnalyzedFrame) -> Self:
        """Create the history of a frame whose output is the single-frame model's, and is not averaged."""
        return cls.create(frame, frame.derained, frame.derained.luma, 0)


class TemporalModel:
    """A loaded temporal network. It has no state, so clips can share it.

    It runs on the device, with the threads and in the precision of `derainer`.
    """

    def __init__(self, model: str | Path | None, derainer: Derainer) -> None:
        self._device, model = derainer.device, model or "steadier"
        self.card, self._runner = open_runner(model, derainer.device, derainer.threads, derainer.int8)
        if self.card.capabilities.purpose != "temporal":
            raise UsageError(f"{model}: is not a temporal model; train one with `derain train steadier`")
        if self.card.format < 3:
            raise UsageError(f"{model}: is from an earlier release; convert it with `derain export`")

    def fuse(
        self,
        frame: AnalyzedFrame,
        previous: tuple[History, Flow] | None,
        following: tuple[AnalyzedFrame, Flow] | None,
        threads: int | None = None,
    ) -> tuple[Planes, History]:
        """Return the output for `frame`, and its history.

        A neighbor that is missing, or is beyond a cut, is replaced by the other one.

        Args:
            previous: What this method returned for the previous frame, and the flow to that frame.
            following: The next frame and the flow to it, if there is one and the caller can wait for it.
            threads: The network's CPU threads, if not all.
        """
        neighbors = [previous] if previous else []
        if following:
            neighbors.append((History.create_unfused(following[0]), following[1]))
        shape = frame.rainy.luma.shape
        neighbors = [
            (other, flow) for other, flow in neighbors if not is_cut(frame.guide, other.guide, flow, shape)
        ]
        if not neighbors:
            return frame.derained, History.create_unfused(frame)
        (first, first_flow), (second, second_flow) = neighbors[0], neighbors[-1]
        # The second luma is rainy: where it agrees with this frame, the single-frame model was wrong.
        sources = [
            (Planes(first.luma, first.chroma), first_flow),
            (Planes(second.rainy_luma, second.derained_chroma), second_flow),
        ]
        tile = _TILE_SIZE if frame.rainy.luma.size <= MAX_SMALL_FRAME_PIXELS else LARGE_FRAME_TILE_SIZE
        with report_out_of_memory(self._device):
            output = Planes(*map(np.empty_like, frame.derained))
            for rows, columns in product(*compute_tile_grid(output.luma.shape, tile, self.card, 1)):
                window = rows.input_slice, columns.input_slice
                inputs = stack_aligned_planes(frame.rainy, frame.derained, sources, window)
                result = self._run_network(*inputs, has_next=len(neighbors) == 2, threads=threads)
                destination = output.crop((rows.output_slice, columns.output_slice))
                destination.luma[...], destination.chroma[...] = result.crop(
                    (rows.crop_slice, columns.crop_slice)
                )
            luma, count = output.luma, int(first.averaged_count)
            if count:
                luma = average_static_regions(luma, frame.rainy.luma, first.output_luma, count, first_flow)
            # The recurrent state excludes the averaging, which the network was not trained with.
            state = decay_correction(output, frame.derained)
            history = History.create(frame, state, luma, 1 if luma is output.luma else count + 1)
            return Planes(luma, output.chroma), history

    def _run_network(self, lumas: Array, chromas: Array, has_next: bool, threads: int | None) -> Planes:
        inputs = {"has_next": np.full((1, 1), has_next, np.float32)}
        padded_size = np.array(compute_padded_size(lumas[0], self.card))
        for name, planes, scale in (("lumas", lumas, 1), ("chromas", chromas, 2)):
            bottom, right = padded_size // scale - planes.shape[1:]
            padding = [(0, 0), (0, bottom), (0, right)]
            inputs[name] = (np.pad(planes, padding, "symmetric") if bottom or right else planes)[None]
        luma, chroma = self._runner.run(inputs, ["luma", "chroma"], threads)
        if not np.isfinite(luma.sum() + chroma.sum()):
            raise DerainError("the temporal model returned values that are not finite")
        return Planes(luma[0, 0], chroma[0])
