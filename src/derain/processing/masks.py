"""Read the file of `--mask`."""

from pathlib import Path

import numpy as np
from PIL import Image

from derain.errors import DerainError, TooLargeError, UsageError, describe_error
from derain.imaging.arrays import Array, get_max_value
from derain.media.formats import detect_format, get_unsupported_media_reason
from derain.media.image.decoded import MAX_MEGAPIXELS, check_size
from derain.media.image.reader import ImageReader

# Formats that tools save masks in, though derain cannot write them.
_PILLOW_FORMATS = ("GIF", "PPM", "TGA")


def read_mask(path: Path, max_megapixels: float = MAX_MEGAPIXELS) -> Array:
    """Return an image file as an H x W mask, upright by its own EXIF orientation.

    Color counts by its mean. Transparency counts as black, or as white if everything painted is black.

    Returns:
        uint8, uint16, or float32 in [0, 1].

    Raises:
        UsageError: The file is not a readable image. TooLargeError: It exceeds `max_megapixels`.
    """
    try:
        pixels = _read_pixels(path, max_megapixels)
    except Exception as error:
        error_type = TooLargeError if isinstance(error, TooLargeError) else UsageError
        raise error_type(f"mask {path}: {describe_error(error)}") from None
    max_value, channel_count = get_max_value(pixels), pixels.shape[2]
    mask = pixels[..., 0] if channel_count < 3 else pixels[..., :3].mean(axis=2, dtype=np.float32)
    if channel_count in (2, 4):
        alpha = pixels[..., -1] / np.float32(max_value)
        mask = mask * alpha
        if not mask.any():
            mask = (1 - alpha) * max_value
    if pixels.dtype.kind == "f":
        return np.nan_to_num(mask).clip(0, 1)
    if mask.max() == 1:
        raise UsageError(f"mask {path}: has only the values 0 and 1, but white must be {max_value}")
    return np.ascontiguousarray(mask.round(), pixels.dtype)


def _read_pixels(path: Path, max_megapixels: float) -> Array:
    try:
        file_format = detect_format(path)
    except DerainError:
        if not (path.is_file() and get_unsupported_media_reason(path)):
            raise
        with Image.open(path, formats=_PILLOW_FORMATS) as image:
            check_size(*image.size, max_megapixels)
            if image.mode == "I":  # 16-bit PGM
                return np.asarray(image, np.uint16)[..., None]
            return np.asarray(image.convert("RGBA"))
    if file_format.muxer:
        raise DerainError("is a video, not an image")
    return ImageReader(path, file_format, max_megapixels).read().upright
