"""Run the single-frame model, the flow and the temporal network on different frames at once."""

import ctypes
import math
import sys
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, NamedTuple, TypeVar

from derain.imaging.arrays import Array
from derain.imaging.flow import Flow, invert_flow
from derain.imaging.ycbcr import Planes
from derain.inference.derainer import Derainer
from derain.inference.temporal import (
    LARGE_FRAME_TILE_SIZE,
    MAX_SMALL_FRAME_PIXELS,
    AnalyzedFrame,
    History,
    TemporalModel,
)

Item = TypeVar("Item")
Result = TypeVar("Result")
State = dict[str, Array]


class _Analysis(NamedTuple, Generic[Result]):
    frame: AnalyzedFrame
    finish: Callable[[Planes], Result]


class ClipPipeline(Generic[Item, Result]):
    """Derains one clip with a look-ahead of one frame. Results don't depend on the delay or the threads.

    Args:
        analyze: Maps a pushed item and the single-frame model to the item's frame, and to a function from
            the output planes to the result. It runs in worker threads.
        max_delay: The most pushes, from 1, after which a frame's result is returned.
        state: A state that `push` returned, to continue with the frame after that one.
    """

    def __init__(
        self,
        analyze: Callable[[Item, Derainer], tuple[AnalyzedFrame, Callable[[Planes], Result]]],
        derainer: Derainer,
        model: TemporalModel,
        max_delay: int,
        state: State | None = None,
    ) -> None:
        self._analyze, self._model, self._max_delay = analyze, model, max_delay
        self._threads = self._fusion_threads = derainer.threads
        workers = min(derainer.threads, 2 if max_delay > 1 else 1)
        self._shared_derainer = derainer.shared_by(workers)
        self._large_frame_derainer = derainer._limit_tile(LARGE_FRAME_TILE_SIZE)
        self._workers, self._fuser = ThreadPoolExecutor(workers), ThreadPoolExecutor(1)
        self._pending: deque[Future[tuple[Result, State]]] = deque()
        self._last: Future[_Analysis[Result]] | None = None
        # Only the fusing thread uses these two.
        self._history = History(**state) if state else None
        self._backward_flow: Flow | None = None

    def push(self, item: Item, shape: tuple[int, ...]) -> list[tuple[Result, State]]:
        """Accept the next frame, whose H and W are `shape`, and return the results that are due."""
        derainer, delay = self._shared_derainer, self._max_delay
        if math.prod(shape) > MAX_SMALL_FRAME_PIXELS:  # each frame in flight holds about 25 bytes per pixel
            derainer, delay = self._large_frame_derainer, 1
            if sys.platform == "linux":  # glibc keeps the freed tiles of each thread, about 300 MiB at 4K
                ctypes.CDLL(None).malloc_trim(0)
        analysis = self._workers.submit(lambda: _Analysis(*self._analyze(item, derainer)))
        # With a longer delay the other stages run meanwhile, and take about as long as the fusion.
        self._fusion_threads = max(1, self._threads // 2) if delay > 1 else self._threads
        if self._last:
            flows = self._workers.submit(_estimate_flows, self._last, analysis)
            self._pending.append(self._fuser.submit(self._fuse, self._last, (analysis, flows)))
        self._last = analysis
        return [self._pending.popleft().result() for _ in range(len(self._pending) + 1 - delay)]

    def flush(self) -> list[tuple[Result, State]]:
        """Return the remaining results, at the end of the clip."""
        if self._last:
            self._pending.append(self._fuser.submit(self._fuse, self._last, None))
        return [future.result() for future in self._pending]

    def close(self) -> None:
        """Stop the threads."""
        for executor in (self._workers, self._fuser):
            executor.shutdown(cancel_futures=True)

    def _fuse(
        self,
        current: Future[_Analysis[Result]],
        successor: tuple[Future[_Analysis[Result]], Future[tuple[Flow, Flow] | None]] | None,
    ) -> tuple[Result, State]:
        frame, finish = current.result()
        previous, following, flows = None, None, successor[1].result() if successor else None
        if self._history:
            flow = self._backward_flow  # None after a resume
            previous = self._history, frame.estimate_flow_to(self._history) if flow is None else flow
        if successor and flows:
            following = successor[0].result().frame, flows[0]
        output, history = self._model.fuse(frame, previous, following, self._fusion_threads)
        self._history, self._backward_flow = (history, flows[1]) if flows else (None, None)
        return finish(output), history._asdict()


def _estimate_flows(
    earlier: Future[_Analysis[Result]], later: Future[_Analysis[Result]]
) -> tuple[Flow, Flow] | None:
    """Return the forward and the backward flow, or None if the size changes."""
    first, second = earlier.result().frame, later.result().frame
    if first.rainy.luma.shape != second.rainy.luma.shape:
        return None
    backward = second.estimate_flow_to(first)
    return invert_flow(backward, first.rainy.luma.shape), backward
