"""Batches that mix rendered rain with real pairs."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from derain.datasets import Pair
from derain.errors import UsageError
from derain.training.data.batches import PairedBatches, RenderedBatches
from derain.training.distributed import DistributedContext
from derain.training.recipe import Recipe


class MixedBatches:
    """`data.pair_fraction` of each batch is crops of `pairs`, and the rest is rendered."""

    def __init__(
        self,
        recipe: Recipe,
        context: DistributedContext,
        pairs: Sequence[Pair],
        rendered_class: type[RenderedBatches],
        paired_class: type[PairedBatches],
    ) -> None:
        batch, fraction = recipe.training.batch, recipe.data.pair_fraction
        pair_count = context.processes * round(fraction * batch / context.processes)
        if not 0 < pair_count < batch:
            raise UsageError(
                f"data.pair_fraction of {fraction} gives {pair_count} real pairs in a batch of {batch}; "
                "each process needs at least one real pair and one rendered sample"
            )

        def resize_batch(size: int) -> Recipe:
            return replace(recipe, training=replace(recipe.training, batch=size))

        self._rendered = rendered_class(resize_batch(batch - pair_count), context)
        self._paired = paired_class(resize_batch(pair_count), context, pairs)
        self.pairs = [*self._rendered.pairs, *pairs]

    def __len__(self) -> int:
        return len(self._rendered)

    def get_batch(self, step: int, crop: int) -> tuple[Tensor, Tensor]:
        """Return this rank's rainy images and targets for `step`, each N x 3 x crop x crop in [0, 1]."""
        rendered, paired = self._rendered.get_batch(step, crop), self._paired.get_batch(step, crop)
        rainy, clean = (torch.cat([a, b.to(a.device)]) for a, b in zip(rendered, paired, strict=True))
        return rainy, clean
