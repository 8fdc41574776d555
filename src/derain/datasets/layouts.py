"""The registry of data set layouts, and the lookup of a data set's pairs."""

import os
from collections.abc import Sequence
from pathlib import Path

from derain.datasets.images import Half, Pair, list_image_names, list_images
from derain.datasets.patterns import Layout, make_layout
from derain.datasets.side_by_side import find_side_by_side_pairs
from derain.errors import DerainError
from derain.utils.paths import resolve_path

# The first layout that finds any pairs is used.
LAYOUTS: dict[str, Layout] = {
    "input/NAME + target/NAME": make_layout(r"input/(.+)", r"target/(.+)"),
    "Rain200H/L": make_layout(r"rain/(?:X2/)?(norain-\d+)x2", r"norain/(norain-\d+)"),
    "rain/NAME + norain/NAME": make_layout(r"rain/(.+)", r"norain/(.+)"),
    "Rain100H/L": make_layout(r"rainy/rain-(\d+)", r"norain-(\d+)"),
    "RainTrainH/L": make_layout(r"rain-(\d+)", r"norain-(\d+)"),
    "Rain1400": make_layout(r"rainy_image/(\d+)_\d+", r"ground_truth/(\d+)"),
    "SPA-Data test": make_layout(r"rain/(\d+)", r"gt/(\d+)gt"),
    "SPA-Data train": make_layout(
        r"real_world/\d+/[^/]+/(\d+)-\d+(_\d+_\d+)", r"real_world_gt/\d+/(\d+)(_\d+_\d+)"
    ),
    "Raindrop": make_layout(r"data/(\d+)_rain", r"gt/(\d+)_clean"),
    "GT-RAIN": make_layout(r"(.*)R-\d+", r"(.*)C-000"),
    "NTURain": make_layout(r"(.+)_Rain/(\d+)", r"(.+)_GT/(\d+)"),
    "lq/NAME + gt/NAME": make_layout(r"lq/(.+)", r"(?:gt|hq)/(.+)"),
    "input/NAME + gt/NAME": make_layout(r"input/(.+)", r"(?:gt|ground_?truth)/(.+)"),
    "rainy/NAME + gt/NAME": make_layout(r"rainy/(.+)", r"(?:gt|clean)/(.+)"),
    "rain/NAME + gt/NAME": make_layout(r"rain/(.+)", r"(?:gt|clean)/(.+)"),
    "side by side": find_side_by_side_pairs,
}
_CLIP_LAYOUTS = ("NTURain",)
# The prefixes for a directory of unpaired files, with the rainy half that each implies.
_PREFIXES: dict[str, Half | None] = {"dry:": None, "rainy-left:": "left", "rainy-right:": "right"}


class UnknownLayoutError(DerainError):
    """No entry of `LAYOUTS` matches the directory."""


def split_source(source: str) -> tuple[str, Path]:
    """Return the prefix of a data set argument ("" if it has none) and its path."""
    prefix = next((prefix for prefix in _PREFIXES if source.startswith(prefix)), "")
    return prefix, Path(os.path.expanduser(source.removeprefix(prefix)))  # noqa: PTH111  # ~x may be no user


def get_dataset_names(sources: Sequence[str]) -> dict[str, str]:
    """Map each source to its directory's name or, if any two names collide, each source to itself."""
    names = {source: resolve_path(split_source(source)[1]).name for source in sources}
    return names if len(set(names.values())) == len(names) else {source: source for source in names}


def has_clip_layout(source: str) -> bool:
    """Return whether a data set's layout is one whose pairs are consecutive frames."""
    prefix, directory = split_source(source)
    names = [] if prefix else list_image_names(directory)
    return any(LAYOUTS[name](directory, names) for name in _CLIP_LAYOUTS)


def find_pairs(source: str) -> list[Pair]:
    """List the pairs of a data set.

    Args:
        source: A directory, optionally prefixed with `dry:`, `rainy-left:` or `rainy-right:`.

    Raises:
        DerainError: If the layout is unknown, or an image has no counterpart.
    """
    prefix, directory = split_source(source)
    if prefix:
        return [Pair(str(path), str(path), _PREFIXES[prefix]) for path in list_images(directory)]
    names = list_image_names(directory)
    for layout in LAYOUTS.values():
        if pairs := layout(directory, names):
            return pairs
    raise UnknownLayoutError(
        f"{directory}: no known layout ({'; '.join(LAYOUTS)}). "
        "For side-by-side or rain-free images, prefix the directory with rainy-left:, rainy-right: or dry:"
    )
