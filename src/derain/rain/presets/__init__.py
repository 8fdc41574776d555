"""The registry of rain presets (`--kind`, `data.rain`). A preset samples a `Storm` from a `Random`."""

from collections.abc import Callable
from random import Random

from derain.errors import UsageError
from derain.rain.parameters import Storm
from derain.rain.presets import falling, glass, ground, near

# A key is part of its preset's seed, and the order decides which preset `derain synth` picks for a seed.
RAIN_PRESETS: dict[str, Callable[[Random], Storm]] = {
    "drizzle": falling.sample_drizzle,
    "light": falling.sample_light,
    "fine": falling.sample_fine,
    "shower": falling.sample_shower,
    "curtain": falling.sample_curtain,
    "drips": falling.sample_drips,
    "spray": falling.sample_spray,
    "beads": falling.sample_beads,
    "pelting": falling.sample_pelting,
    "grain": falling.sample_grain,
    "threads": falling.sample_threads,
    "streamed": falling.sample_streamed,
    "close": falling.sample_close,
    "lamplit": falling.sample_lamplit,
    "heavy": falling.sample_heavy,
    "veil": falling.sample_veil,
    "drops": glass.sample_drops,
    "near": near.sample_near,
    "wide": near.sample_wide,
    "night": near.sample_night,
    "gale": falling.sample_gale,
    "splashes": ground.sample_splashes,
    "puddles": ground.sample_puddles,
    "none": falling.sample_rain_free,
}
# Not in `derain synth`'s default mix, which decides a seed's pairs. Gale resembles scenery in an image.
OPT_IN_PRESETS = ("near", "wide", "night", "gale", "splashes", "puddles", "none")


def draw_storm(kind: str, seed: int) -> Storm:
    """Sample rain parameters.

    Args:
        kind: The name of a rain preset.
        seed: Any integer. The same `kind` and `seed` always give the same parameters.

    Raises:
        UsageError: If no preset is named `kind`.
    """
    if kind not in RAIN_PRESETS:
        raise UsageError(f"unknown kind of rain {kind!r}; expected one of {', '.join(RAIN_PRESETS)}")
    return RAIN_PRESETS[kind](Random(f"{kind} {seed}"))
