"""Multi-scale inference: a large image's streaks can be wider than any in the training data.

A downsampled copy is derained too. Its result is used only where it removed more than the full-size pass:
applied to thin streaks, it would leave their high frequencies in the image.
"""

from collections.abc import Callable
from types import ModuleType

from derain.backends.base import Pixels
from derain.catalog import ModelSpec

_TARGET_SIZE = 360  # the short side of the downsampled copy
_CELL_SIZE = 16  # the passes are compared in cells of this many downsampled pixels
_LEVEL = 1 / 255


def get_scale_factor(spec: ModelSpec, height: int, width: int) -> int:
    """Return the downsampling factor of the next scale, or 0 if this is the last scale."""
    if min(height, width) < spec.multiscale_min_size:
        return 0
    # A large ratio takes two steps, or streaks of intermediate width would fall between the scales.
    ratio = min(height, width) / _TARGET_SIZE
    return round(max(min(ratio, 3), ratio**0.5))


def run_multiscale(image: Pixels, spec: ModelSpec, ops: ModuleType, derain: Callable[[Pixels], None]) -> None:
    """Apply the in-place `derain` to `image` at every scale, and merge the results in place."""
    if not (factor := get_scale_factor(spec, *image.shape[:2])):
        return derain(image)
    downsampled = ops.downsample_area(image, factor)
    rainy_luma = ops.compute_luma(downsampled)
    coarse_image = ops.to_coarse_image(downsampled, image)
    run_multiscale(coarse_image, spec, ops, derain)
    derain(image)

    def compute_energy(clean: Pixels) -> Pixels:
        return ops.average_cells((ops.compute_luma(clean) - rainy_luma) ** 2, _CELL_SIZE)

    coarse = ops.to_chw(coarse_image)
    coarse_energy = compute_energy(coarse)
    global_weight = _compute_coverage_weight(coarse_energy, 0.08)
    if not ops.may_be_nonzero(global_weight):
        return
    fine = ops.downsample_area(image, factor)
    fine_energy = compute_energy(fine)
    if factor == 2:
        # The full-size pass partly removes streaks of twice the width. If it removed none, this is a texture.
        global_weight = global_weight * _compute_coverage_weight(fine_energy, 0.03)
    # From 0 to 1, as the coarse pass's energy exceeds the full-size pass's.
    ratio = 2 * ops.smooth_cells(coarse_energy) / (ops.smooth_cells(fine_energy) + _LEVEL**2)
    weights = ops.asarray(global_weight, dtype=ratio.dtype)[..., None, None] * (ratio - 2).clip(0, 1)
    if ops.may_be_nonzero(weights):
        coarse -= fine
        coarse *= ops.upsample_cells(weights, _CELL_SIZE)[..., : fine.shape[-2], : fine.shape[-1]]
        ops.apply_correction(image, coarse, factor)


def _compute_coverage_weight(energy: Pixels, min_fraction: float) -> Pixels:
    """Return 0 to 1 by the fraction of changed cells: rain covers an image, and a texture is local."""
    fraction = ((energy > (2 * _LEVEL) ** 2) * 1.0).mean((-2, -1))
    return (fraction / min_fraction - 1).clip(0, 1)
