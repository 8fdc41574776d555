"""Masks: white is derained, black is kept exactly, and gray scales the change."""

from typing import Any

import numpy as np
from PIL import Image, ImageOps

from derain.errors import UsageError
from derain.imaging.arrays import Array


def prepare_mask(mask: Any, shape: tuple[int, ...]) -> Array | None:
    """Validate a mask, and broadcast it to `shape`, which is H x W or N x H x W. None stays None.

    Args:
        mask: A PIL image, or an array of bool, uint8, uint16 or float in [0, 1] that is H x W or has
            `shape`, with an optional last axis of length 1.
    """
    if mask is None:
        return None
    if isinstance(mask, Image.Image):
        mask = _convert_pil_mask(mask)
    if not isinstance(mask, np.ndarray):
        raise UsageError(f"mask must be a NumPy array or a PIL image, not {type(mask).__name__}")
    shapes = (shape, shape[-2:])
    if mask.shape not in shapes and mask.shape[-1:] == (1,):
        mask = mask[..., 0]
    if mask.shape not in shapes:
        raise UsageError(f"mask must have the image's height and width, {shape[-2:]}, not {mask.shape}")
    if mask.dtype.kind == "f":
        if not (mask.min(initial=0) >= 0 and mask.max(initial=0) <= 1):
            raise UsageError(f"a float mask must be from 0 to 1, not from {mask.min():g} to {mask.max():g}")
    elif mask.dtype.kind not in "bu" or mask.itemsize > 2:
        raise UsageError(f"mask must be bool, uint8, uint16 or float, not {mask.dtype}")
    elif mask.dtype.kind == "u" and mask.max(initial=0) == 1:
        raise UsageError(f"mask has only the values 0 and 1, but white is {np.iinfo(mask.dtype).max}")
    return np.broadcast_to(mask, shape)


def _convert_pil_mask(mask: Image.Image) -> Array:
    mask = ImageOps.exif_transpose(mask)
    if mask.mode == "F" or mask.mode.startswith("I"):
        return np.asarray(mask)
    if not mask.has_transparency_data:
        return np.asarray(mask.convert("L"))
    # Strokes on a transparent layer: the background is black behind light strokes, white behind dark ones.
    gray, alpha = mask.convert("RGBA").convert("LA").split()
    histogram = gray.histogram(alpha)
    background = 255 if sum(histogram[:128]) > sum(histogram[128:]) else 0
    return np.asarray(Image.composite(gray, Image.new("L", mask.size, background), alpha))
