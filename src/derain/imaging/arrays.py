"""Convert and blend H x W x C images (uint8, uint16 or float) and 3 x H x W float32 arrays in [0, 1]."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from derain.errors import UsageError
from derain.utils.concurrency import process_blocks

Array = NDArray[Any]
ChwArray = NDArray[np.float32]
Result = tuple[Array, Array | None]  # the clean image and, if requested, the rain layer

# Rows are converted in blocks of about this many pixels, which stay in the cache between passes.
_BLOCK_PIXELS = 32_768
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def get_writable_array(name: str, array: Any) -> Array:
    """Return the argument `name` as a plain ndarray view, or raise a UsageError."""
    if not isinstance(array, np.ndarray):
        raise UsageError(f"{name} must be a NumPy array, not {type(array).__name__}")
    if not array.flags.writeable:
        raise UsageError(f"{name} is read-only, so it cannot be changed in place; pass a copy")
    return np.asarray(array)


def get_color_view(image: Array, allow_batch: bool = False) -> Array:
    """Validate a writable H x W or H x W x C image, and return an H x W x 1 or 3 view of it without alpha.

    With `allow_batch`, N x H x W x C gives N x H x W x 1 or 3.
    """
    view = get_writable_array("image", image)
    view = view[..., None] if view.ndim == 2 else view
    if view.ndim not in (3, 3 + allow_batch) or not 1 <= view.shape[-1] <= 4 or 0 in view.shape[-3:]:
        layouts = "H x W, H x W x C or N x H x W x C" if allow_batch else "H x W, or H x W x C"
        raise UsageError(f"image must be {layouts} with 1 to 4 channels, not {image.shape}")
    view = view[..., : 3 if view.shape[-1] >= 3 else 1]
    if view.dtype.kind == "f":
        check_float_range(*((view.min(), view.max()) if view.size else (0, 0)))
    elif view.dtype.kind != "u" or view.itemsize > 2:
        raise UsageError(f"pixels must be uint8, uint16 or float, not {view.dtype}")
    return view


def check_float_range(minimum: float, maximum: float) -> None:
    """Raise a UsageError unless the extremes of float pixels are about 0 to 1."""
    # Resampling overshoots a little; more than this indicates another scale, such as 0 to 255.
    if not (minimum >= -0.25 and maximum <= 1.5):
        raise UsageError(f"float pixels must run from 0 to 1, not from {minimum:g} to {maximum:g}")


def get_rain_view(image: Array, rain: Array | None) -> Array | None:
    """Copy `image`, for its alpha, into the rain layer's array, and return that array's color view."""
    if rain is None:
        return None
    rain = get_writable_array("rain", rain)
    if rain.shape != image.shape:
        raise UsageError(f"rain must have the image's shape, {image.shape}, not {rain.shape}")
    if rain.dtype.kind != image.dtype.kind or get_max_value(rain) != get_max_value(image):
        raise UsageError(f"rain must have the image's dtype, {image.dtype}, not {rain.dtype}")
    if np.shares_memory(rain, image):
        raise UsageError("rain must not share memory with image")
    rain[...] = image
    return get_color_view(rain, allow_batch=True)


def get_max_value(pixels: Array) -> int:
    """Return the value of white: 255, 65535, or 1 for float and bool."""
    return 1 if pixels.dtype.kind in "fb" else np.iinfo(pixels.dtype).max


def to_weights(mask: Array) -> Array:
    """Convert a mask of bool, uint8, uint16 or float to float32 in [0, 1]."""
    return mask.astype(np.float32) / np.float32(get_max_value(mask))


def split_rows(height: int, width: int) -> list[slice]:
    """Return row slices of about `_BLOCK_PIXELS` pixels each."""
    rows = max(1, _BLOCK_PIXELS // width)
    return [slice(top, top + rows) for top in range(0, height, rows)]


def to_chw(pixels: Array, out: ChwArray | None = None) -> ChwArray:
    """Convert H x W x 1 or 3 pixels to 3 x H x W float32 in [0, 1], in `out` if given."""
    chw = np.empty((3, *pixels.shape[:2]), np.float32) if out is None else out
    step = np.float32(1 / get_max_value(pixels))
    for rows in split_rows(*pixels.shape[:2]):
        chw[:, rows] = pixels[rows].transpose(2, 0, 1)
        chw[:, rows] *= step
    return chw


def compute_luma(chw: ChwArray) -> ChwArray:
    """Return the H x W full-range BT.601 luma of a 3 x H x W array."""
    return np.einsum("c,chw->hw", _LUMA, chw)


def from_chw(chw: ChwArray, dtype: np.dtype[Any]) -> Array:
    """Convert 3 x H x W in [0, 1] to H x W x 3 of the integer `dtype`. Overwrites `chw`."""
    pixels = np.empty((*chw.shape[1:], 3), dtype)
    max_value = np.float32(get_max_value(pixels))
    for rows in split_rows(*pixels.shape[:2]):
        block = chw[:, rows]
        block *= max_value
        rounded = np.rint(block.clip(0, max_value, out=block), out=block).astype(dtype)
        for channel in range(3):
            pixels[rows, :, channel] = rounded[channel]
    return pixels


def add_residual(pixels: Array, residual: ChwArray, strength: float | Array) -> None:
    """Add `strength` times a 3 x H x W residual in place. Where that is 0, pixels stay exact."""
    max_value = get_max_value(pixels)
    if pixels.shape[2] == 1:
        residual = compute_luma(residual)[None]
    for channel, values in enumerate(residual):
        original = pixels[..., channel]
        store_clipped(values * np.asarray(strength * max_value, np.float32) + original, original)


def map_pixels(image: Array, transform: Callable[[ChwArray], ChwArray]) -> None:
    """Apply a pointwise `transform` of 3 x h x W arrays in [0, 1] to an image in place, in row blocks."""
    for rows in split_rows(*image.shape[:2]):
        chw = to_chw(image[rows])
        add_residual(image[rows], transform(chw) - chw, 1)


def store_clipped(values: Array, pixels: Array) -> None:
    """Store floats on the scale of `pixels`, moving none further out of range. Overwrites `values`."""
    if pixels.dtype.kind == "f":
        pixels[...] = np.clip(values, np.minimum(pixels, 0), np.maximum(pixels, 1))
    else:
        pixels[...] = np.rint(np.clip(values, 0, get_max_value(pixels), out=values), out=values)


def blend_output(
    pixels: Array, clean: ChwArray, rain_estimate: ChwArray | None, strength: float | Array, with_rain: bool
) -> Result:
    """Blend a copy of `pixels` toward `clean` by `strength`, a scalar or an H x W map.

    Args:
        pixels: The H x W x 1 or 3 input.
        clean: The 3 x H x W network output, which is overwritten.
        rain_estimate: The network's 3 x H x W rain layer, or None to use `pixels - clean`.

    Returns:
        The blended image and, if `with_rain`, the rain layer, both with the shape and dtype of `pixels`.
    """
    rain = np.zeros_like(pixels) if with_rain else None
    if rain is not None:
        removed = to_chw(pixels) - clean.clip(0, 1) if rain_estimate is None else rain_estimate
        add_residual(rain, removed, strength)
    if np.isscalar(strength) and strength == 1 and pixels.shape[2] == 3 and pixels.dtype.kind == "u":
        return from_chw(clean, pixels.dtype), rain
    result = pixels.copy()
    for rows in split_rows(*pixels.shape[:2]):
        add_residual(result[rows], clean[:, rows].clip(0, 1) - to_chw(pixels[rows]), strength)
    return result, rain


def apply_change(pixels: Array, change: Array, strength: float) -> Array:
    """Blend a copy of H x W x 1 or 3 `pixels` toward their sum with `change`, H x W x 3 in 8-bit levels."""
    result, max_value = np.empty_like(pixels), get_max_value(pixels)
    for rows in split_rows(*pixels.shape[:2]):
        original, values = pixels[rows].astype(np.float32), change[rows] * np.float32(max_value / 255)
        if pixels.shape[2] == 1:
            values = values @ _LUMA[:, None]
        values += original
        values.clip(0, max_value, out=values)
        if pixels.dtype.kind == "f":  # float64 keeps the digits that `original` lacks
            result[rows] = pixels[rows] + (values - original) * strength
        else:
            result[rows] = np.rint(
                values if strength == 1 else original + (values - original) * np.float32(strength)
            )
    return result


def blend_in_place(
    clean: Array, rainy: Array, strength: float, rain: Array | None, mask: Array | None = None
) -> None:
    """Scale `clean - rainy` by `strength` and an H x W `mask`, and store the rain layer in `rain`."""

    def process_block(rows: slice) -> None:
        if mask is not None or rain is not None:
            weights = strength if mask is None else strength * to_weights(mask[rows])
            blended, layer = blend_output(rainy[rows], to_chw(clean[rows]), None, weights, rain is not None)
            if rain is not None:
                rain[rows] = layer
            if mask is not None:
                clean[rows] = blended
                return
        # The same arithmetic with and without a rain layer, so that halves round alike.
        change = np.subtract(clean[rows], rainy[rows], dtype=np.result_type(clean, np.float32))
        change *= np.float32(strength)
        change += rainy[rows]
        clean[rows] = change if clean.dtype.kind == "f" else np.rint(change, out=change)

    process_blocks(process_block, split_rows(*clean.shape[:2]))
