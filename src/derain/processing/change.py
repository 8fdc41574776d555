"""Measure how much deraining changed an image, and whether that amounts to nothing."""

import numpy as np

from derain.imaging.arrays import Array, get_max_value

# Limits of a negligible change at strength 1, as mean absolute differences on a scale of 0 to 255: over the
# image, and over any block, so that a few streaks in a large image count. docs/run.md has the measurements.
MAX_MEAN_CHANGE = 0.25
MAX_BLOCK_CHANGE = 3.5
_BLOCK_SIZE = 32
_MAX_COPY_BYTES = 10 * 2**20


class ChangeMeter:
    """Compares an upright H x W x C image with what it was when the meter was created.

    To save time and memory, a large image is sampled at every second, fourth or eighth row, unless `exact`.
    """

    def __init__(self, image: Array, *, exact: bool = False) -> None:
        row_step = next((n for n in (1, 2, 4) if exact or image.nbytes <= n * _MAX_COPY_BYTES), 8)
        rows, self._block_shape = image[::row_step], (_BLOCK_SIZE // row_step, _BLOCK_SIZE)
        # Undo the EXIF rotation and flips of the view, because memory order is several times faster.
        if abs(image.strides[0]) < abs(image.strides[1]):
            rows, self._block_shape = rows.swapaxes(0, 1), self._block_shape[::-1]
        self._after = np.flip(rows, tuple(axis for axis in (0, 1) if rows.strides[axis] < 0))
        self._before = self._after.copy()

    def measure(self, tolerance: float) -> tuple[float, bool]:
        """Return the mean absolute change (0 to 255), and whether it is within `tolerance` times the limits.

        Above 8 bits only an exact match is negligible: in linear light, visible rain can be under one level.
        """
        height, width, channel_count = self._before.shape
        is_8_bit = self._before.dtype == np.uint8
        block_height, block_width = self._block_shape
        # Sums over quarter blocks, so that the blocks overlap by half.
        tops = range(0, height, block_height // 2)
        lefts = np.arange(0, width, block_width // 2) * channel_count
        sums = np.zeros((len(tops) + 1, len(lefts) + 1))
        for index, top in enumerate(tops):
            before, after = (image[top : top + tops.step].copy() for image in (self._before, self._after))
            difference = np.nan_to_num(np.maximum(before, after) - np.minimum(before, after), copy=False)
            columns = difference.sum(axis=0, dtype=np.uint16 if is_8_bit else np.float64)
            sums[index, :-1] = np.add.reduceat(columns.ravel(), lefts, dtype=np.float64)
        sums *= 255 / get_max_value(self._before) / (3 if channel_count >= 3 else 1)  # alpha never changes
        mean_change = float(sums.sum() / (height * width))
        block_sums = sums[1:, 1:] + sums[1:, :-1] + sums[:-1, 1:] + sums[:-1, :-1]
        block_change = block_sums.max() / (block_height * block_width)
        ratio = max(mean_change / MAX_MEAN_CHANGE, block_change / MAX_BLOCK_CHANGE)
        return mean_change, bool(ratio <= (tolerance if is_8_bit else 0))
