"""The last inference stage: dehaze, mask, strength and the rain layer."""

from types import ModuleType

from derain.backends import numpy_ops
from derain.backends.base import Pixels
from derain.imaging.arrays import Array
from derain.inference.dehaze import reduce_haze


def blend_result(
    clean: Pixels,
    rainy: Pixels | None,
    strength: float = 1,
    dehaze: float = 0,
    mask: Pixels | None = None,
    rain: Array | None = None,
    ops: ModuleType = numpy_ops,
) -> None:
    """Dehaze `clean` in place, then scale its whole difference from `rainy` by `strength` and `mask`.

    Args:
        clean: The H x W x 1 or 3 result at full strength.
        rainy: The input, like `clean`. It may be None if `strength` is 1 and there is no `mask` or `rain`.
        mask: H x W, from `imaging.masks.prepare_mask`. For an image batch, H x W x N x 1 floats.
        rain: An array like `clean` that receives the light that was removed.
    """
    if dehaze:
        reduce_haze(clean, dehaze, ops)
    if strength != 1 or mask is not None or rain is not None:
        ops.blend_in_place(clean, rainy, strength, rain, mask)
