"""The pipeline's image operations for NumPy arrays. `torch_ops` has the same names for tensors.

An image is H x W x 1 or 3, of uint8, uint16 or float. `chw` is 3 x H x W float32 in [0, 1].
"""

import numpy as np
from numpy import amax, amin, asarray, empty_like, minimum  # noqa: F401
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from derain.imaging.arrays import Array, ChwArray, blend_in_place, compute_luma, from_chw, map_pixels, to_chw  # noqa: F401
from derain.imaging.resampling import apply_correction, downsample_area  # noqa: F401

copy, may_be_nonzero = np.ndarray.copy, np.any


def to_coarse_image(chw: ChwArray, source: Array) -> Array:
    """Return an H x W x 3 image, as uint8 if `source` is, since that dtype has the fastest graph."""
    return from_chw(chw, source.dtype) if source.dtype == np.uint8 else chw.transpose(1, 2, 0)


def average_cells(values: Array, cell_size: int) -> Array:
    """Return the mean of each square cell of an h x w map."""
    return np.array(Image.fromarray(values).reduce(cell_size))


def smooth_cells(cells: Array) -> Array:
    """Apply a 3 x 3 box filter."""
    return sliding_window_view(np.pad(cells, 1, "edge"), (3, 3)).mean((2, 3))


def upsample_cells(cells: Array, cell_size: int) -> Array:
    """Upsample bilinearly, to a map that broadcasts against `chw`."""
    size = (cell_size * cells.shape[1], cell_size * len(cells))
    return np.asarray(Image.fromarray(cells).resize(size, Image.Resampling.BILINEAR))
