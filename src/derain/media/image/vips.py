"""Decode and encode pixels with libvips, and translate its errors."""

import logging
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyvips

from derain.errors import DerainError
from derain.imaging.arrays import Array
from derain.media.formats import Format
from derain.media.image.decoded import CorruptImageError

Result = TypeVar("Result")

# The cache would hold decoded images in memory, and their files open.
pyvips.cache_set_max(0)
logging.getLogger("pyvips").addHandler(logging.NullHandler())

_OUT_OF_MEMORY = re.compile(
    r"out of memory|insufficient memory|memory (allocation )?error|bad_alloc|no space for"
    r"|(failed|unable) to allocate|cannot allocate|allocation failed|av1_create_context",
    re.IGNORECASE,
)
_MAX_CONCURRENCY = 16
_permits, _permit_lock = threading.Semaphore(_MAX_CONCURRENCY), threading.Lock()


def open_image(path: Path, loader: str, *, fail_on: str = "error", **options: Any) -> pyvips.Image:
    """Open a file for one sequential read with libvips's `loader`, such as "jpeg"."""
    source = pyvips.Source.new_from_file(os.fsencode(path))
    load = getattr(pyvips.Image, f"{loader}load_source")
    return load(source, access="sequential", fail_on=fail_on, **options)


def read_size(file_format: Format, load: Callable[[], pyvips.Image]) -> tuple[int, int]:
    """Return the width and height of the image that `load` opens."""
    image = run_operation(load, partial(CorruptImageError, file_format))
    return image.width, image.height


def decode_pixels(file_format: Format, load: Callable[[], pyvips.Image]) -> tuple[Array, bytes]:
    """Decode the image that `load` opens.

    Returns:
        H x W x C pixels (gray or RGB, then any other channels), and their ICC profile or b"".
    """

    def decode() -> tuple[Array, bytes]:
        image = _convert_to_gray_or_rgb(load())
        if image.format not in ("uchar", "ushort", "float"):
            raise DerainError(f"has samples of type {image.format}; supported are uint8, uint16 and float32")
        return np.atleast_3d(image.numpy()), get_blob(image, "icc-profile-data")

    return run_operation(decode, partial(CorruptImageError, file_format))


def get_blob(image: pyvips.Image, name: str) -> bytes:
    """Return a binary metadata field, or b"" if it is absent."""
    return image.get(name) if image.get_typeof(name) else b""


def wrap_pixels(pixels: Array) -> pyvips.Image:
    """Wrap contiguous H x W x C pixels without a copy."""
    image = pyvips.Image.new_from_array(pixels, interpretation="auto")
    return image.copy(interpretation="srgb") if image.interpretation == "rgb" else image


def run_operation(operation: Callable[[], Result], make_error: Callable[[str], Exception]) -> Result:
    """Run `operation`. On a libvips error, raise MemoryError or `make_error(cause)`.

    libvips has one error buffer for the process, which any thread may append to or clear. So an operation
    that fails is repeated with exclusive access, to get its own error.
    """
    try:
        with _acquire_permits(1):
            return operation()
    except pyvips.Error:
        pass  # outside this clause, the failed attempt's images are freed
    try:
        with _acquire_permits(_MAX_CONCURRENCY):
            pyvips.vips_lib.vips_error_clear()
            return operation()
    except pyvips.Error as error:
        detail = (error.detail or error.message).strip()
    raise_if_out_of_memory(detail)
    raise make_error(detail.splitlines()[0].split(": ", 1)[-1].strip() if detail else "unknown cause")


def raise_if_out_of_memory(message: str) -> None:
    """Raise MemoryError if a codec's error `message` reports a failed allocation."""
    # libheif files a size or count past its own limits, as in a corrupt header, under allocation errors.
    if _OUT_OF_MEMORY.search(message) and "security limit" not in message.lower():
        raise MemoryError("out of memory")


@contextmanager
def _acquire_permits(count: int) -> Iterator[None]:
    with ExitStack() as stack:
        with _permit_lock:
            for _ in range(count):
                stack.enter_context(_permits)
        yield


def _convert_to_gray_or_rgb(image: pyvips.Image) -> pyvips.Image:
    is_8_bit = image.format == "uchar"
    space = "srgb" if is_8_bit else "rgb16"
    if image.interpretation == "cmyk":
        if image.get_typeof("icc-profile-data"):
            rgb = image[:4].icc_transform("srgb", embedded=True, depth=8 if is_8_bit else 16)
        else:  # the naive formula gives the colors that browsers and viewers show
            white = 255 if is_8_bit else 65535
            rgb = ((white - image[:3]) * ((white - image[3]) / white)).rint().cast(image.format)
        return (rgb.bandjoin(image[4:]) if image.bands > 4 else rgb).copy(interpretation=space)
    if image.interpretation in ("lab", "labs", "labq", "xyz"):
        has_extra_bands = image.bands > 3 and image.coding == "none"
        rgb = (image[:3] if has_extra_bands else image).colourspace(space)
        if has_extra_bands:  # libvips loads these unsigned samples into signed bands
            rgb = rgb.bandjoin((image[3:].cast("int") & 0xFFFF).cast("ushort"))
        image = rgb.copy()
        image.remove("icc-profile-data")
    return image
