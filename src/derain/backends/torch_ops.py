"""`numpy_ops` for a batch of images in a float tensor. No operation reads a value back from the device.

An image batch is an H x W x N x 3 view, so that it is sliced into tiles as an array is. `chw` is
N x 3 x H x W. Both are in [0, 1].
"""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor, amax, amin, asarray, empty_like, minimum  # noqa: F401

from derain.tensor_ops import color

copy = Tensor.clone


def may_be_nonzero(_: Tensor) -> bool:
    """Return True: a branch on the values would synchronize the device and break CUDA graph capture."""
    return True


def to_chw(image: Tensor) -> Tensor:
    """View an H x W x N x C image batch as N x C x H x W floats in [0, 1]."""
    return image.permute(2, 3, 0, 1)


to_image = to_chw  # the permutation is its own inverse


def to_coarse_image(chw: Tensor, _source: Tensor) -> Tensor:
    """Round to 8 bits, as the CPU does for uint8 images."""
    return to_image((chw * 255).round() / 255)


def compute_luma(chw: Tensor) -> Tensor:
    """Return the BT.601 luma of N x 3 x H x W images."""
    return color.compute_luma(chw)[:, 0]


def downsample_area(image: Tensor, factor: int) -> Tensor:
    """Return the mean of each `factor` x `factor` block."""
    return average_cells(to_chw(image), factor)


def average_cells(values: Tensor, cell_size: int) -> Tensor:
    """Return the mean of each cell of a map."""
    return F.avg_pool2d(values, cell_size, ceil_mode=True)


def smooth_cells(cells: Tensor) -> Tensor:
    """Return the mean of each cell's 3 x 3 neighborhood."""
    return F.avg_pool2d(F.pad(cells, (1, 1, 1, 1), mode="replicate"), 3, stride=1)


def upsample_cells(cells: Tensor, cell_size: int) -> Tensor:
    """Enlarge a map of cells bilinearly to pixels."""
    return F.interpolate(cells[:, None], scale_factor=cell_size, mode="bilinear")


def apply_correction(image: Tensor, correction: Tensor, factor: int) -> None:
    """Upsample a low-resolution correction, and apply it in place."""
    maps = F.interpolate(correction, scale_factor=factor, mode="bilinear")
    maps = to_image(maps)[: len(image), : image.shape[1]]
    gain = maps[..., :1] * (image - 0.5) if maps.shape[3] == 4 else 0
    image.copy_(clamp(image + gain + maps[..., -3:]))


def blend_in_place(clean: Tensor, rainy: Tensor, strength: float, _rain: None, mask: Tensor | None) -> None:
    """Scale the change from the rainy images by the strength and the mask, in place."""
    clean.copy_(rainy + (clean - rainy) * (strength if mask is None else strength * mask))


def map_pixels(image: Tensor, transform: Callable[[Tensor], Tensor]) -> None:
    """Apply a function of channels-first floats to the images in place."""
    image.copy_(to_image(transform(to_chw(image))))


def clamp(values: Tensor) -> Tensor:
    """Clamp to [0, 1]. An overflow becomes NaN, so that the final check detects it."""
    return values.clamp(0, 1) + 0 * values
