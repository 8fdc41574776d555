"""Resample by integer factors, in row blocks, so that a large image is never held as floats."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from derain.imaging.arrays import Array, ChwArray, compute_luma, get_max_value, split_rows, store_clipped
from derain.utils.concurrency import process_blocks


def downsample_area(image: Array, factor: int) -> ChwArray:
    """Return the mean of each `factor` x `factor` block of an H x W x 1 or 3 image as 3 x h x w in [0, 1]."""
    height, width, channels = image.shape
    sum_dtype = np.uint16 if image.itemsize == 1 and factor <= 16 else np.float32
    heights, widths = (np.diff(range(0, n, factor), append=n).astype(np.float32) for n in (height, width))
    downsampled = np.empty((3, len(heights), len(widths)), np.float32)

    def process_block(rows: slice) -> None:
        band = image[rows.start * factor : rows.stop * factor]
        row_sums = np.zeros((len(heights[rows]), len(widths) * factor, channels), sum_dtype)
        for offset in range(factor):
            part = band[offset::factor]
            row_sums[: len(part), :width] += part
        # Only each block's first column is used, but contiguous sums are faster than strided ones.
        sums = row_sums.copy()
        for offset in range(1, factor):
            sums[:, :-offset] += row_sums[:, offset:]
        downsampled[:, rows] = sums[:, ::factor].transpose(2, 0, 1)

    process_blocks(process_block, split_rows(len(heights), width))
    downsampled /= heights[:, None] * widths * get_max_value(image)
    return downsampled


def apply_correction(image: Array, correction: ChwArray, factor: int) -> None:
    """Upsample a correction bilinearly and apply it in place, which preserves the image's fine detail.

    Args:
        image: H x W x 1 or 3.
        correction: An RGB shift, 3 x h x w, on a scale of 0 to 1; or 4 x h x w, with a contrast gain
            around mid-gray before the shift.
        factor: The ratio of the image's size to the correction's.
    """
    (_, width, channels), max_value = image.shape, get_max_value(image)
    gain, shift = correction[:-3], correction[-3:] if channels == 3 else compute_luma(correction[-3:])[None]
    # The weights of the two neighboring low-resolution pixels repeat every `factor` pixels.
    offset = (factor + 1) // 2
    fractions = (np.arange(factor, dtype=np.float32) + 0.5 - offset) / factor + 0.5
    weights = np.stack([1 - fractions, fractions], axis=1)
    shift_weights = np.kron(weights.T, np.eye(channels, dtype=np.float32) * max_value)
    gain_weights = np.kron(weights.T, np.ones((1, channels), np.float32))

    def upsample(maps: ChwArray, x_weights: Array, rows: Array, output_rows: slice) -> Array:
        source = maps.take(rows, 1, mode="clip")
        neighbors = [source[..., :1], source], [source, source[..., -1:]]
        pairs = np.concatenate([np.concatenate(parts, axis=2) for parts in neighbors]).transpose(1, 2, 0)
        wide = (pairs @ x_weights).reshape(len(pairs), -1)[:, channels * offset : channels * (offset + width)]
        tall = weights @ sliding_window_view(wide, 2, axis=0).transpose(0, 2, 1)
        return tall.reshape(-1, width, channels)[output_rows]

    def process_block(block: slice) -> None:
        rows, top = np.arange(block.start - 1, block.stop), block.start * factor - offset
        band = image[max(0, top) : block.stop * factor - offset]
        output_rows = slice(max(0, -top), max(0, -top) + len(band))
        values = upsample(shift, shift_weights, rows, output_rows)
        if len(gain):
            values += upsample(gain, gain_weights, rows, output_rows) * (band - np.float32(max_value / 2))
        values += band
        store_clipped(values, band)

    process_blocks(process_block, split_rows(shift.shape[1] + 1, width))
