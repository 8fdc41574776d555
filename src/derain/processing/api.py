"""`derain.process_file`."""

import os
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

from derain.errors import DerainError, OutputExistsError, PartialOutputError, UsageError
from derain.inference import Derainer
from derain.processing.jobs import FileResult, Job
from derain.processing.markers import remove_done_markers
from derain.processing.options import DERAINER_OPTIONS, Options
from derain.processing.plan import plan_jobs
from derain.processing.runner import Runner, describe_failure
from derain.utils.concurrency import run_to_completion


def process_file(
    input_path: str | os.PathLike[str],
    output_path: str | os.PathLike[str] | None = None,
    *,
    progress: Callable[[int, int | None], object] | None = None,
    derainer: Derainer | None = None,
    **options: Any,
) -> FileResult:
    """Do what `derain run` does for one image or video file. Safe to call from several threads.

    Args:
        input_path: An image or a video.
        output_path: A file, whose extension selects the format, or a directory. None writes
            `NAME.derained.EXT` next to the input.
        progress: Called with the number of finished frames and the total, which is None if unknown. An
            exception that it raises cancels the call and propagates; no output is written.
        derainer: A loaded model, used instead of `model`, `strength`, `dehaze`, `tile`, `device` and
            `threads`.
        **options: Those six, and `mask` (a path), `steady`, `steady_model`, `compare`, `rain_layer`,
            `overwrite`, `codec`, `crf`, `start` and `duration`, as for `derain run`.

    Returns:
        The result, whose `to_dict()` is the object that `derain run --json` prints.

    Raises:
        DerainError: The file could not be processed. Its subclasses are UsageError for an invalid argument,
            OutputExistsError, and PartialOutputError for a damaged video whose output was written.
    """
    _validate_arguments(input_path, output_path, progress, derainer, options)
    parsed = Options(**options)
    (job,) = plan_jobs([Path(input_path)], None if output_path is None else os.fspath(output_path), parsed)
    cancellations: list[Exception] = []

    def report_progress(_: Job, done: int, total: int | None) -> None:
        try:
            if progress:
                progress(done, total)
        except Exception as error:
            cancellations.append(error)
            raise

    runner = Runner(parsed, report_progress, derainer)
    try:
        result = run_to_completion(runner.run_stages(job))
    except Exception as error:
        if cancellations:
            raise cancellations[0] from None
        if isinstance(error, UsageError | OutputExistsError):
            raise
        error_type = type(error) if isinstance(error, DerainError) else DerainError
        raise error_type(f"{job.name}: {describe_failure(job, error)}") from error
    if result.output_existed:
        raise OutputExistsError(f"{job.output}: already exists; pass overwrite=True to replace it")
    if result.error:
        failure = PartialOutputError(f"{job.name}: {result.error}")
        failure.result = result
        raise failure
    remove_done_markers([job])
    return result


def _validate_arguments(
    input_path: Any, output_path: Any, progress: Any, derainer: Any, options: dict[str, Any]
) -> None:
    for name, value, expected, is_valid in (
        ("input_path", input_path, "a path", isinstance(input_path, str | os.PathLike)),
        ("output_path", output_path, "a path", isinstance(output_path, str | os.PathLike | None)),
        ("progress", progress, "callable", progress is None or callable(progress)),
        ("derainer", derainer, "a Derainer", isinstance(derainer, Derainer | None)),
    ):
        if not is_valid:
            raise UsageError(f"{name} must be {expected}, not {type(value).__name__}")
    if os.path.isdir(Path(input_path)):  # noqa: PTH112 (an empty path is the working directory)
        raise UsageError(f"input_path must be a file, but {Path(input_path)} is a directory")
    names = [field.name for field in fields(Options)]
    for name in options:
        if name not in names:
            raise UsageError(f"unknown option {name!r}; the options are {', '.join(names)}")
        if derainer and name in ("model", *DERAINER_OPTIONS):
            raise UsageError(f"{name} cannot be combined with derainer; set it on the Derainer")
