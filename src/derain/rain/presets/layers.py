"""Sample streak layers and wind angles, for the rain presets."""

from functools import cache
from random import Random

from derain.rain.parameters import Layer, Streaks
from derain.rain.presets.streaks import STREAK_PRESETS
from derain.rain.sampling import log_uniform, sample_offset

# A finite set of textures, so that rendered ones can be cached.
_TEXTURES_PER_PRESET = 140


@cache
def _get_streaks(preset: str, index: int) -> Streaks:
    sample_streaks, seed_key = STREAK_PRESETS[preset]
    return sample_streaks(Random(f"{seed_key} {index}"))


def sample_layer(
    rng: Random, key: str, angle: float, gain: float, scale: float = 1, gusts: float = 0, veil: float = 0
) -> Layer:
    """Sample a layer of the streak preset `key`. `gusts`, in [0, 1], scales its bend and patchiness."""
    return Layer(
        streaks=_get_streaks(key, rng.randrange(_TEXTURES_PER_PRESET)),
        angle=angle,
        brightness=gain,
        scale=scale * log_uniform(rng, 0.85, 1.2),
        stretch=log_uniform(rng, 0.8, 1.25),
        bend=gusts * rng.uniform(0, 2),
        patchiness=gusts * rng.uniform(0, 0.9),
        veil=veil,
        offset=sample_offset(rng),
    )


def sample_wind(rng: Random) -> float:
    """Sample a streak angle, in degrees from vertical."""
    return rng.uniform(-45, 45) if rng.random() < 0.15 else rng.gauss(0, 12)


def sample_gusty_wind(rng: Random) -> float:
    """Like `sample_wind`, with occasional angles of up to 75 degrees."""
    return rng.uniform(-75, 75) if rng.random() < 0.12 else sample_wind(rng)


def sample_depth_layers(rng: Random, presets: list[str], scale: float, max_brightness: float) -> list[Layer]:
    """Sample one to three layers from far to near, each 1.3 times as large as the previous one."""
    wind, layers = sample_gusty_wind(rng), []
    for depth in range(rng.randint(1, 3)):
        preset, angle = rng.choice(presets), rng.gauss(wind, 3)
        brightness = max_brightness * log_uniform(rng, 0.25, 1)
        layers.append(sample_layer(rng, preset, angle, brightness, scale * 1.3**depth, gusts=1))
    return layers
