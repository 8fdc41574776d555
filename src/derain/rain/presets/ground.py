"""Rain presets with wet ground."""

from dataclasses import replace
from functools import cache
from random import Random

from derain.rain.parameters import Ground, Ripples, Storm
from derain.rain.presets import falling
from derain.rain.sampling import log_uniform, sample_offset

_TEXTURE_COUNT = 200


def sample_splashes(rng: Random) -> Storm:
    """Falling rain over wet ground, whose ripples are attenuated in the target."""
    presets = [falling.sample_drips, falling.sample_shower, falling.sample_pelting, falling.sample_drizzle]
    storm = rng.choices(presets, [6, 2, 1, 1])[0](rng)
    # Below 1, because a network that learns to erase splashes also erases the ground's texture.
    return replace(storm, ground=replace(_sample_ground(rng), splash_fraction=0.65))


def sample_puddles(rng: Random) -> Storm:
    """Wet ground in light rain or none. Rain does not cause these ripples, so they stay in the target."""
    preset = rng.choice([falling.sample_rain_free, falling.sample_rain_free, falling.sample_light])
    return replace(preset(rng), ground=_sample_ground(rng))


def _sample_ground(rng: Random) -> Ground:
    gray, warmth = rng.uniform(0.2, 0.8), rng.gauss(0, 0.06)
    return Ground(
        edge=rng.uniform(-0.3, 0.6),
        edge_slope=rng.gauss(0, 0.25),
        edge_noise=rng.choice([0.05, rng.uniform(0, 1.2)]),
        color=(gray * (1 + warmth), gray * rng.gauss(1, 0.02), gray * (1 - warmth)),
        gloss=rng.uniform(0.1, 0.7),
        reflection_blur=log_uniform(rng, 3, 16),
        texture_contrast=log_uniform(rng, 0.03, 0.6),
        ripples=_get_ripples(rng.randrange(_TEXTURE_COUNT)),
        ripple_amplitude=log_uniform(rng, 0.008, 0.055),
        perspective=rng.uniform(1, 1.8),
        offset=sample_offset(rng),
        streak_attenuation=rng.uniform(0.4, 0.95),
        seed=rng.getrandbits(32),
    )


@cache
def _get_ripples(index: int) -> Ripples:
    rng = Random(f"splashes {index}")
    return Ripples(
        size=log_uniform(rng, 0.55, 1.2),
        aspect_ratio=rng.uniform(1.3, 3),
        coverage=log_uniform(rng, 0.03, 0.5),
        sign_bias=rng.uniform(-0.4, 0.6),
        swell=rng.uniform(0.1, 0.6),
        pits=rng.uniform(0, 1),
        rings=rng.choice([0, rng.uniform(0, 0.4)]),
        crowns=rng.uniform(0, 0.7),
        seed=rng.getrandbits(32),
    )
