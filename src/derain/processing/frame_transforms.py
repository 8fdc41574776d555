"""Frame transforms: each derains the frames of one stream, in order, and may delay its results."""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from derain.inference import Derainer
from derain.inference.clip_pipeline import ClipPipeline, State
from derain.inference.steadier import uses_temporal_model
from derain.inference.temporal import TemporalModel
from derain.media.video.frame import Frame, Planes
from derain.processing.frame_analysis import analyze_frame
from derain.processing.options import resolve_steady

MAX_DELAY, MAX_LIVE_DELAY = 3, 1


class FrameResult(NamedTuple):
    """One frame's result. The transform must not change these arrays afterwards.

    Attributes:
        planes: The output, with the shapes and dtype of the input's `Frame.planes`.
        state: What a new transform needs to give the same results from the next frame on.
        rain: The model's own rain layer, like `Frame.to_rgb()`. By default it is input minus output.
    """

    planes: Planes
    state: State | None = None
    rain: NDArray[Any] | None = None


class FrameTransform(Protocol):
    """Returns one result for each frame, in order, at most MAX_DELAY (live: MAX_LIVE_DELAY) pushes later."""

    def push(self, frame: Frame) -> list[FrameResult]:
        """Accept the next frame, and return the results that are due."""

    def flush(self) -> list[FrameResult]:
        """Return the remaining results. No frame follows."""

    def close(self) -> None:
        """Stop any threads. Always called, also after an error."""


def create_transform(
    derainer: Derainer,
    *,
    steady: bool | None,
    live: bool,
    with_rain: bool,
    state: State | None = None,
    steady_model: str | os.PathLike | None = None,
) -> FrameTransform:
    """Create the transform for one stream, or for one field parity of an interlaced stream.

    Args:
        derainer: The single-frame model, with its strength, device and threads.
        steady: Whether to use neighboring frames. None chooses by the model.
        live: Hold at most MAX_LIVE_DELAY frames.
        with_rain: The rain layer will be written.
        state: The `FrameResult.state` of the frame before the first one that will be pushed.
        steady_model: An exported temporal model, in place of the shipped one.
    """
    max_delay = MAX_LIVE_DELAY if live else MAX_DELAY
    if derainer.strength and uses_temporal_model(derainer, resolve_steady(steady, steady_model)):
        model = TemporalModel(Path(steady_model) if steady_model else None, derainer)
        return _TemporalTransform(derainer, model, max_delay, state)
    workers = min(derainer.threads, 1 + max_delay)  # one frame per core scales best
    return _RgbTransform(derainer.shared_by(workers).in_place, workers, min(workers, max_delay), with_rain)


class _TemporalTransform:
    def __init__(self, derainer: Derainer, model: TemporalModel, max_delay: int, state: State | None) -> None:
        self._pipeline: ClipPipeline[Frame, Planes] = ClipPipeline(
            analyze_frame, derainer, model, max_delay, state
        )

    def push(self, frame: Frame) -> list[FrameResult]:
        return list(starmap(FrameResult, self._pipeline.push(frame, frame.planes[0].shape)))

    def flush(self) -> list[FrameResult]:
        return list(starmap(FrameResult, self._pipeline.flush()))

    def close(self) -> None:
        self._pipeline.close()


class _RgbTransform:
    def __init__(self, in_place: Callable[..., None], workers: int, delay: int, with_rain: bool) -> None:
        self._in_place, self._delay, self._with_rain = in_place, delay, with_rain
        self._pool = ThreadPoolExecutor(workers)
        self._pending: deque[Future[FrameResult]] = deque()

    def push(self, frame: Frame) -> list[FrameResult]:
        self._pending.append(self._pool.submit(self._derain_frame, frame))
        return [self._pending.popleft().result()] if len(self._pending) > self._delay else []

    def flush(self) -> list[FrameResult]:
        return [future.result() for future in self._pending]

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _derain_frame(self, frame: Frame) -> FrameResult:
        before = frame.to_rgb()
        after, rain = np.copy(before), np.empty_like(before) if self._with_rain else None
        self._in_place(after, rain)
        return FrameResult(frame.add_rgb_difference(before, after), rain=rain)
