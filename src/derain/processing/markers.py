"""Hidden marker files, which tell a later run what an existing file is.

A `done` marker holds the SHA-256 of a result that replaces its input. It is written before the replacement
and removed when the whole run has succeeded, so that a repeated run never derains a result.
A `damaged` marker holds the error of a partial video output, so that a repeated run reports it again.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from derain.errors import DerainError
from derain.processing.jobs import Job, Stamp
from derain.utils.files import atomic_write, get_sidecar_path


class SourceChangedError(DerainError):
    """An input that was to be replaced has changed since the run was planned."""


def get_stamp(path: Path) -> Stamp | None:
    """Return a value that changes when the file is replaced, or None if there is no file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def raise_if_source_changed(job: Job) -> None:
    """Raise SourceChangedError if another run or program has replaced the source of an in-place job."""
    if job.in_place_stamp and get_stamp(job.source) != job.in_place_stamp:
        raise SourceChangedError("was replaced after this run started, so it is left as it is")


@contextmanager
def write_output(job: Job, path: Path, *, overwrite: bool) -> Iterator[Path]:
    """Like `atomic_write`, but give the outputs of an in-place job `done` markers."""
    with atomic_write(path, overwrite=overwrite) as temporary_path:
        yield temporary_path
        if job.in_place_stamp:
            digest = _compute_digest(temporary_path)
            raise_if_source_changed(job)
            marker = get_sidecar_path(path, "done")
            marker.touch(0o600)
            with marker.open("wb", buffering=0) as file:
                file.write(digest)
                os.fsync(file.fileno())


def is_marked_done(path: Path) -> bool:
    """Return whether an unfinished in-place run wrote the file at `path`."""
    marker = get_sidecar_path(path, "done")
    try:
        return marker.read_bytes() == _compute_digest(path)
    except OSError:
        return os.path.lexists(marker)  # another user's marker is unreadable


def remove_done_markers(jobs: Iterable[Job]) -> None:
    """End an in-place run in which no job failed."""
    for path in (path for job in jobs if job.in_place_stamp for path in job.list_outputs(rain_layer=True)):
        with suppress(OSError):
            get_sidecar_path(path, "done").unlink()


def record_damage(output: Path, error: str | None) -> None:
    """Record why the video at `output` is incomplete, or with None that it is complete."""
    marker = get_sidecar_path(output, "damaged")
    if error:
        marker.write_text(f"{output.stat().st_size} {error}", "utf-8", "backslashreplace")
    else:
        marker.unlink(missing_ok=True)


def read_damage(output: Path) -> str | None:
    """Return the error that was recorded for the video at `output`, unless that file has been replaced."""
    with suppress(OSError, ValueError):
        size, error = get_sidecar_path(output, "damaged").read_text("utf-8").split(" ", 1)
        if int(size) == output.stat().st_size:
            return error
    return None


def _compute_digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest().encode()
