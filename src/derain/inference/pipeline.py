"""The inference stages, in order, for every back end and for validation."""

from dataclasses import dataclass, field

from derain.backends.base import Backend, Pixels
from derain.catalog import get_downsample_factor
from derain.imaging.arrays import Array, Result
from derain.inference.blend import blend_result
from derain.inference.memory import derain_with_retry
from derain.inference.multiscale import get_scale_factor, run_multiscale
from derain.inference.tile_policy import TilePolicy
from derain.inference.tiling import run_tiled


@dataclass(frozen=True)
class PipelineOptions:
    """The settings of a `Derainer` that the stages read. `strength` and `dehaze` are in [0, 1]."""

    strength: float = 1.0
    dehaze: float = 0.0
    tile_policy: TilePolicy = field(default_factory=TilePolicy)


def run_pipeline(
    image: Pixels,
    backend: Backend,
    options: PipelineOptions | None = None,
    rain: Array | None = None,
    mask: Pixels | None = None,
) -> None:
    """Derain `image` in place: raindrops, then scales, with tiles at each scale, then the blend.

    Args:
        image: An H x W x 1 or 3 array of uint8, uint16, or float in [0, 1]; or, for the PyTorch back end,
            an image batch of `backends.torch_ops`.
        rain: An array like `image` that receives the rain layer.
        mask: Weights of the change; see `blend_result`.
    """
    options, ops = options or PipelineOptions(), backend.get_ops(image)
    policy, strength = options.tile_policy, options.strength
    if strength == 0 and rain is None:
        return None

    raindrops = estimate_raindrop_correction(image, backend)
    is_multiscale = get_scale_factor(backend.spec, *image.shape[:2]) > 0
    if not (raindrops or is_multiscale or options.dehaze or mask is not None):
        # With one pass, each tile is blended as it leaves the network, which saves a copy of the image.
        return derain_tiles(image, backend, policy, image, strength, rain)
    rainy = ops.copy(image) if strength != 1 or mask is not None or rain is not None else None
    if raindrops:
        ops.apply_correction(image, *raindrops)
    run_multiscale(image, backend.spec, ops, lambda scaled: derain_tiles(scaled, backend, policy, image))
    blend_result(image, rainy, strength, options.dehaze, mask, rain, ops)


def estimate_raindrop_correction(image: Pixels, backend: Backend) -> tuple[Pixels, int] | None:
    """Return the raindrop stage's low-resolution correction and its scale factor, or None if it is zero."""
    factor, ops = get_downsample_factor(*image.shape[:2]), backend.get_ops(image)
    if not (backend.has_raindrop_stage and factor):
        return None
    correction = backend.estimate_raindrops(ops.downsample_area(image, factor))
    return (correction, factor) if ops.may_be_nonzero(correction) else None


def remove_raindrops(image: Pixels, backend: Backend) -> None:
    """Run the raindrop stage alone, in place, as the validation of a raindrop network does."""
    if raindrops := estimate_raindrop_correction(image, backend):
        backend.get_ops(image).apply_correction(image, *raindrops)


def derain_tiles(
    image: Pixels,
    backend: Backend,
    policy: TilePolicy,
    full_image: Pixels,
    strength: float = 1,
    rain: Array | None = None,
) -> None:
    """Run the streak network over `image` in place.

    `full_image` decides the tile size and concurrency, so that a downsampled copy needs no other
    sessions or memory.
    """
    concurrency = policy.get_concurrency(full_image, backend)
    size = policy.get_tile_size(full_image, backend, concurrency)
    worker = backend.shared_by(concurrency) if concurrency > 1 else backend

    def process_tile(rows: slice, columns: slice) -> Result:
        return derain_with_retry(image[rows, columns], size, worker, policy, strength, rain is not None)

    run_tiled(image, rain, process_tile, size, backend.spec, concurrency, backend.get_ops(image))
