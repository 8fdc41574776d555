"""Prepare a user's pairs for a run that starts from trained weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from derain.datasets import Pair
from derain.datasets.images import RgbImage
from derain.networks import Network
from derain.training.validation import create_image_function

MIN_PAIRS = 5
_HELD_OUT_FRACTION = 1 / 6
# Every validation derains its pairs at full size.
_MAX_HELD_OUT = 16
_MAX_VALIDATION_PIXELS = 6_000_000


def split_pairs(pairs: list[Pair]) -> tuple[list[Pair], list[Pair]]:
    """Return the pairs to train on, and those to validate on: none if fewer than `MIN_PAIRS` have rain.

    Pairs that share a target file stay on one side, unless there are too few targets, as from a fixed
    camera. The split does not depend on the seed, so a chain of runs holds out the same pairs.
    """
    candidates = [pair for pair in pairs if not pair.is_rain_free]
    for get_group in (attrgetter("clean"), attrgetter("rainy")):
        groups = list(dict.fromkeys(map(get_group, candidates)))
        if len(groups) >= MIN_PAIRS:
            selected = set(_select_evenly(groups, round(len(groups) * _HELD_OUT_FRACTION)))
            held_out = [pair for pair in candidates if get_group(pair) in selected]
            training = [pair for pair in pairs if get_group(pair) not in selected]
            return training, _select_evenly(held_out, len(held_out))
    return pairs, []


def limit_pixels(pairs: list[Pair]) -> list[Pair]:
    """Return the first pairs, at least one, whose total size keeps a validation short."""
    pixel_count = 0
    for index, pair in enumerate(pairs):
        pixel_count += pair.read_clean()[..., 0].size
        if index and pixel_count > _MAX_VALIDATION_PIXELS:
            return pairs[:index]
    return pairs


def _select_evenly(items: list[Any], count: int) -> list[Any]:
    count = min(count, _MAX_HELD_OUT)
    return [items[(2 * index + 1) * len(items) // (2 * count)] for index in range(count)]


@dataclass(frozen=True)
class _CorrectedPair:
    """A pair whose input has passed through the raindrop stage."""

    rainy: str
    pair: Pair
    remove_drops: Callable[[RgbImage], RgbImage]

    def read(self) -> tuple[RgbImage, RgbImage]:
        rainy, clean = self.pair.read()
        return self.remove_drops(rainy), clean


def apply_raindrop_stage(pairs: Sequence[Pair], raindrop_network: Network | None) -> Sequence[Any]:
    """Give the streak network the inputs that it gets in the exported model.

    On raw inputs it would learn the raindrop stage's correction too, which would then be applied twice.
    """
    if raindrop_network is None:
        return pairs
    remove_drops = create_image_function(raindrop_network)
    return [_CorrectedPair(pair.rainy, pair, remove_drops) for pair in pairs]
