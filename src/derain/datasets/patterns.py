"""Layouts whose pairs are matched by regular expressions over file names."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from derain.datasets.images import Pair
from derain.errors import DerainError

# Takes a directory and its images' relative paths. Returns the pairs, or [] if the layout does not apply.
Layout = Callable[[Path, list[str]], list[Pair]]


def make_layout(rainy_pattern: str, clean_pattern: str) -> Layout:
    """Return a layout that pairs the images whose capture groups are equal.

    Each pattern must match a whole relative path without its extension. Case is ignored.
    """
    return partial(_find_matching_pairs, rainy_pattern, clean_pattern)


def _match_names(pattern: str, names: list[str]) -> list[tuple[tuple[str, ...], str]]:
    regex = re.compile(pattern + r"\.\w+", re.IGNORECASE | re.DOTALL)
    return [(match.groups(), name) for name in names if (match := regex.fullmatch(name))]


def _find_matching_pairs(rainy_pattern: str, clean_pattern: str, root: Path, names: list[str]) -> list[Pair]:
    if not (rainy := _match_names(rainy_pattern, names)) or not (clean := _match_names(clean_pattern, names)):
        return []
    targets: dict[tuple[str, ...], str] = {}
    for key, name in clean:
        if targets.setdefault(key, name) != name:
            raise DerainError(f"{root / name}: ambiguous target, since {targets[key]} has the same name")
    for matches, others, missing in ((rainy, targets, "clean"), (clean, dict(rainy), "rainy")):
        for key, name in matches:
            if key not in others:
                raise DerainError(f"{root / name}: has no {missing} image of the same name")
    return [Pair(f"{root}/{name}", f"{root}/{targets[key]}") for key, name in rainy]
