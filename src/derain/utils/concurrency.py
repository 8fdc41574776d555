"""Process several items concurrently, in order and with bounded memory."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from enum import IntEnum
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MIN_BLOCKS_PER_THREAD = 4  # fewer do not repay starting a thread
_block_threads = ContextVar("block_threads", default=1)


class Overlap(IntEnum):
    """What may run beside a task of `run_pipelined`."""

    NONE = 0
    STAGES = 1  # the next read and the last write; it computes on the calling thread, which gets signals
    FULL = 2  # other such tasks; it runs on a worker thread, so it must be short


@contextmanager
def use_block_threads(count: int) -> Iterator[None]:
    """Let `map_blocks` use up to `count` threads when this thread calls it."""
    token = _block_threads.set(count)
    try:
        yield
    finally:
        _block_threads.reset(token)


def map_blocks(function: Callable[[Item], Result], blocks: Sequence[Item]) -> Iterator[Result]:
    """Map the independent blocks of an image in order, on the threads that `use_block_threads` allows."""
    count = min(_block_threads.get(), len(blocks) // _MIN_BLOCKS_PER_THREAD)
    return map_with_prefetch(function, blocks, count) if count > 1 else map(function, blocks)


def process_blocks(function: Callable[[Item], None], blocks: Sequence[Item]) -> None:
    """Call `function` on every block, as `map_blocks` does."""
    deque(map_blocks(function, blocks), maxlen=0)


def map_with_prefetch(
    function: Callable[[Item], Result], items: Iterable[Item], max_workers: int
) -> Iterator[Result]:
    """Like `Executor.map`, but take at most `max_workers` items ahead of the one being yielded."""
    with ThreadPoolExecutor(max_workers) as pool:
        running: deque[Future[Result]] = deque()
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > max_workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def run_to_completion(stages: Generator[Any, None, Result]) -> Result:
    """Exhaust a generator and return its return value."""
    try:
        while True:
            next(stages)
    except StopIteration as stop:
        return stop.value


def run_pipelined(
    tasks: Iterable[Generator[Overlap, None, Result]], max_workers: int = 1
) -> Iterator[Result]:
    """Run tasks with as much concurrency as each allows.

    Args:
        tasks: Generators that yield between their read, compute and write stages, and may return early.
            The first yield decides how the rest of the task runs.
        max_workers: The number of `Overlap.FULL` tasks that run at once.

    Yields:
        The return value of each task, in order.
    """

    def pad_stages(task: Generator[Overlap, None, Result]) -> Generator[Overlap, None, Result]:
        result = yield from task
        yield from (Overlap.FULL, Overlap.FULL)
        return result

    remaining = map(pad_stages, tasks)

    def read_next() -> tuple[Generator[Overlap, None, Result], Overlap] | None:
        return next(((task, next(task)) for task in remaining), None)

    with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(max_workers) as pool:
        reading = reader.submit(read_next)
        running: deque[Future[Result]] = deque()
        while current := reading.result():
            task, overlap = current
            if overlap:
                reading = reader.submit(read_next)
            if overlap == Overlap.STAGES:
                next(task)
            while running and (overlap != Overlap.FULL or len(running) > max_workers or running[0].done()):
                yield running.popleft().result()
            if overlap:
                running.append(pool.submit(run_to_completion, task))
            else:
                yield run_to_completion(task)
                reading = reader.submit(read_next)
        while running:
            yield running.popleft().result()
