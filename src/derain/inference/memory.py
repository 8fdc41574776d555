"""Retry a tile as smaller tiles when memory runs out, and report it when that does not help."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from derain.backends.base import Backend, Pixels
from derain.catalog.capabilities import MIN_TILE_SIZE
from derain.errors import DerainError
from derain.imaging.arrays import Result
from derain.inference.tile_policy import TilePolicy
from derain.inference.tiling import run_tiled


@contextmanager
def report_out_of_memory(device: str = "cpu") -> Iterator[None]:
    """Raise a MemoryError as a DerainError."""
    try:
        yield
    except MemoryError:
        raise DerainError(f"the {'machine' if device == 'cpu' else 'GPU'} is out of memory") from None


def derain_with_retry(
    tile: Pixels, size: int, backend: Backend, policy: TilePolicy, strength: float, with_rain: bool
) -> Result:
    """Run `backend.derain` on a tile of side `size` plus its halo, halving `policy.max_size` on failure."""
    if size <= policy.max_size:
        with suppress(MemoryError):
            return backend.derain(tile, strength, with_rain)
        half_size = min(size, max(tile.shape[:2])) // 2
        if half_size < MIN_TILE_SIZE or backend.spec.halo is None:
            raise MemoryError
        policy.max_size = min(half_size, policy.max_size)
    size, ops = int(policy.max_size), backend.get_ops(tile)

    def process_tile(rows: slice, columns: slice) -> Result:
        return derain_with_retry(tile[rows, columns], size, backend, policy, strength, with_rain)

    clean, rain = ops.empty_like(tile), ops.empty_like(tile) if with_rain else None
    run_tiled(clean, rain, process_tile, size, backend.spec, ops=ops)
    return clean, rain
