"""Video jobs: their queue, progress, cancellation, disk quota and expiry."""

import asyncio
import logging
import os
import secrets
import shutil
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request

from derain.errors import PartialOutputError, describe_error
from derain.inference import Derainer
from derain.media.formats import Format, get_format_by_extension
from derain.media.video.containers import choose_output_container
from derain.processing.api import process_file
from derain.processing.masks import read_mask
from derain.server.errors import INTERNAL_ERROR, detect_upload_format, remove_paths, translate_errors
from derain.server.schemas import JobQuery, JobStatus
from derain.server.service import InferenceService, create_private_directory
from derain.server.uploads import Upload, save_upload

# A job this short has its own worker, so that a preview never waits for a whole video.
_MAX_PREVIEW_SECONDS = 10
# Charged for each job besides its files, which bounds the number of jobs.
_JOB_OVERHEAD_BYTES = 100_000


class JobCancelledError(Exception):
    """Raised from the progress callback, to stop a job."""


@dataclass
class VideoJob:
    """One job. While `future` is pending, only its worker thread writes `status` and `byte_count`."""

    status: JobStatus
    query: JobQuery
    upload: Upload
    output_format: Format
    byte_count: int = 0
    is_cancelled: bool = False
    future: Future[None] = field(default_factory=Future)
    resources: ExitStack = field(default_factory=ExitStack)  # the directory and the expiry timer

    @property
    def directory(self) -> Path:
        return self.upload.path.parent

    @property
    def output_directory(self) -> Path:
        return self.directory / "output"

    @property
    def result_path(self) -> Path:
        return self.output_directory / f"result{self.output_format.suffixes[0]}"

    @property
    def comparison_path(self) -> Path:
        return self.output_directory / f"comparison.{self.query.comparison}"


class JobManager:
    """Runs video jobs. Each holds a queue slot until it ends, and its files until it expires.

    Call the public methods, except `close`, on the event loop's thread.
    """

    def __init__(self, service: InferenceService) -> None:
        self._service, self._settings = service, service.settings
        self._jobs: dict[str, VideoJob] = {}
        self._preview_executor, self._executor = ThreadPoolExecutor(1), ThreadPoolExecutor(1)

    def get_job(self, job_id: str) -> VideoJob:
        """Return a job, or raise 404."""
        job = self._jobs.get(job_id)
        if not job or job.is_cancelled:
            raise HTTPException(404, "no such job; it may have expired or been deleted")
        return job

    async def create_job(self, request: Request, query: JobQuery) -> VideoJob:
        """Save and validate the upload, and queue its job."""
        derainer = self._service.get_derainer(query, "video")
        source = self.get_job(query.source).upload if query.source is not None else None
        self._check_storage()
        with ExitStack() as resources, ExitStack() as slot:
            slot.enter_context(self._service.acquire_queue_slot())
            directory = Path(resources.enter_context(create_private_directory()))
            upload = await save_upload(request, directory, self._settings.max_megabytes)
            prepare = partial(self._prepare_job, query, upload, source)
            job = await self._service.run_on_worker(request, directory, prepare)
            self._check_storage(job.byte_count)
            job.resources, held_slot = resources.pop_all(), slot.pop_all()
        self._jobs[job.status.id] = job
        is_preview = query.duration is not None and query.duration <= _MAX_PREVIEW_SECONDS
        executor = self._preview_executor if is_preview else self._executor
        job.future = executor.submit(self._run, job, derainer)
        asyncio.wrap_future(job.future).add_done_callback(lambda future: self._finish(job, held_slot, future))
        return job

    async def delete_job(self, job_id: str) -> None:
        """Stop a job at its next frame. Returns once its files are deleted."""
        job = self.get_job(job_id)
        job.is_cancelled = True
        job.future.cancel()
        await asyncio.wait([asyncio.wrap_future(job.future)])
        self._remove(job)

    def close(self) -> None:
        """Stop every job and delete its files, after the event loop has ended."""
        for job in self._jobs.values():
            job.is_cancelled = True
        for executor in (self._preview_executor, self._executor):
            executor.shutdown(cancel_futures=True)
        for job in list(self._jobs.values()):
            self._remove(job)

    def _remove(self, job: VideoJob) -> None:
        self._jobs.pop(job.status.id, None)
        job.resources.close()

    def _check_storage(self, added_bytes: int = 0) -> None:
        limit = self._settings.storage_megabytes
        if added_bytes + sum(job.byte_count for job in list(self._jobs.values())) > limit * 1e6:
            raise HTTPException(507, f"videos exceed this server's storage limit of {limit:g} MB")

    def _prepare_job(self, query: JobQuery, upload: Upload, source: Upload | None) -> VideoJob:
        from derain.server.comparison import probe_video  # FFmpeg is slow to load

        if source:
            if upload.path.stat().st_size:
                raise HTTPException(400, "source reuses an earlier upload, so the request must have no video")
            upload.path, upload.filename = upload.path.with_name(source.path.name), source.filename
            try:
                shutil.copyfile(source.path, upload.path)
            except FileNotFoundError:
                raise HTTPException(404, "the source job has expired or been deleted") from None
        input_format = detect_upload_format(upload.path, expects_video=True)
        width, height, duration = probe_video(upload.path, self._settings.max_megapixels)
        if upload.mask_path:
            mask_height, mask_width = read_mask(upload.mask_path, self._settings.max_megapixels).shape
            if (mask_width, mask_height) != (width, height):
                message = f"the mask is {mask_width}x{mask_height} but the upright video is {width}x{height}"
                raise HTTPException(422, message)
        status = JobStatus(id=secrets.token_urlsafe(24), width=width, height=height, duration=duration)
        output_format = get_format_by_extension(Path(f"result.{query.format}"))
        output_format = output_format or choose_output_container(upload.path, input_format, None)
        return VideoJob(status, query, upload, output_format, _measure_directory(upload.path.parent))

    def _report_progress(self, job: VideoJob, frames: int, total_frames: int | None) -> None:
        if job.is_cancelled:
            raise JobCancelledError
        job.status.frames, job.status.total_frames = frames, total_frames
        job.byte_count = _measure_directory(job.directory)
        self._check_storage()

    def _run(self, job: VideoJob, derainer: Derainer) -> None:
        status, report_progress = job.status, partial(self._report_progress, job)
        status.status = "running"
        options = job.query.model_dump(include={"start", "duration", "steady"})
        options["mask"] = job.upload.mask_path
        with translate_errors(job.directory):
            job.output_directory.mkdir()
            try:
                result = process_file(
                    job.upload.path, job.result_path, progress=report_progress, derainer=derainer, **options
                )
            except PartialOutputError as error:
                result = error.result
            notices = list(result.notices)
            if job.query.comparison:
                notices += self._write_comparison(job, result.frames)
            report_progress(result.frames, result.frames)
        status.error = result.error and remove_paths(result.error, job.directory)
        status.notices = [remove_paths(notice, job.directory) for notice in notices]

    def _write_comparison(self, job: VideoJob, frame_count: int) -> list[str]:
        """Returns a notice if it fails, which must not cost the user the result."""
        from derain.server.comparison import write_comparison

        job.status.stage = "comparison"
        try:
            write_comparison(
                job.upload.path,
                job.result_path,
                job.comparison_path,
                start=job.query.start,
                duration=job.query.duration,
                progress=lambda frames: self._report_progress(job, frames, frame_count),
            )
        except Exception as error:
            job.comparison_path.unlink(missing_ok=True)
            cause = error.detail if isinstance(error, HTTPException) else describe_error(error)
            return [f"no comparison was made: {cause}"]
        return []

    def _finish(self, job: VideoJob, slot: ExitStack, future: asyncio.Future[None]) -> None:
        slot.close()
        error = None if future.cancelled() else future.exception()
        if job.is_cancelled:
            return self._remove(job)
        status, url = job.status, f"/api/jobs/{job.status.id}"
        if error:
            if not isinstance(error, HTTPException):
                logging.getLogger("uvicorn.error").error("Exception in a video job", exc_info=error)
            status.error = getattr(error, "detail", INTERNAL_ERROR)
            shutil.rmtree(job.output_directory, ignore_errors=True)  # checkpoints too; the upload stays
            job.byte_count = _measure_directory(job.directory)
        else:
            status.result_url = f"{url}/result"
            status.comparison_url = f"{url}/comparison" if job.comparison_path.exists() else None
        keep_seconds = 60 * self._settings.keep_minutes
        status.status = "failed" if status.error else "done"
        status.expires_at = int(time.time() + keep_seconds)
        job.resources.callback(future.get_loop().call_later(keep_seconds, self._remove, job).cancel)


def _measure_directory(directory: Path) -> int:
    byte_count = _JOB_OVERHEAD_BYTES
    for parent, _, names in os.walk(directory):
        for name in names:
            with suppress(FileNotFoundError):
                byte_count += Path(parent, name).stat().st_size
    return byte_count
