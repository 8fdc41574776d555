"""Choose the tile size, and how many tiles run at once."""

import math
from dataclasses import dataclass

from derain.backends.base import Backend, Pixels

# By image size in bytes. A smaller image leaves memory for larger tiles, whose halos cost less.
_TILE_SCALES = ((64 * 2**20, 1.5), (256 * 2**20, 1), (math.inf, 0.7))
# Activations in int8 take a quarter of the memory. A lightweight model's memory is mostly its float output.
_INT8_TILE_SCALE = 1.8
# Below this long side per concurrent tile, the halos cost more than the concurrency saves.
_MIN_PARALLEL_SIZE, _MIN_INT8_PARALLEL_SIZE = 500, 1500
_THREADS_PER_TILE = 4


@dataclass(eq=False)
class TilePolicy:
    """Shared by a `Derainer` and its copies, so that each allocation failure occurs only once."""

    requested_size: int | None = None
    max_size: float = math.inf  # lowered when memory runs out

    def get_tile_size(self, image: Pixels, backend: Backend, concurrency: int = 1) -> int:
        """Return the largest tile side for `image`, in pixels, without the halo."""
        size, spec = self.requested_size, backend.spec
        if not size:
            size = int(spec.tile * next(scale for limit, scale in _TILE_SCALES if image.nbytes < limit))
            if backend.is_int8 and not spec.runs_tiles_in_parallel:
                size = int(size * _INT8_TILE_SCALE)
            size = math.isqrt(size**2 // concurrency)
            if math.prod(image.shape[:2]) <= (size + 2 * (spec.halo or 0)) ** 2:
                size = max(image.shape[:2])
        return int(min(size, self.max_size))

    def get_concurrency(self, image: Pixels, backend: Backend) -> int:
        """Return the number of tiles of `image` to process at once."""
        is_lightweight = backend.spec.runs_tiles_in_parallel
        if backend.concurrency > 1 or backend.threads == 1 or not (is_lightweight or backend.is_int8):
            return 1
        min_size = _MIN_PARALLEL_SIZE if is_lightweight else _MIN_INT8_PARALLEL_SIZE
        return max(1, min(max(image.shape[:2]) // min_size, max(2, backend.threads // _THREADS_PER_TILE)))
