"""The loaded models, the bounded request queue, and the processing of images."""

import asyncio
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeVar

from starlette.exceptions import HTTPException
from starlette.requests import Request

from derain.errors import UsageError
from derain.inference import Derainer
from derain.media.formats import Format, get_format_by_extension
from derain.processing.images import MAX_CONCURRENCY, run_image_stages
from derain.processing.jobs import FileResult
from derain.processing.runner import VIDEO_MODEL
from derain.server.errors import detect_upload_format, translate_errors
from derain.server.schemas import DerainQuery, ModelQuery
from derain.server.settings import ServerSettings
from derain.server.uploads import Upload
from derain.utils.concurrency import Overlap, run_to_completion

T = TypeVar("T")

# Decoding, inference and encoding of three images overlap. Only small images may exceed that count.
_MAX_LARGE_IMAGES = 3


def create_private_directory() -> tempfile.TemporaryDirectory[str]:
    """Create a temporary directory that only this user can read."""
    return tempfile.TemporaryDirectory(prefix="derain-", dir=Path(tempfile.gettempdir()).resolve())


class InferenceService:
    """Holds the models, and runs requests on a thread pool. `queued` counts the queue slots in use."""

    def __init__(self, settings: ServerSettings) -> None:
        self.settings, self.queued = settings, 0
        self.derainers: dict[str, Derainer] = {}
        for model in dict.fromkeys(settings.models):
            if (name := Path(model).stem) in self.derainers:
                raise UsageError(f"two models would be named {name}; rename one's file")
            self.derainers[name] = Derainer(model, device=settings.device, threads=settings.threads)
        first_name = next(iter(self.derainers))
        video_name = VIDEO_MODEL if VIDEO_MODEL in self.derainers else first_name
        self.default_models = {"image": first_name, "video": video_name}
        self._concurrency = min(self.derainers[first_name].threads, MAX_CONCURRENCY)
        worker_count = max(self._concurrency, _MAX_LARGE_IMAGES)
        self._executor, self._workers = ThreadPoolExecutor(worker_count), asyncio.Semaphore(worker_count)
        self._large_images, self._busy_count = threading.Semaphore(_MAX_LARGE_IMAGES), 0

    def get_derainer(self, query: ModelQuery, media_type: str) -> Derainer:
        """Return the model of `query`, or the default for `media_type` ("image" or "video")."""
        name = query.model or self.default_models[media_type]
        if name not in self.derainers:
            raise HTTPException(400, f"no such model; this server has {', '.join(self.derainers)}")
        return self.derainers[name].at_strength(query.strength).with_dehaze(query.dehaze)

    @contextmanager
    def acquire_queue_slot(self) -> Iterator[None]:
        """Hold a queue slot, or raise 503. Use it only on the event loop's thread."""
        if self.queued >= self.settings.queue:
            raise HTTPException(503, "the server is busy; try again shortly", {"retry-after": "2"})
        self.queued += 1
        try:
            yield
        finally:
            self.queued -= 1

    async def run_on_worker(self, request: Request, directory: Path, function: Callable[[], T]) -> T:
        """Call `function` once a worker is free, unless the client has disconnected by then."""
        async with self._workers:
            if await request.is_disconnected():
                raise HTTPException(408, "the client disconnected")
            self._busy_count += 1
            try:
                with translate_errors(directory):
                    return await asyncio.wrap_future(self._executor.submit(function))
            finally:
                self._busy_count -= 1

    def derain_upload(self, upload: Upload, output: Path, query: DerainQuery) -> tuple[Format, FileResult]:
        """Write the layer that `query` names to `output`. Returns its format and the result."""
        input_format = detect_upload_format(upload.path, expects_video=False)
        output_format = get_format_by_extension(Path(f"output.{query.format}")) or input_format
        derainer, is_rain = self.get_derainer(query, "image"), query.layer == "rain"
        stages = run_image_stages(
            upload.path,
            None if is_rain else output,
            derainer.at_strength(0) if query.layer == "input" else derainer,
            output_format=output_format,
            rain_output=output if is_rain else None,
            mask=upload.mask_path,
            compare=query.compare and query.layer == "clean",
            max_megapixels=self.settings.max_megapixels,
            # One thread per image has the highest throughput, but all threads give the lowest latency.
            concurrency=self._concurrency if self._busy_count >= self._concurrency else 1,
        )
        with ExitStack() as large_image_slot:
            large_image_slot.enter_context(self._large_images)
            if next(stages) == Overlap.FULL:
                large_image_slot.close()
            return output_format, run_to_completion(stages)
