"""The layout in which each file holds a rainy image and its target side by side."""

from pathlib import Path
from statistics import median

import numpy as np

from derain.datasets.images import Pair, RgbImage, read_rgb
from derain.datasets.leakage import compute_thumbnail

_MIN_SAMPLES, _TARGET_SAMPLES = 6, 24


def find_side_by_side_pairs(directory: Path, names: list[str]) -> list[Pair]:
    """Match if both halves show one scene, and the same half is brighter and streakier in every sample."""
    paths = [directory / name for name in names if "/" not in name]
    if len(paths) < _MIN_SAMPLES:
        return []
    correlations, signs = [], set()
    for path in paths[:: max(1, len(paths) // _TARGET_SAMPLES)]:
        image = read_rgb(path)
        if image.shape[1] % 2 or min(image.shape[:2]) < 4:
            return []
        left, right = np.hsplit(image, 2)
        correlations.append(float(compute_thumbnail(left) @ compute_thumbnail(right)))
        signs |= set(np.sign([left.mean() - right.mean(), _get_anisotropy(left) - _get_anisotropy(right)]))
        if signs not in ({1}, {-1}):
            return []
    files = [str(directory / name) for name in names if median(correlations) >= 0.7]
    return [Pair(file, file, "left" if signs == {1} else "right") for file in files]


def _get_anisotropy(image: RgbImage) -> float:
    """Return the ratio of horizontal to vertical gradients, which falling rain increases."""
    dy, dx = (np.abs(np.diff(image.mean(2), axis=axis)).mean() for axis in (0, 1))
    return float(dx / (dy + 1e-3))
