"""Color conversions of image batches."""

from torch import Tensor


def compute_luma(images: Tensor) -> Tensor:
    """Return the full-range BT.601 luma, ... x 1 x H x W, of ... x 3 x H x W RGB images."""
    red, green, blue = images.split(1, dim=-3)
    return 0.299 * red + 0.587 * green + 0.114 * blue
