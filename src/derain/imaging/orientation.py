"""Apply an EXIF orientation without a copy. The networks expect upright images, with rain falling down."""

from typing import Any

from numpy.typing import NDArray


def get_upright_view(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Return a writable view of H x W (x C) `pixels` under the EXIF `orientation`, from 1 to 8."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    row_step = -1 if orientation in (3, 4, 7, 8) else 1
    column_step = -1 if orientation in (2, 3, 6, 7) else 1
    return pixels[::row_step, ::column_step]
