"""Rain presets for streaks close to the lens."""

from dataclasses import replace
from random import Random

from derain.rain.parameters import Camera, NearStreaks, Storm
from derain.rain.presets import falling
from derain.rain.presets.cameras import sample_outdoor_image, sample_video, sample_web_image
from derain.rain.presets.layers import sample_layer, sample_wind
from derain.rain.sampling import log_uniform

_FAR_STREAKS: tuple[str, ...] = (
    "crisp",
    "crisp",
    "crisp",
    "crisp",
    "crisp",
    "uniform",
    "uniform",
    "blunt",
    "soft",
    "specular",
    "long",
)
_NEAR_STREAKS = ("crisp", "crisp", "crisp", "isolated_drips", "sparse", "soft")
_LIGHT_COLORS = (*[(1, 1, 1)] * 12, (1, 0.85, 0.55), (1, 0.9, 0.75), (0.75, 0.88, 1))
_LAMP_COLORS = ((1, 0.75, 0.35), (1, 1, 0.5), (1, 0.88, 0.65), (1, 0.85, 0.7), (0.6, 0.8, 1), (1, 1, 1))


def sample_near(rng: Random) -> Storm:
    """Translucent streaks at several depths, much wider near the lens, in daylight or lamplight."""
    wind = rng.gauss(0, rng.choice([0.7, 4, 9])) if rng.random() < 0.8 else rng.uniform(-60, 60)
    spread, strength, stretch = 4 * rng.random() ** 4, log_uniform(rng, 0.2, 0.7), log_uniform(rng, 0.6, 1.8)
    depths = [(_FAR_STREAKS, 1.0, log_uniform(rng, 0.7, 1.5)) for _ in range(rng.choice([1, 1, 2]))]
    depths += [(_NEAR_STREAKS, 1.25, log_uniform(rng, 1.3, 4.5))] * (rng.random() < 0.7)
    layers = []
    for presets, gain, scale in depths:
        angle, brightness = rng.gauss(wind, spread), gain * strength * rng.uniform(0.35, 1)
        layer = sample_layer(rng, rng.choice(presets), angle, brightness, scale, rng.choice([0, 0, 0.7]))
        layers.append(replace(layer, stretch=layer.stretch * stretch))
    gray, (red, green, blue) = rng.uniform(0.6, 1), rng.choice(_LIGHT_COLORS)
    return Storm(
        tuple(layers),
        colour=(gray * red, gray * green, gray * blue),
        opacity=rng.choice([1, 1, 1, rng.random()]),
        camera=Camera(jpeg_quality=rng.randint(75, 97)) if rng.random() < 0.6 else None,
    )


def sample_wide(rng: Random) -> Storm:
    """Sparse, wide, curved or dripping streaks, alone or in front of another preset."""
    if rng.random() < 0.45:
        camera_presets = [sample_video, sample_video, sample_web_image, sample_outdoor_image]
        storm, angle = rng.choice(camera_presets)(rng, []), rng.choice([rng.gauss(0, 4), sample_wind(rng)])
    else:
        presets = [falling.sample_drips, falling.sample_shower, falling.sample_fine, falling.sample_drizzle]
        storm = rng.choice([*presets, falling.sample_pelting, falling.sample_curtain])(rng)
        strength = log_uniform(rng, 0.3, 1)
        layers = tuple(replace(layer, brightness=layer.brightness * strength) for layer in storm.layers)
        storm, angle = replace(storm, layers=layers), layers[0].angle
    return replace(storm, near_streaks=_sample_near_streaks(rng, angle, log_uniform(rng, 1.5, 9)))


def sample_night(rng: Random) -> Storm:
    """Slanted streaks in the color of a lamp, brightest near the light."""
    angle = rng.uniform(-55, 55)
    layers = [
        sample_layer(rng, rng.choice(["crisp", "soft", "long"]), angle, log_uniform(rng, 0.06, 0.4), gusts=1)
        for _ in range(rng.choice([0, 1, 1]))
    ]
    storm = rng.choice([sample_video, sample_web_image])(rng, layers)
    saturation = rng.uniform(0.4, 1.3)
    red, green, blue = (channel**saturation for channel in rng.choice(_LAMP_COLORS))
    streaks = _sample_near_streaks(rng, angle, log_uniform(rng, 1, 3.5))
    # A single bright, slanted bar at night is more often a lamp or a reflection.
    streaks = replace(streaks, coverage=max(streaks.coverage, 0.035), opacity=min(streaks.opacity, 0.45))
    return replace(
        storm,
        colour=(red, green, blue),
        opacity=rng.random(),
        lamplight=rng.choice([0, rng.uniform(0, 0.8)]),
        near_streaks=streaks,
    )


def _sample_near_streaks(rng: Random, angle: float, width: float) -> NearStreaks:
    is_dripping = abs(angle) < 12 and rng.random() < 0.3
    max_blur = rng.uniform(1.5, 4) if width < 4.5 and not is_dripping and rng.random() < 0.5 else 1
    return NearStreaks(
        length=max(4 * width, log_uniform(rng, 8, 40) if is_dripping else log_uniform(rng, 14, 140)),
        width=width,
        coverage=log_uniform(rng, 0.006, 0.05) if is_dripping else log_uniform(rng, 0.015, 0.22),
        opacity=log_uniform(rng, 0.3, 0.9) if is_dripping else log_uniform(rng, 0.07, 0.65),
        angle=angle,
        angle_spread=log_uniform(rng, 0.6, 7),
        roughness=rng.uniform(0.05, 0.45),
        curvature=rng.choice([0, 0, rng.uniform(0, 0.0015)]),
        wobble=rng.choice([0, rng.uniform(0, 0.15)]),
        defocus=rng.choice([0, rng.random(), 1]),
        max_blur=max_blur,
        rim_probability=rng.choice([0, 0, 0.6]),
        chain_length=rng.randint(2, 4) if is_dripping else 1,
        seed=rng.getrandbits(32),
    )
