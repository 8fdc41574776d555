"""Batches of unrelated rainy and clear images, for the rain classifier."""

from dataclasses import replace

from torch import Tensor

from derain.datasets import Pair, find_pairs
from derain.errors import UsageError
from derain.training.data.batches import PairedBatches
from derain.training.distributed import DistributedContext
from derain.training.recipe import Recipe

_RAINY_PREFIX = "rainy:"


class UnpairedBatches(PairedBatches):
    """Samples both classes equally often and independently.

    Each of `data.folders` is `rainy:DIRECTORY`, `dry:DIRECTORY`, or a set of pairs, which adds its inputs to
    the rainy images and its targets to the clear ones. `pairs` holds the rainy ones.
    """

    def __init__(self, recipe: Recipe, context: DistributedContext) -> None:
        rainy: list[Pair] = []
        clear: list[Pair] = []
        for source in recipe.data.folders:
            if source.startswith(_RAINY_PREFIX):
                rainy += find_pairs(f"dry:{source.removeprefix(_RAINY_PREFIX)}")  # lists single images
            else:
                clear += (pairs := find_pairs(source))
                rainy += (pair for pair in pairs if not pair.is_rain_free)
        if not rainy or not clear:
            raise UsageError(
                f"data.folders has {len(rainy)} rainy and {len(clear)} clear images; "
                "pass --data rainy:DIRECTORY and --data dry:DIRECTORY, or a directory of pairs"
            )
        super().__init__(recipe, context, rainy)
        # With the same seed, a set of pairs would be sampled in the same order and at the same positions.
        self._clear = PairedBatches(replace(recipe, seed=recipe.seed + 1), context, clear)

    def get_batch(self, step: int, crop: int) -> tuple[Tensor, Tensor]:
        """Return this rank's rainy and clear images for `step`, each N x 3 x crop x crop in [0, 1]."""
        return super().get_batch(step, crop)[0], self._clear.get_batch(step, crop)[1]
