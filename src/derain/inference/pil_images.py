"""Transform a PIL image's pixels and keep its metadata."""

from collections.abc import Callable

import numpy as np
from PIL import ExifTags, Image

from derain.errors import DerainError, UsageError
from derain.imaging.arrays import Array
from derain.imaging.orientation import get_upright_view

_NATIVE_MODES = ("L", "LA", "RGB", "RGBA", "RGBX", "I;16", "I;16L", "I;16B", "F")


def load_pil_image(image: Image.Image) -> None:
    """Decode a lazily opened image, or raise a DerainError if its file is corrupt or closed."""
    try:
        image.load()
    except Exception as error:  # Pillow's decoders raise many classes, AssertionError for a closed file
        raise DerainError(f"cannot load the PIL image: {str(error) or 'its file is closed'}") from None


def transform_pil_image(image: Image.Image, transform: Callable[[Array], None]) -> Image.Image:
    """Return a copy of `image`, after `transform` has modified an upright array view of it in place."""
    if image.mode == "I":
        raise UsageError("a PIL image of mode I has no defined maximum value; convert it to I;16, L or F")
    load_pil_image(image)  # Pillow rotates a TIFF as it loads, and only then drops its orientation tag
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    info = image.info.copy()
    if image.mode not in _NATIVE_MODES or "transparency" in info:
        if image.mode in ("CMYK", "LAB"):
            info.pop("icc_profile", None)  # it describes the original color space
        info.pop("transparency", None)
        is_gray = image.mode in ("1", "L", "La")
        image = image.convert(("L" if is_gray else "RGB") + ("A" if image.has_transparency_data else ""))
    pixels = np.array(image)
    transform(get_upright_view(pixels, orientation))
    result = Image.frombytes(image.mode, image.size, pixels.tobytes())
    result.info = info
    return result
