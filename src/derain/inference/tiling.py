"""Split an image into overlapping tiles whose results equal the whole image's."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from itertools import product, starmap
from types import ModuleType
from typing import NamedTuple

from derain.backends import numpy_ops
from derain.backends.base import Pixels
from derain.catalog import ModelSpec
from derain.imaging.arrays import Array, Result
from derain.utils.concurrency import map_with_prefetch


class Span(NamedTuple):
    """One tile's extent along one axis."""

    output_slice: slice  # the part of the image that the tile produces
    input_slice: slice  # that part with its halo

    @property
    def crop_slice(self) -> slice:
        """`output_slice`, relative to `input_slice`."""
        offset = self.input_slice.start
        return slice(self.output_slice.start - offset, self.output_slice.stop - offset)


def compute_spans(length: int, tile: int, halo: int | None, multiple: int) -> list[Span]:
    """Return even spans of at most `tile`. Each starts at a `multiple`, or the pooling grid would shift."""
    if halo is None or length <= tile:
        return [Span(slice(0, length), slice(0, length))]
    count = math.ceil(length / max(multiple, tile // multiple * multiple))
    step, margin = (math.ceil(size / multiple) * multiple for size in (length / count, halo))
    bounds = [(start, min(length, start + step)) for start in range(0, length, step)]
    return [Span(slice(a, b), slice(max(0, a - margin), min(length, b + margin))) for a, b in bounds]


def compute_tile_grid(
    shape: tuple[int, ...], tile: int, spec: ModelSpec, concurrency: int
) -> list[list[Span]]:
    """Return the row and column spans. The long axis is split until `concurrency` divides the tile count."""
    halo, multiple, axis = spec.halo, spec.size_multiple, int(shape[1] >= shape[0])
    grid = [
        # A fixed input size must hold the tile and its halos.
        compute_spans(length, fixed if length <= fixed else fixed - 2 * (halo or 0), halo, 1)
        if fixed
        else compute_spans(length, tile, halo, multiple)
        for length, fixed in zip(shape, spec.fixed_size, strict=False)
    ]
    if math.prod(map(len, grid)) % concurrency:
        count = math.ceil(len(grid[axis]) / concurrency) * concurrency
        tile = math.ceil(shape[axis] / count / multiple) * multiple
        grid[axis] = compute_spans(shape[axis], tile, halo, multiple)
    return grid


def run_tiled(
    image: Pixels,
    rain: Array | None,
    process_tile: Callable[[slice, slice], Result],
    tile: int,
    spec: ModelSpec,
    concurrency: int = 1,
    ops: ModuleType = numpy_ops,
) -> None:
    """Fill `image` and `rain` tile by tile.

    Args:
        image: H x W x ..., the destination. `process_tile` may read it: rows are overwritten only when no
            later tile needs them.
        rain: A second destination like `image`, or None.
        process_tile: Maps the row and column slices of a tile with its halo to results of that size.
        tile: The largest tile side without the halo.
        concurrency: The number of threads that call `process_tile`.
    """
    rows, columns = compute_tile_grid(image.shape, tile, spec, concurrency)
    if len(rows) == len(columns) == 1 and rain is None:  # saves the copy through a band
        image[...] = process_tile(rows[0].input_slice, columns[0].input_slice)[0]
        return
    tiles = product((row.input_slice for row in rows), (column.input_slice for column in columns))
    results: Iterator[Result] = starmap(process_tile, tiles)
    if concurrency > 1:
        results = map_with_prefetch(lambda slices: process_tile(*slices), tiles, concurrency)
    pending_bands: deque[tuple[slice, Pixels]] = deque()
    for row in rows:
        while pending_bands and pending_bands[0][0].stop <= row.input_slice.start:
            row_slice, band = pending_bands.popleft()
            image[row_slice] = band
        band = ops.empty_like(image[row.output_slice])
        for column in columns:
            clean, layer = next(results)
            band[:, column.output_slice] = clean[row.crop_slice, column.crop_slice]
            if rain is not None and layer is not None:
                rain[row.output_slice, column.output_slice] = layer[row.crop_slice, column.crop_slice]
        pending_bands.append((row.output_slice, band))
    for row_slice, band in pending_bands:
        image[row_slice] = band
