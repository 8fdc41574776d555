"""The data loader. With `data.workers`, batches are rendered ahead in other processes."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain, count, repeat
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from derain.errors import UsageError
from derain.training.data.batches import PairedBatches, RenderedBatches
from derain.training.data.mixed import MixedBatches
from derain.training.data.replay_buffer import ReplayBuffer, sample_from_buffer
from derain.training.distributed import DistributedContext
from derain.training.recipe import Recipe

# A small batch fits in a core's cache, and renders much faster per pair than a GPU-sized one.
_RENDER_BATCH_SIZE = 8

Batches = RenderedBatches | PairedBatches | MixedBatches


class _Uint8Batches(Dataset[Tensor]):
    """Rendered values are multiples of 1/255, so uint8 is lossless and a quarter of the size to transfer."""

    def __init__(self, batches: Batches) -> None:
        self._batches = batches

    def __getitem__(self, request: tuple[int, int]) -> Tensor:
        return (torch.stack(self._batches.get_batch(*request)) * 255).round().byte()


def open_batches(
    recipe: Recipe,
    context: DistributedContext,
    batch_class: Callable[..., Batches] | None = None,
    **keywords: Any,
) -> Batches:
    """Construct `batch_class` with `keywords`. The default is the plain class for `data.source`."""
    if recipe.data.source != "drawn" and not recipe.data.folders:
        raise UsageError(f"data.folders is empty; pass --data with a directory of {recipe.data.source}")
    if recipe.data.pool:
        batch_size = min(recipe.training.batch, _RENDER_BATCH_SIZE * context.processes)
        recipe = replace(recipe, training=replace(recipe.training, batch=batch_size))
    batch_class = batch_class or (PairedBatches if recipe.data.source == "pairs" else RenderedBatches)
    return batch_class(recipe, context, **keywords)


def load_batches(
    batches: Batches, requests: Iterator[tuple[int, int]], recipe: Recipe, context: DistributedContext
) -> Generator[tuple[Tensor, Tensor], None, None]:
    """Yield inputs and targets on the device, N x 3 x crop x crop in [0, 1], per (step, crop) request."""
    if not recipe.data.workers:
        yield from (batches.get_batch(*request) for request in requests)
        return
    with closing(_prefetch(batches, requests, recipe, context)) as prefetched:
        for pairs in prefetched:
            rainy, clean = pairs.to(context.device, non_blocking=True) / 255
            yield rainy, clean


def _prefetch(
    batches: Batches, requests: Iterator[tuple[int, int]], recipe: Recipe, context: DistributedContext
) -> Generator[Tensor, None, None]:
    data, device = recipe.data, context.device
    make_loader = partial(DataLoader, _Uint8Batches(batches), batch_size=None, num_workers=data.workers)
    if not data.pool:
        yield from make_loader(sampler=requests, pin_memory=device.type == "cuda")
        return
    (first_step, first_crop), max_crop = next(requests), max(recipe.training.crops)
    buffer = ReplayBuffer(data.pool, max_crop, device, recipe.seed + first_step)
    # The step offset gives a resumed run new samples.
    rendered = iter(make_loader(sampler=zip(count(first_step * 2**20), repeat(max_crop))))
    crops, batch_size = chain([first_crop], (crop for _, crop in requests)), recipe.training.batch
    yield from sample_from_buffer(rendered, buffer, crops, batch_size // context.processes, data.flip)
