"""Convert between premultiplied and straight alpha, in place, on H x W x C pixels with alpha last."""

import numpy as np

from derain.imaging.arrays import Array, get_max_value, split_rows


def premultiply(pixels: Array) -> None:
    """Multiply the color channels by alpha. For integers, this exactly inverts `unpremultiply`."""
    _scale_by_alpha(pixels, 1)


def unpremultiply(pixels: Array) -> None:
    """Divide the color channels by alpha. Fully transparent pixels are unchanged."""
    _scale_by_alpha(pixels, -1)


def _scale_by_alpha(pixels: Array, exponent: int) -> None:
    max_value = get_max_value(pixels)
    for rows in split_rows(*pixels.shape[:2]):
        block = pixels[rows]
        alpha = block[..., -1:].astype(float) / max_value
        color = block[..., :-1] * np.where(alpha > 0, alpha, 1) ** exponent
        if exponent > 0:  # deraining may have changed the color under transparent pixels
            color *= alpha > 0
        block[..., :-1] = color if max_value == 1 else np.rint(color).clip(0, max_value)
