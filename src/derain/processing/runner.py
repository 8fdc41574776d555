"""Run jobs: small images several at once, and a large one while the next is read and the last written."""

import os
import stat
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from pathlib import Path

from derain.errors import DerainError, OutputExistsError, PartialOutputError, describe_error
from derain.inference import Derainer
from derain.media.formats import Format, detect_format
from derain.processing import markers
from derain.processing.images import MAX_CONCURRENCY, run_image_stages
from derain.processing.jobs import OUTPUT_TAG, FileResult, Job, add_tag
from derain.processing.masks import read_mask
from derain.processing.options import DERAINER_OPTIONS, Options
from derain.utils.concurrency import Overlap, run_pipelined
from derain.utils.files import remove_temporary_files

IMAGE_MODEL, VIDEO_MODEL = "best", "fast"
_MIN_JOBS_PER_WORKER = 2  # or cores would idle while the last image finishes

Stages = Generator[Overlap, None, FileResult]


class Runner:
    """Runs jobs in this process.

    Args:
        options: The options of the run.
        progress: Called with a job, its finished frame count and its total, if known.
        derainer: Used instead of loading `options.model`.
    """

    def __init__(
        self,
        options: Options,
        progress: Callable[[Job, int, int | None], None] = lambda *_: None,
        derainer: Derainer | None = None,
    ) -> None:
        self._options, self._progress, self._derainer = options, progress, derainer
        self._derainers: dict[str, Derainer] = {}
        self._model_notices: list[str] = []
        self._concurrency = 1
        self._mask = read_mask(Path(options.mask)) if options.mask is not None else None

    def run(self, jobs: Sequence[Job]) -> Iterator[FileResult]:
        """Yield each job's result, in order. A failed job does not stop the rest."""
        # Load one model now, so that an invalid model or device is one error, not one for each file.
        is_image = False
        for job in (job for job in jobs if not job.skip_reason):
            with suppress(Exception):
                is_image = job.clip_index is None and not detect_format(job.source).muxer
            break
        threads = self._load_derainer(IMAGE_MODEL if is_image else VIDEO_MODEL).threads
        self._concurrency = max(1, min(threads, len(jobs) // _MIN_JOBS_PER_WORKER, MAX_CONCURRENCY))
        groups = groupby(jobs, lambda job: job.clip_index)
        return chain.from_iterable(
            run_pipelined(map(self._catch_failure, group), self._concurrency)
            if index is None
            else self._run_clip(list(group))
            for index, group in groups
        )

    def run_stages(self, job: Job) -> Stages:
        """Run one job as a task of `run_pipelined`. Failures are raised, except that of a damaged video."""
        stages, seconds = self._process_job(job), 0.0
        while True:
            started = time.perf_counter()
            try:
                overlap = next(stages)
            except StopIteration as stop:
                return replace(stop.value, seconds=round(seconds + time.perf_counter() - started, 3))
            except markers.SourceChangedError as error:
                return FileResult(job.name, None, "skipped", notices=[str(error)])
            seconds += time.perf_counter() - started
            yield overlap

    def _catch_failure(self, job: Job) -> Stages:
        try:
            return (yield from self.run_stages(job))
        except Exception as error:  # decoders raise every type of exception on malformed files
            return _report_error(job, error)

    def _run_clip(self, jobs: list[Job]) -> Iterator[FileResult]:
        from derain.processing.video_frames import derain_frame_jobs  # loads FFmpeg

        derainer = self._load_derainer(VIDEO_MODEL)
        for result in derain_frame_jobs(jobs, derainer, self._options, self._mask, _report_error):
            notices, self._model_notices = [*self._model_notices, *result.notices], []
            yield replace(result, notices=notices)

    def _load_derainer(self, default_model: str) -> Derainer:
        if self._derainer:
            return self._derainer
        model = os.fspath(self._options.model or default_model)
        if model not in self._derainers:
            settings = {name: getattr(self._options, name) for name in DERAINER_OPTIONS}
            self._derainers[model] = Derainer(model, **settings)
            self._model_notices += self._derainers[model].notices
        return self._derainers[model]

    def _process_job(self, job: Job) -> Stages:
        options = self._options
        if job.error:
            raise DerainError(job.error)
        for path in job.list_outputs(options.rain_layer):
            remove_temporary_files(path)
        if job.skip_reason:
            return FileResult(job.name, None, "skipped", notices=[job.skip_reason])
        markers.raise_if_source_changed(job)
        source_format = job.format if job.format and job.source.is_dir() else detect_format(job.source)
        if not (outputs := job.list_pending_outputs(options)):
            return _report_existing_output(job)
        output, rain_output = (path if path in outputs else None for path in (job.output, job.rain_output))
        link_notices = _describe_links(job.output) if output else []
        if source_format.muxer:
            yield Overlap.NONE
            result = self._process_video(job, job.format or source_format, output, rain_output)
        else:
            result = yield from run_image_stages(
                job.source,
                output,
                self._load_derainer(IMAGE_MODEL),
                output_format=job.format,
                rain_output=rain_output,
                mask=self._mask,
                compare=options.compare,
                overwrite=options.overwrite,
                concurrency=self._concurrency,
                progress=partial(self._progress, job),
                open_output=partial(markers.write_output, job),
            )
        model_notices, self._model_notices = self._model_notices, []
        notices = [*model_notices, *job.notices, *result.notices]
        if result.status == "done":
            notices += link_notices
        return replace(result, input=job.name, output=result.output or str(job.output), notices=notices)

    def _process_video(
        self, job: Job, container: Format, output: Path | None, rain_output: Path | None
    ) -> FileResult:
        if not job.in_place_stamp:
            result = self._derain_video(job, container, output, rain_output)
            if output and container.muxer and not job.output_stream:
                markers.record_damage(output, result.error)
            return result
        if self._options.start or self._options.duration:
            raise DerainError("--start and --duration write a part of the video, which cannot replace it")
        # Whether the video is damaged is known only at its end, and a damaged one is never replaced.
        with suppress(PartialOutputError), ExitStack() as stack:
            outputs = [output, rain_output]
            open_output = partial(markers.write_output, job, overwrite=True)
            staged = [path and stack.enter_context(open_output(path)) for path in outputs]
            result = self._derain_video(job, container, *staged)
            if result.error:
                renamed = replace(job, output=add_tag(job.output, OUTPUT_TAG))
                outputs = [renamed.output, rain_output and renamed.rain_output]
                for staged_path, path in zip(filter(None, staged), filter(None, outputs), strict=True):
                    staged_path.replace(path)
                markers.record_damage(renamed.output, result.error)
                notice = f"is damaged, so it was kept and the result is {renamed.output}"
                result = replace(result, notices=[*result.notices, notice])
                raise PartialOutputError
        return replace(result, output=str(outputs[0]), written=tuple(filter(None, outputs)))

    def _derain_video(
        self, job: Job, container: Format, output: Path | None, rain_output: Path | None
    ) -> FileResult:
        # FFmpeg is slow to load, and images don't need it.
        from derain.processing.video import derain_video

        video = derain_video(
            job.input_stream or job.source,
            job.output_stream or output,
            self._load_derainer(VIDEO_MODEL),
            self._options,
            mask=self._mask,
            container=container,
            rain_output=rain_output,
            progress=partial(self._progress, job),
        )
        return FileResult(
            job.name,
            str(output) if output else None,
            "failed" if video.error else "done",
            video.error,
            video.notices,
            frames=video.frame_count,
            mean_change=video.mean_change,
            written=tuple(filter(None, (output, rain_output))),
        )


def describe_failure(job: Job, error: Exception) -> str:
    """Return the cause of a job's failure as one line, which names the output if that is at fault."""
    is_output = isinstance(error, OSError) and error.filename and str(error.filename) != str(job.source)
    return f"cannot write {job.output}: " * bool(is_output) + describe_error(error)


def _report_error(job: Job, error: Exception) -> FileResult:
    if isinstance(error, OutputExistsError):  # a concurrent run may have finished first
        return _report_existing_output(job)
    return FileResult(job.name, None, "failed", describe_failure(job, error))


def _report_existing_output(job: Job) -> FileResult:
    if error := markers.read_damage(job.output):
        return FileResult(job.name, str(job.output), "failed", f"{job.output} is incomplete: {error}")
    notice = f"{job.output}: already exists; pass --overwrite to replace it"
    return FileResult(job.name, str(job.output), "skipped", notices=[notice])


def _describe_links(output: Path) -> list[str]:
    with suppress(OSError):
        status = output.lstat()
        if stat.S_ISLNK(status.st_mode):
            return [f"replaced the symbolic link {output}; its target {output.readlink()} is unchanged"]
        if status.st_nlink > 1:
            return [f"{output} had other hard links, which keep the previous content"]
    return []
