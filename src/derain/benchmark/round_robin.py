"""Run timers round-robin, each in its own process, so that peak memory is measured separately."""

import multiprocessing
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from pathlib import Path

from derain.benchmark.timers import Timer, Timings
from derain.errors import DerainError

_timer: Timer  # set in each worker process


def run_round_robin(
    factories: Mapping[str, Callable[[], Timer]], rounds: int
) -> dict[str, tuple[Timings, float | None]]:
    """Return each timer's `rounds` after one warm-up round, and its process's peak memory in MiB."""
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        processes = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in factories}
        try:
            for future in [processes[name].submit(_create_timer, factories[name]) for name in factories]:
                future.result()
            for _ in range(1 + rounds):
                for process in processes.values():
                    process.submit(_run_round).result()
            return {name: process.submit(_collect_results).result() for name, process in processes.items()}
        except (BrokenProcessPool, MemoryError):
            raise DerainError(
                "a timing process was killed or is out of memory; try a smaller --size"
            ) from None


def _create_timer(factory: Callable[[], Timer]) -> None:
    global _timer
    _timer = factory()


def _run_round() -> None:
    _timer.run_round()


def _collect_results() -> tuple[Timings, float | None]:
    timings = _timer.collect_timings()
    del timings.seconds[0]
    return timings, _get_peak_mib()


def _get_peak_mib() -> float | None:
    if sys.platform == "linux":  # where getrusage would count the parent's memory too
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**10
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return None
