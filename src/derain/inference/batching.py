"""Run the pipeline on several images: concurrently on a CPU, and in batches on a GPU."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import groupby, islice
from typing import Any

import numpy as np
from PIL import Image

from derain.backends.base import Backend
from derain.errors import UsageError
from derain.imaging.arrays import Array, get_color_view, get_rain_view, get_writable_array
from derain.imaging.masks import prepare_mask
from derain.inference.memory import report_out_of_memory
from derain.inference.pil_images import load_pil_image
from derain.inference.pipeline import PipelineOptions, run_pipeline
from derain.utils.concurrency import map_with_prefetch, use_block_threads

_GPU_CONCURRENCY = 6


def derain_arrays(
    array: Array, rain: Array | None, mask: Any, backend: Backend, options: PipelineOptions
) -> None:
    """Validate one image or an N x H x W x C batch, with its `rain` and `mask`, and derain it in place."""
    array = get_writable_array("image", array)
    view: Any = get_color_view(array, allow_batch=True)
    if isinstance(mask, Image.Image):
        load_pil_image(mask)
    mask, rain = prepare_mask(mask, view.shape[:-1]), get_rain_view(array, rain)
    if view.ndim == 3:
        view, rain, mask = (None if part is None else part[None] for part in (view, rain, mask))
    if rain is None and mask is None:
        for batch in group_batches(view, backend):
            _derain_views(batch, backend, options)
        return
    with report_out_of_memory(backend.device), use_block_threads(backend.threads):
        for index, image in enumerate(view):
            parts = (None if part is None else part[index] for part in (rain, mask))
            run_pipeline(image, backend, options, *parts)


def derain_stream(images: Iterable[Array], backend: Backend, options: PipelineOptions) -> Iterator[Array]:
    """Yield a derained copy of each image, in order."""
    concurrency = _GPU_CONCURRENCY if backend.device == "cuda" else min(2, backend.threads)
    process = partial(derain_batch, backend=backend.shared_by(concurrency), options=options)
    batches = group_batches(map(_copy_frame, images), backend)
    for batch in map_with_prefetch(process, batches, concurrency):
        yield from batch


def _copy_frame(image: Array) -> Array:
    # A camera may reuse its buffer while the previous frame is still queued.
    if not isinstance(image, np.ndarray | Image.Image):
        raise UsageError(f"each of images must be a NumPy array, not {type(image).__name__}")
    return np.array(image)


def group_batches(images: Iterable[Array], backend: Backend) -> Iterator[list[Array]]:
    """Group consecutive images of equal shape and dtype, up to `backend.batch_pixels`."""
    for (shape, _), group in groupby(images, lambda image: (image.shape, image.dtype)):
        while batch := list(islice(group, max(1, backend.batch_pixels // max(1, math.prod(shape[:2]))))):
            yield batch


def derain_batch(images: list[Array], backend: Backend, options: PipelineOptions) -> list[Array]:
    """Derain images of equal shape and dtype in place, and return them."""
    _derain_views([get_color_view(image) for image in images], backend, options)
    return images


def _derain_views(views: list[Array], backend: Backend, options: PipelineOptions) -> None:
    """uint8 color images that fit one tile stay on the back end's device for the whole pipeline."""
    first, results = views[0], None
    fits_one_tile = options.tile_policy.get_tile_size(first, backend) >= max(first.shape[:2])
    if first.dtype == np.uint8 and first.shape[2] == 3 and fits_one_tile:
        with suppress(MemoryError):
            process = partial(run_pipeline, backend=backend, options=options)
            results = backend.run_on_device(views, process, options)
    for index, view in enumerate(views):
        if results:
            view[...] = results[index]
        else:
            with report_out_of_memory(backend.device), use_block_threads(backend.threads):
                run_pipeline(view, backend, options)
