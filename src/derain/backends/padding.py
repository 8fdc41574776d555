"""Pad arrays to a size that a model accepts.

This equals the padding that `Network` exports in the main graph. It is repeated outside the graph because
the embedded graphs and models without a card have none, and the graphs of old files repeat the edge instead.
"""

import math

import numpy as np

from derain.catalog import ModelSpec
from derain.imaging.arrays import Array, ChwArray, get_max_value, split_rows, to_chw


def compute_padded_size(image: Array, spec: ModelSpec) -> list[int]:
    """Return the smallest input height and width of the model that hold an H x W x C image."""
    multiple, min_size = spec.size_multiple, spec.capabilities.min_size
    sizes = zip(image.shape, spec.fixed_size, strict=False)
    return [fixed or math.ceil(max(size, min_size) / multiple) * multiple for size, fixed in sizes]


def fill_padding(padded: Array, height: int, width: int) -> None:
    """Mirror the top left `height` x `width` pixels of an H x W x C array into the rest of it."""
    for view, size in ((padded[:height].swapaxes(0, 1), width), (padded, height)):
        while size < len(view):  # each reflection doubles the filled part
            destination = view[size : 2 * size]
            destination[...] = view[size - 1 :: -1][: len(destination)]
            size *= 2


def to_padded_pixels(image: Array, spec: ModelSpec, dtype: type) -> Array:
    """Convert an H x W x 1 or 3 image to padded H' x W' x 3 whole levels from 0 to 255, of `dtype`."""
    (height, width, channels), max_value = image.shape, get_max_value(image)
    padded: Array = np.empty((*compute_padded_size(image, spec), 3), dtype)
    for rows in [slice(None)] if max_value == 255 else split_rows(height, width):
        block, destination = image[rows], padded[:height, :width][rows]
        if max_value != 255:
            block = np.rint(block * np.float32(255 / max_value)).clip(0, 255)
        # NumPy broadcasts slowly over an axis of 3.
        for channel in range(3) if channels == 1 else [slice(None)]:
            destination[..., channel] = block[..., 0] if channels == 1 else block
    fill_padding(padded, height, width)
    return padded


def to_padded_chw(image: Array, spec: ModelSpec) -> ChwArray:
    """Convert an H x W x 1 or 3 image to the model's padded 3 x H' x W' float32 input in [0, 1]."""
    height, width, _ = image.shape
    padded = np.empty((3, *compute_padded_size(image, spec)), np.float32)
    to_chw(image, padded[:, :height, :width])
    fill_padding(padded.transpose(1, 2, 0), height, width)
    return padded
