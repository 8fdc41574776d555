"""Random distributions shared by the rain presets and the augmentations."""

import math
from random import Random

from derain.rain.parameters import TEXTURE_SIZE


def log_uniform(rng: Random, low: float, high: float) -> float:
    """Sample from [low, high] with a uniformly distributed logarithm."""
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def sample_offset(rng: Random) -> tuple[float, float]:
    """Sample an (x, y) offset into a tileable texture, in pixels."""
    return rng.uniform(0, TEXTURE_SIZE), rng.uniform(0, TEXTURE_SIZE)
