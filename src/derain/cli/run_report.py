"""What `derain run` shows: progress on a terminal, each failure, and a summary."""

import json
import sys
import time
from collections import Counter
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

from derain.cli.support import print_error
from derain.processing.jobs import FileResult, Job
from derain.utils.tables import escape_control_characters

_LABELS = {
    "done": "done",
    "failed": "failed",
    "unchanged": "unchanged",
    "exists": "already there (--overwrite redoes them)",
    "skipped": "skipped",
}


class Report:
    """Prints the progress, each job's result and the summary of `derain run`."""

    def __init__(self, job_count: int, *, is_batch: bool, lists_outputs: bool, as_json: bool) -> None:
        self._is_batch, self._lists_outputs, self._as_json = is_batch, lists_outputs, as_json
        # Ray's session redirects standard output; on a terminal, so does the bar, to print above itself.
        self._stdout = None if sys.stdout.isatty() and sys.stderr.isatty() else sys.stdout
        self._counts: Counter[str] = Counter()
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn("{task.fields[speed]}"),
            TimeRemainingColumn(),
            TextColumn("left"),
            console=Console(stderr=True, soft_wrap=True),
            disable=not sys.stderr.isatty(),
            redirect_stdout=sys.stdout.isatty(),
            transient=True,
        )
        self._files_task = self._bar.add_task("files", total=job_count, speed="")
        self._video: tuple[TaskID, float, int] | None = None  # with the time and frame count at its start

    def __enter__(self) -> Self:
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()
        if self._is_batch and self._counts:
            shown = [key for key in _LABELS if self._counts[key] or key in ("done", "failed")]
            print_error(", ".join(f"{self._counts[key]} {_LABELS[key]}" for key in shown))

    @property
    def failed(self) -> bool:
        return bool(self._counts["failed"] or (self._counts["exists"] and not self._is_batch))

    def add_result(self, result: FileResult) -> None:
        self._counts["exists" if result.output_existed else result.status] += 1
        self._bar.advance(self._files_task)
        if self._video:
            self._bar.remove_task(self._video[0])
            self._video = None
        prefix = f"derain: {result.input}: " + "skipped: " * (result.status == "skipped")
        for message in filter(None, (*result.notices, result.error)):
            print_error(prefix + message)
        if result.status == "unchanged" and not self._is_batch:
            print_error(prefix + "unchanged: no rain was removed, so the output is a copy")
        if self._as_json:
            print(json.dumps(result.to_dict()), file=self._stdout, flush=True)
        elif self._lists_outputs:
            for path in result.written:
                print(escape_control_characters(path), file=self._stdout, flush=True)

    def show_progress(self, job: Job, done: int, total: int | None) -> None:
        if total == 1:
            return  # an image, which the bar of files covers
        if not self._video:
            name = escape_control_characters(job.source.name)
            task = self._bar.add_task(name, total=total, completed=done, speed="0.0 frames/s")
            self._video = (task, time.monotonic(), done)
        task, started, first_done = self._video
        speed = (done - first_done) / max(time.monotonic() - started, 1e-6)
        self._bar.update(task, completed=done, total=total, speed=f"{speed:.1f} frames/s")
