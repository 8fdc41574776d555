"""Run jobs on the workers of a Ray cluster. Only paths are sent: the files are on shared storage."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from derain.errors import DerainError, UsageError
from derain.processing.jobs import FileResult, Job, Stamp, Status
from derain.processing.markers import get_stamp, read_damage
from derain.processing.options import Options
from derain.processing.runner import Runner
from derain.utils.files import remove_temporary_files

_MAX_BATCH_SIZE = 8
_MAX_RETRIES = 3
_LOST_ERROR = "every worker that ran it was lost"


class Worker:
    """A Ray actor that holds the models for one core or one GPU."""

    def start(self, options: Options, cwd: str | None) -> None:
        if cwd:
            os.chdir(cwd)
        self._runner = Runner(options)

    def run(self, jobs: list[Job]) -> list[FileResult]:
        return list(self._runner.run(jobs))


@dataclass
class _Task:
    index: int
    job: Job
    pending: dict[Path, Stamp | None]  # outputs to write, with their previous stamps
    attempts: int = 0


@dataclass(frozen=True)
class _Slot:
    gpus: int
    actor: Any


class ClusterRunner:
    """Yields the same results as `Runner`, in the same order."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._calls: dict[Any, tuple[_Slot, list[_Task]]] = {}  # no tasks: the worker is starting
        self._idle: list[_Slot] = []
        self._retries: deque[_Task] = deque()
        self._finished: dict[int, FileResult] = {}
        self._failed_starts = 0

    def run(self, jobs: Sequence[Job]) -> Iterator[FileResult]:
        paths = [path for job in jobs for path in (job.source, job.output)]
        paths += [Path(name) for name in (self._options.mask, self._options.steady_model) if name]
        is_relative = not all(map(Path.is_absolute, paths)) or Path(self._options.model or "").is_file()
        self._cwd = str(Path.cwd()) if is_relative else None
        slots = _allocate_workers(self._options)[: len(jobs)]
        for gpus in slots:
            self._start_worker(gpus)
        sent = 0
        for index in range(len(jobs)):
            while index not in self._finished:
                while self._idle and self._retries:
                    self._send_tasks([self._retries.popleft()])  # alone, in case this file crashes workers
                while self._idle and sent < len(jobs):
                    count = min(_MAX_BATCH_SIZE, max(1, (len(jobs) - sent) // (4 * len(slots))))
                    self._send_tasks([self._create_task(i, jobs[i]) for i in range(sent, sent + count)])
                    sent += count
                self._collect_results(max_failed_starts=_MAX_RETRIES * len(slots))
            yield self._finished.pop(index)

    def _start_worker(self, gpus: int) -> None:
        threads = self._options.threads or 1
        actor: Any = ray.remote(num_cpus=threads, num_gpus=gpus)(Worker).remote()
        device = self._options.device if gpus else "cpu"
        started = actor.start.remote(replace(self._options, threads=threads, device=device), self._cwd)
        self._calls[started] = (_Slot(gpus, actor), [])

    def _create_task(self, index: int, job: Job) -> _Task:
        return _Task(index, job, {path: get_stamp(path) for path in job.list_pending_outputs(self._options)})

    def _send_tasks(self, tasks: list[_Task]) -> None:
        slot = self._idle.pop()
        self._calls[slot.actor.run.remote([task.job for task in tasks])] = (slot, tasks)

    def _collect_results(self, max_failed_starts: int) -> None:
        (call,), _ = ray.wait(list(self._calls))
        slot, tasks = self._calls.pop(call)
        try:
            results = ray.get(call)
        except RayTaskError as error:
            error_type = UsageError if isinstance(error.cause, UsageError) else DerainError
            raise error_type(f"on a worker: {error.cause}") from None
        except RayError as error:
            self._failed_starts += not tasks
            if self._failed_starts > max_failed_starts:
                cause = str(error).strip().splitlines()[-1]
                raise DerainError(f"workers fail to start; install derain on every node: {cause}") from None
            ray.kill(slot.actor)
            for task in tasks:
                self._recover_task(task)
            self._start_worker(slot.gpus)
            return
        self._failed_starts = 0
        self._idle.append(slot)
        for task, result in zip(tasks, results or [], strict=True):
            if task.attempts and result.status == "done":
                result = replace(result, written=tuple(task.pending))
            self._finished[task.index] = result

    def _recover_task(self, task: _Task) -> None:
        """Count what a lost worker wrote as done: in place, a retry would derain it twice."""
        task.attempts += 1
        for path in task.pending:
            remove_temporary_files(path)
        if task.pending and all(get_stamp(path) != stamp for path, stamp in task.pending.items()):
            self._finished[task.index] = _report_recovered(task)
        elif task.attempts > _MAX_RETRIES:
            self._finished[task.index] = FileResult(task.job.name, None, "failed", _LOST_ERROR)
        else:
            self._retries.append(task)


def _report_recovered(task: _Task) -> FileResult:
    """The lost worker's notices and measurements are gone."""
    error = read_damage(task.job.output)
    status: Status = "failed" if error else "done"
    return FileResult(task.job.name, str(task.job.output), status, error, written=tuple(task.pending))


def _allocate_workers(options: Options) -> list[int]:
    """Return each worker's GPU count: one worker per GPU, or per `threads` cores on a node without GPUs."""
    slots: list[int] = []
    for resources in (node["Resources"] for node in ray.nodes() if node["Alive"]):
        worker_count = int(resources.get("CPU", 0)) // (options.threads or 1)
        gpus = 0 if options.device == "cpu" else min(worker_count, int(resources.get("GPU", 0)))
        if gpus or options.device != "cuda":
            slots += [1] * gpus or [0] * worker_count
    if not slots:
        required = "a GPU" if options.device == "cuda" else f"{options.threads or 1} cores"
        raise UsageError(f"no node of the cluster has {required}")
    return sorted(slots, reverse=True)
