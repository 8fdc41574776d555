"""The image pipeline of the CLI, the server and the Python API: read, derain, write."""

import os
import shutil
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

import numpy as np

from derain.errors import DerainError
from derain.imaging.arrays import Array
from derain.inference import Derainer
from derain.media.formats import Format, detect_format
from derain.media.image.decoded import MAX_MEGAPIXELS
from derain.media.image.reader import ImageReader
from derain.media.image.writer import validate_output_format, write_image
from derain.processing.change import ChangeMeter
from derain.processing.jobs import FileResult
from derain.processing.masks import read_mask
from derain.utils.concurrency import Overlap, use_block_threads
from derain.utils.files import atomic_write

# A larger image is processed alone, so that only one is in memory.
MAX_OVERLAP_PIXELS = 26_000_000
# The most small images at once. It bounds the memory; further threads work inside the convolutions.
MAX_CONCURRENCY = 8


def run_image_stages(
    source: Path,
    output: Path | None,
    derainer: Derainer,
    *,
    output_format: Format | None = None,
    rain_output: Path | None = None,
    mask: Path | Array | None = None,
    compare: bool = False,
    overwrite: bool = False,
    max_megapixels: float = MAX_MEGAPIXELS,
    concurrency: int = 1,
    progress: Callable[[int, int | None], None] = lambda done, total: None,
    open_output: Callable[..., AbstractContextManager[Path]] = atomic_write,
) -> Generator[Overlap, None, FileResult]:
    """Derain one image file, pausing between stages so that a caller can run each on its own thread.

    Args:
        source: The input file.
        output: Receives the derained image; None writes only `rain_output`.
        derainer: The loaded model.
        output_format: The format of both outputs; None keeps the input's.
        rain_output: Receives the rain layer.
        mask: An image file or an H x W array, of the upright image's size, that scales the change.
        compare: Write the input and the result side by side.
        overwrite: Replace existing outputs.
        max_megapixels: A larger input or mask raises TooLargeError.
        concurrency: The number of small images that the caller processes at once.
        progress: Called with (0, 1) before inference and (1, 1) after it.
        open_output: Has the signature of `atomic_write`.

    Yields:
        Before and after inference: what the image's size allows to run beside it.

    Returns:
        The result, with status `unchanged` if nothing was removed and `output` is a copy of `source`.
    """
    source_format = detect_format(source)
    output_format = output_format or source_format
    if output_format.muxer:
        raise DerainError(f"an image can't be saved as {output_format.name}")
    reader = ImageReader(source, source_format, max_megapixels)
    mask = read_mask(mask, max_megapixels) if isinstance(mask, Path) else mask
    overlap = Overlap.STAGES if reader.pixel_count <= MAX_OVERLAP_PIXELS else Overlap.NONE
    if concurrency > 1 and derainer.card.halo is not None and reader.pixel_count <= derainer.card.tile**2:
        overlap, derainer = Overlap.FULL, derainer.shared_by(concurrency)
    image = reader.read() if overlap == Overlap.STAGES else None
    yield overlap

    image = image or reader.read()
    del reader
    validate_output_format(image, output_format)
    if mask is not None and mask.shape != image.upright.shape[:2]:
        sizes = ["{1}x{0}".format(*array.shape) for array in (mask, image.upright)]
        raise DerainError("the mask is {} but the image is {}, each after its EXIF rotation".format(*sizes))
    progress(0, 1)
    meter = ChangeMeter(image.upright, exact=mask is not None)
    before = image.upright.copy() if compare else None
    rain = replace(image, pixels=np.empty_like(image.pixels)) if rain_output else None
    derainer.in_place(image.upright, rain.upright if rain else None, mask)
    # A tiny change is discarded only to avoid a lossy encoding, and not if a mask or dehazing asked for it.
    tolerance = 0 if image.lossless or mask is not None or derainer.dehaze else derainer.strength
    mean_change, is_negligible = meter.measure(tolerance)
    can_copy = image.is_copyable and bool(output) and output_format == source_format and not compare
    is_copy = is_negligible and can_copy
    if before is not None:
        image = image.with_upright_pixels(np.hstack([before, image.upright]))
    del meter, before
    progress(1, 1)
    yield overlap

    notices: list[str] = []
    # The output comes last, because it may replace the source.
    for path, layer in ((rain_output, rain), (None if is_copy else output, image)):
        if path and layer:
            with (
                open_output(path, overwrite=overwrite) as temporary_path,
                use_block_threads(derainer.threads),
            ):
                notices += write_image(layer, temporary_path, output_format)
    if output and is_copy and not (overwrite and os.path.exists(output) and output.samefile(source)):  # noqa: PTH110
        with open_output(output, overwrite=overwrite) as temporary_path:
            shutil.copyfile(source, temporary_path)
    return FileResult(
        str(source),
        str(output) if output else None,
        "unchanged" if is_copy else "done",
        notices=list(dict.fromkeys(notices)),
        frames=1,
        mean_change=0.0 if is_copy else mean_change,
        written=tuple(filter(None, (output, rain_output))),
    )
