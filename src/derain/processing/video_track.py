"""One video stream's frames through their transforms, and the outputs that follow from the results."""

from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import NamedTuple

import cv2
import numpy as np

from derain.errors import DerainError
from derain.imaging.arrays import Array, to_weights
from derain.media.video.frame import Frame, Planes
from derain.processing.frame_transforms import FrameResult, FrameTransform, State


class DerainedFrame(NamedTuple):
    """An input frame with its result. `states` has one entry for each field parity's transform."""

    frame: Frame
    planes: Planes
    rain: Array | None
    states: list[State | None]

    def compose_output(self, compare: bool) -> Frame:
        """Return the output frame; with `compare`, to the right of the input."""
        pairs = zip(self.frame.planes, self.planes, strict=True)
        return self.frame.replace_planes([*map(np.hstack, pairs)] if compare else self.planes)

    def compute_rain_layer(self) -> Frame:
        """Return the model's rain layer, or else the light that was removed."""
        if (rain := self.rain) is None:
            rain = self.frame.to_rgb()
            rain -= np.minimum(rain, self.frame.replace_planes(self.planes).to_rgb())
        return self.frame.replace_planes(self.frame.convert_rgb(rain))

    def compute_mean_change(self) -> float:
        """Return the mean absolute change of luma (of green, in RGB), in 8-bit levels."""
        before, after = self.frame.planes[0], self.planes[0]
        return cv2.norm(before, after, cv2.NORM_L1) / before.size * 255 / (2**self.frame.format.bit_depth - 1)


class TrackDerainer:
    """Derains one stream's frames, in order and with the transform's delay.

    Args:
        create_transform: Returns the transform for a field parity, which is 0 for progressive video.
        example: A frame of the stream.
        is_interlaced: Whether to derain each field parity as a stream of its own.
        mask: An upright H x W array that scales the change: bool, unsigned integer, or float in [0, 1].
    """

    def __init__(
        self,
        create_transform: Callable[[int], FrameTransform],
        example: Frame,
        is_interlaced: bool,
        mask: Array | None,
    ) -> None:
        self._weights = None if mask is None else _compute_plane_weights(mask, example.planes)
        self._stack = ExitStack()
        self._transforms = [
            self._stack.enter_context(closing(create_transform(parity)))
            for parity in range(1 + is_interlaced)
        ]
        self._frames = deque[Frame]()
        self._results = [deque[FrameResult]() for _ in self._transforms]

    def push(self, frame: Frame | None) -> list[DerainedFrame]:
        """Accept the next frame, or None after the last, and return the frames that are finished."""
        fields: list[Frame] = []
        if frame:
            self._frames.append(frame)
            fields = frame.split_fields() if len(self._transforms) > 1 else [frame]
        for parity, transform in enumerate(self._transforms):
            self._results[parity] += transform.push(fields[parity]) if fields else transform.flush()
        return [self._pop_frame() for _ in range(min(map(len, self._results)))]

    def close(self) -> None:
        """Stop the transforms."""
        self._stack.close()

    def _pop_frame(self) -> DerainedFrame:
        frame, results = self._frames.popleft(), [queue.popleft() for queue in self._results]
        planes, rain = results[0].planes, results[0].rain
        if len(results) > 1:
            bottom = results[1]
            planes = [*map(frame.weave_fields, planes, bottom.planes)]
            rain = None if rain is None or bottom.rain is None else frame.weave_fields(rain, bottom.rain)
        if self._weights:
            planes, rain = [*map(_blend_plane, frame.planes, planes, self._weights)], None
        return DerainedFrame(frame, planes, rain, [result.state for result in results])


def validate_mask_size(mask: Array, shape: tuple[int, ...]) -> None:
    """Raise DerainError unless `mask` has the upright frames' `shape`."""
    if mask.shape != shape:
        sizes = ["{1}x{0}".format(*size) for size in (mask.shape, shape)]
        raise DerainError("the mask is {} but the frames are {}, each after its rotation".format(*sizes))


def _compute_plane_weights(mask: Array, planes: Planes) -> list[Array]:
    validate_mask_size(mask, planes[0].shape)
    full = to_weights(mask)
    weights = []
    for plane in planes:
        # A chroma sample takes the least weight of its pixels, so that black stays exact.
        rows, columns = (
            np.arange(0, size, 1 + (size != part)) for size, part in zip(full.shape, plane.shape, strict=True)
        )
        weights.append(np.minimum.reduceat(np.minimum.reduceat(full, rows, 0), columns, 1))
    return weights


def _blend_plane(before: Array, after: Array, weight: Array) -> Array:
    return np.rint(before + weight * (after.astype(np.float32) - before)).astype(before.dtype)
