"""Decode an image of any sample type to 8-bit RGB, without libvips, which a stock GPU image lacks."""

import os
import re
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, TiffImagePlugin, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from derain.imaging.orientation import get_upright_view

MAX_MEGAPIXELS = 500

# Overshoot from resampling or HDR highlights is clipped. A mean past this implies another scale.
_MAX_FLOAT_MEAN = 1.5
_LAYOUT_TAGS = (Tag.ImageWidth, Tag.ImageLength, Tag.PhotometricInterpretation, Tag.PlanarConfiguration)
_warnings_lock = threading.Lock()  # catch_warnings is not thread-safe
if hasattr(os, "register_at_fork"):  # a data loader's worker must not inherit the lock while it is held
    os.register_at_fork(
        before=_warnings_lock.acquire,
        after_in_parent=_warnings_lock.release,
        after_in_child=_warnings_lock.release,
    )


def decode_rgb(path: Path) -> NDArray[np.uint8]:
    """Return the upright H x W x 3 pixels. Integers span their type's range, and floats span [0, 1].

    Raises:
        OSError, RuntimeError, SyntaxError, ValueError: If the file is unreadable, or its scale is ambiguous.
    """
    with path.open("rb") as file:
        try:
            with _suppress_pillow_warnings():
                image = Image.open(file)
                _validate_pixel_count(image.width * image.height)
                if isinstance(image, TiffImagePlugin.TiffImageFile):
                    return _convert_to_rgb(_decode_tiff(path, image))
        except Image.DecompressionBombError as error:
            # Pillow's limit is lower than ours, and belongs to the program that imports derain.
            _validate_pixel_count(int(re.findall(r"\d+", str(error))[0]))
            return _convert_to_rgb(_decode_with_opencv(path, _read_tiff_tags(path)))
        except UnidentifiedImageError:
            if not _has_tiff_signature(path):
                raise
            return _convert_to_rgb(_decode_with_opencv(path, _read_tiff_tags(path)))
        if image.format == "AVIF" and image.width * image.height > (Image.MAX_IMAGE_PIXELS or np.inf) / 2:
            return _convert_to_rgb(_decode_with_opencv(path, {}))  # Pillow's AVIF decoder has half the limit
        image.load()  # outside the lock, so that threads decode in parallel
        with _suppress_pillow_warnings():
            orientation = image.getexif().get(Tag.Orientation, 1)
        return _convert_to_rgb(get_upright_view(_get_samples(image), orientation))


@contextmanager
def _suppress_pillow_warnings() -> Iterator[None]:
    """They concern corrupt metadata, which is unused, and Pillow's own pixel limit."""
    with _warnings_lock, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.")
        yield


def _has_tiff_signature(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in TiffImagePlugin.PREFIXES


def _validate_pixel_count(pixel_count: int) -> None:
    if pixel_count > MAX_MEGAPIXELS * 1e6:
        raise ValueError(f"{pixel_count:,} pixels is past the limit of {MAX_MEGAPIXELS} megapixels")


def _get_samples(image: Image.Image) -> NDArray[Any]:
    if image.mode.startswith(("I", "F")):  # Pillow's conversion would clip these to [0, 255]
        return np.array(image)
    image.info.pop("transparency", None)  # alpha is ignored, and a palette's causes a warning
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _decode_tiff(path: Path, image: TiffImagePlugin.TiffImageFile) -> NDArray[Any]:
    """Both libraries apply a TIFF's orientation."""
    bit_depth = image.tag_v2.get(Tag.BitsPerSample, (1,))[0]
    if bit_depth == 12:
        return np.asarray(image) / 4095
    # Pillow misreads signed and 32-bit gray, and uncompressed planes of over 8 bits.
    is_raw_planar = image.tag_v2.get(Tag.PlanarConfiguration) == 2 and not image.use_load_libtiff
    if bit_depth > 8 and (image.mode in ("I", "F") or is_raw_planar):
        return _decode_with_opencv(path, image.tag_v2)
    return _get_samples(image)


def _read_tiff_tags(path: Path) -> Mapping[int, Any]:
    tags = Image.Exif()
    if _has_tiff_signature(path):
        with path.open("rb") as file, _suppress_pillow_warnings():
            tags.bigtiff = b"+" in file.read(4)
            file.seek(0)
            tags.load_from_fp(file)
            return {tag: tags[tag] for tag in _LAYOUT_TAGS if tag in tags}
    return {}


def _decode_with_opencv(path: Path, tiff_tags: Mapping[int, Any]) -> NDArray[Any]:
    import cv2

    _validate_pixel_count(tiff_tags.get(Tag.ImageWidth, 0) * tiff_tags.get(Tag.ImageLength, 0))
    log_level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    try:
        flags = cv2.IMREAD_UNCHANGED if tiff_tags else cv2.IMREAD_COLOR  # the latter applies EXIF orientation
        samples = cv2.imdecode(np.fromfile(path, np.uint8), flags)
    except cv2.error:
        samples = None
    finally:
        cv2.utils.logging.setLogLevel(log_level)
    if samples is None:
        raise ValueError("corrupt, or in an unsupported sample layout")
    is_planar = tiff_tags.get(Tag.PlanarConfiguration) == 2 and samples.ndim > 2
    if samples.itemsize > 1 and (is_planar or tiff_tags.get(Tag.PhotometricInterpretation) not in (1, 2)):
        raise ValueError("a TIFF of over 8 bits must be gray or interleaved RGB")
    return samples if samples.ndim == 2 else samples[..., 2::-1]


def _convert_to_rgb(samples: NDArray[Any]) -> NDArray[np.uint8]:
    if samples.dtype != np.uint8:
        max_value = 1 if samples.dtype.kind == "f" else np.iinfo(samples.dtype).max
        if max_value == 1 and not abs(mean := samples.mean()) <= _MAX_FLOAT_MEAN:
            raise ValueError(f"float samples must span 0 to 1, but their mean is {mean:g}")
        if max_value > 65535 and 0 < samples.max() <= 65535:
            raise ValueError(f"its 32-bit samples reach only {samples.max()}; save it with 8 or 16 bits")
        samples = np.rint((samples * (255 / max_value)).clip(0, 255)).astype(np.uint8)
    return np.ascontiguousarray(samples) if samples.ndim == 3 else np.dstack([samples] * 3)
