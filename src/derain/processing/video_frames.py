"""Derain numbered images as one clip. Each keeps its own format, metadata, output and result."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np

from derain.errors import OutputExistsError
from derain.imaging.arrays import Array
from derain.inference import Derainer
from derain.media.formats import detect_format
from derain.media.image.decoded import DecodedImage
from derain.media.image.reader import ImageReader
from derain.media.image.writer import validate_output_format, write_image
from derain.media.video.frame import Frame
from derain.media.video.reader import MAX_MEGAPIXELS
from derain.media.video.sequences import convert_image_to_frame, convert_planes_to_pixels
from derain.processing import markers
from derain.processing.frame_transforms import FrameTransform, create_transform
from derain.processing.jobs import FileResult, Job
from derain.processing.options import Options
from derain.processing.video_track import DerainedFrame, TrackDerainer, validate_mask_size

# A resumed run derains this many finished frames again, to rebuild the network's state.
_WARM_UP_FRAMES = 120


class _Input(NamedTuple):
    job: Job
    image: DecodedImage
    frame: Frame


def derain_frame_jobs(
    jobs: Sequence[Job],
    derainer: Derainer,
    options: Options,
    mask: Array | None,
    report_error: Callable[[Job, Exception], FileResult],
) -> Iterator[FileResult]:
    """Yield each job's result, in order. A new clip begins at another size or depth, and after a bad file.

    Args:
        jobs: One image each, in the clip's order.
        derainer: The single-frame model.
        options: The options of the run.
        mask: An upright H x W array that scales the change.
        report_error: Returns the result of a job that failed, or whose output exists.
    """

    def read_input(job: Job) -> _Input | FileResult:
        try:
            markers.raise_if_source_changed(job)
            image = ImageReader(job.source, detect_format(job.source), MAX_MEGAPIXELS).read()
            validate_output_format(image, image.format)
            if mask is not None:
                validate_mask_size(mask, image.upright.shape[:2])
            return _Input(job, image, convert_image_to_frame(image))
        except Exception as error:  # decoders raise every type of exception on malformed files
            return report_error(job, error)

    def create_clip_transform(_: int) -> FrameTransform:
        return create_transform(
            derainer, steady=True, steady_model=options.steady_model, live=False, with_rain=options.rain_layer
        )

    missing = [index for index, job in enumerate(jobs) if job.list_pending_outputs(options)]
    start = max(0, missing[0] - _WARM_UP_FRAMES) if missing else len(jobs)
    yield from (report_error(job, OutputExistsError()) for job in jobs[:start])
    started = time.perf_counter()
    for layout, group in groupby(map(read_input, jobs[start:]), _get_layout):
        if layout is None:
            yield from (item for item in group if isinstance(item, FileResult))
            continue
        inputs = (item for item in group if isinstance(item, _Input))
        for item, derained in _derain_clip(inputs, create_clip_transform, mask):
            try:
                result = _write_outputs(item, derained, options)
            except Exception as error:
                result = report_error(item.job, error)
            yield replace(result, seconds=round(time.perf_counter() - started, 3))
            started = time.perf_counter()


def _get_layout(item: _Input | FileResult) -> object:
    return (item.frame.format.size, item.frame.format.name) if isinstance(item, _Input) else None


def _derain_clip(
    inputs: Iterator[_Input], create_clip_transform: Callable[[int], FrameTransform], mask: Array | None
) -> Iterator[tuple[_Input, DerainedFrame]]:
    first, pending = next(inputs), deque[_Input]()
    with closing(TrackDerainer(create_clip_transform, first.frame, False, mask)) as track:
        for item in chain([first], inputs):
            pending.append(item)
            yield from ((pending.popleft(), derained) for derained in track.push(item.frame))
        yield from ((pending.popleft(), derained) for derained in track.push(None))


def _write_outputs(item: _Input, derained: DerainedFrame, options: Options) -> FileResult:
    job, image, frame = item
    if not (paths := job.list_pending_outputs(options)):
        raise OutputExistsError
    before, after = (convert_planes_to_pixels(planes) for planes in (frame.planes, derained.planes))
    notices: list[str] = []
    for path in reversed(paths):  # the output comes last, because it may replace the source
        layer = replace(image, pixels=image.pixels.copy())
        colors = layer.upright[..., : before.shape[2]]
        is_float = colors.dtype.kind == "f"
        if path == job.rain_output:
            rain = convert_planes_to_pixels(derained.compute_rain_layer().planes)
            colors[...] = rain / 65535 if is_float else rain
        else:
            colors[...] = colors + (after.astype(np.float32) - before) / 65535 if is_float else after
            if options.compare:
                layer = image.with_upright_pixels(np.hstack([image.upright, layer.upright]))
        with markers.write_output(job, path, overwrite=options.overwrite) as temporary_path:
            notices += write_image(layer, temporary_path, image.format)
    change = derained.compute_mean_change()
    return FileResult(
        job.name, str(job.output), "done", None, [*dict.fromkeys(notices)], 0, 1, change, tuple(paths)
    )
