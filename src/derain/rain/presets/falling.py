"""Rain presets for falling rain."""

import math
from dataclasses import replace
from random import Random

from derain.rain.parameters import Storm, Veil
from derain.rain.presets.cameras import sample_cctv, sample_outdoor_image, sample_video, sample_web_image
from derain.rain.presets.layers import sample_depth_layers, sample_gusty_wind, sample_layer, sample_wind
from derain.rain.sampling import log_uniform


def sample_heavy(rng: Random) -> Storm:
    """Three to six additive layers of long streaks, dense enough to hide the scene."""
    wind, spread, strength = rng.gauss(0, 9), rng.choice([2, 4, 6, 9]), rng.uniform(0.55, 1)
    presets = ["faint"] if rng.random() < 0.08 else ["uniform", "uniform", "blunt"]
    layers = [
        sample_layer(rng, rng.choice(presets), rng.gauss(wind, spread), strength * rng.uniform(0.12, 0.45))
        for _ in range(rng.randint(3, 6))
    ]
    layers = [replace(layer, patchiness=0.6 * rng.random() ** 2) for layer in layers]
    if rng.random() < 0.3:
        # Wind deflects small drops more than large ones.
        angle = rng.choice([rng.gauss(wind, 6), rng.uniform(-40, 40)])
        layers.append(sample_layer(rng, "faint", angle, log_uniform(rng, 0.08, 0.35)))
    return Storm(tuple(layers))


def sample_light(rng: Random) -> Storm:
    """One or two layers of tapered streaks, most with specular highlights."""
    wind, strength = sample_wind(rng), log_uniform(rng, 0.25, 1.1)
    preset = "specular" if rng.random() < 0.8 else "soft"
    layers = [
        sample_layer(rng, preset, rng.gauss(wind, 1.5), strength * rng.uniform(0.7, 1.1))
        for _ in range(rng.choice([1, 1, 2]))
    ]
    return Storm(tuple(layers), opacity=rng.choice([0, 0, 0, 1]))


def sample_fine(rng: Random) -> Storm:
    """Dense, thin streaks."""
    wind, scale = sample_wind(rng), log_uniform(rng, 0.9, 1.6)
    layers = [sample_layer(rng, "dense", wind, rng.uniform(0.2, 0.8), scale, gusts=0.6)]
    if rng.random() < 0.5:
        layers.append(sample_layer(rng, "soft", rng.gauss(wind, 3), rng.uniform(0.15, 0.6), scale, gusts=1))
    return sample_outdoor_image(rng, layers)


def sample_drizzle(rng: Random) -> Storm:
    """Short, faint streaks."""
    presets = ["short", "soft"]
    return sample_outdoor_image(rng, sample_depth_layers(rng, presets, log_uniform(rng, 0.8, 1.3), 0.8))


def sample_close(rng: Random) -> Storm:
    """Wide, out-of-focus streaks."""
    presets = ["soft", "soft", "short", "dense"]
    return sample_outdoor_image(rng, sample_depth_layers(rng, presets, log_uniform(rng, 1.5, 3), 0.7))


def sample_lamplit(rng: Random) -> Storm:
    """Night rain, whose brightness and color follow the surrounding scene."""
    presets = ["soft", "short", "dense"]
    layers = sample_depth_layers(rng, presets, log_uniform(rng, 0.9, 1.8), 0.9)
    return sample_outdoor_image(rng, layers, lamplight=rng.uniform(0.6, 1))


def sample_curtain(rng: Random) -> Storm:
    """Unresolved distant streaks, whose haze stays in the target."""
    wind, spread, strength = sample_wind(rng), rng.uniform(1, 7), log_uniform(rng, 0.22, 0.75)
    layers = []
    for scale in (rng.uniform(0.75, 1.4), rng.uniform(1.4, 3.5))[: rng.randint(1, 2)]:
        brightness = strength * rng.uniform(0.6, 1) / math.sqrt(scale)
        layer = sample_layer(rng, "distant", rng.gauss(wind, spread), brightness, scale, gusts=0.8)
        layers.append(replace(layer, stretch=log_uniform(rng, 0.6, 1.3), veil=0.85))
    if rng.random() < 0.6:
        angle = rng.gauss(wind, 3)
        layers.append(sample_layer(rng, "rough", angle, strength * rng.uniform(0.3, 0.9), gusts=1))
    return sample_web_image(rng, layers)


def sample_shower(rng: Random) -> Storm:
    """Rough, broken streaks, sharpened and compressed."""
    presets = ["rough", "rough", "specular"]
    layers = sample_depth_layers(rng, presets, log_uniform(rng, 0.7, 1.5), 0.7)
    layers = [replace(layer, angle=layer.angle + rng.gauss(0, 3)) for layer in layers]
    return rng.choice([sample_video, sample_web_image, sample_web_image])(rng, layers)


def sample_drips(rng: Random) -> Storm:
    """A few short, wide streaks near the lens, in front of distant rain."""
    wind, preset = rng.gauss(0, 4), rng.choices(["short_drips", "drips"], [3, 1])[0]
    layers = [sample_layer(rng, preset, wind, rng.uniform(0.3, 0.8), gusts=0.3)]
    if rng.random() < 0.7:
        preset, angle = rng.choice(["rough", "short"]), rng.gauss(wind, 3)
        layers.append(sample_layer(rng, preset, angle, log_uniform(rng, 0.1, 0.45), gusts=1, veil=0.9))
    if rng.random() < 0.3:
        near = sample_layer(rng, "isolated_drips", wind, rng.uniform(0.25, 0.6), log_uniform(rng, 1, 1.8))
        layers.append(near)
    size = log_uniform(rng, 0.75, 1.05)
    layers = [replace(layer, scale=layer.scale * size, stretch=layer.stretch * size) for layer in layers]
    if rng.random() < 0.7:
        grain = sample_layer(rng, "grainy", wind, log_uniform(rng, 0.06, 0.25), gusts=0.5)
        layers.append(replace(grain, stretch=log_uniform(rng, 0.4, 1), veil=0.95))
    return rng.choices([sample_video, sample_web_image], [3, 1])[0](rng, layers)


def sample_spray(rng: Random) -> Storm:
    """Drops with little motion blur."""
    layers = sample_depth_layers(rng, ["specks", "specks", "short"], log_uniform(rng, 0.85, 1.3), 1)
    return rng.choice([sample_video, sample_web_image, sample_web_image])(rng, layers)


def sample_beads(rng: Random) -> Storm:
    """Round drops at every distance. The nearest are out of focus, and therefore wide and faint."""
    wind, strength = sample_wind(rng), log_uniform(rng, 0.25, 0.85)
    layers = [sample_layer(rng, "round_drops", wind, strength, 0.9)]
    if rng.random() < 0.7:
        brightness = strength * rng.uniform(0.35, 0.9)
        layers.append(sample_layer(rng, "round_drops", wind, brightness, 0.6, gusts=0.6, veil=0.8))
    if rng.random() < 0.35:
        brightness = strength * rng.uniform(0.12, 0.4)
        layers.append(sample_layer(rng, "round_drops", wind, brightness, rng.uniform(1.4, 2.4)))
    if rng.random() < 0.35:
        layers.append(sample_layer(rng, "short", wind, strength * rng.uniform(0.3, 0.8), gusts=0.6))
    return sample_web_image(rng, layers)


def sample_pelting(rng: Random) -> Storm:
    """A downpour at a short exposure: short streaks at every distance, the farthest unresolved."""
    wind, stretch, strength = sample_gusty_wind(rng), log_uniform(rng, 0.55, 1.5), log_uniform(rng, 0.3, 0.9)
    layers = [sample_layer(rng, "grainy", wind, strength * rng.uniform(0.3, 0.9), gusts=0.6, veil=0.8)]
    for depth in range(rng.randint(1, 3)):
        preset = rng.choice(["short", "short", "specks"])
        brightness = strength * rng.uniform(0.45, 1)
        layers.append(sample_layer(rng, preset, rng.gauss(wind, 4), brightness, 0.9 * 1.4**depth, gusts=0.6))
    layers = [replace(layer, stretch=layer.stretch * stretch) for layer in layers]
    return rng.choice([sample_video, sample_web_image, sample_web_image, sample_web_image])(rng, layers)


def sample_grain(rng: Random) -> Storm:
    """A downpour through a telephoto lens: oriented noise, with a few streaks in front."""
    wind = rng.choice([sample_wind(rng), sample_wind(rng), rng.uniform(-70, 70)])
    strength, spread, layers = log_uniform(rng, 0.2, 0.9), rng.uniform(3, 16), []
    for scale in (0.9, rng.choice([1, rng.uniform(1, 2.4)])):
        angle, brightness = wind + rng.choice([-1, 1]) * spread, strength * rng.uniform(0.4, 0.9)
        layers.append(sample_layer(rng, "merged", angle, brightness, scale, gusts=0.6, veil=1))
    if rng.random() < 0.75:
        preset, angle = rng.choice(["short", "rough", "specks"]), rng.gauss(wind, 6)
        layers.append(sample_layer(rng, preset, angle, strength * rng.uniform(0.4, 1), gusts=0.8))
    return sample_web_image(rng, layers)


def sample_threads(rng: Random) -> Storm:
    """Long, thin, intersecting streaks at a long exposure."""
    wind, spread, strength = sample_wind(rng), log_uniform(rng, 1, 12), log_uniform(rng, 0.2, 0.8)
    layers = [
        sample_layer(rng, "long", rng.gauss(wind, spread), strength * rng.uniform(0.4, 1), gusts=0.5)
        for _ in range(rng.randint(1, 4))
    ]
    if rng.random() < 0.4:
        far = sample_layer(rng, "distant", wind, strength * rng.uniform(0.2, 0.6), gusts=0.6)
        layers.append(replace(far, stretch=log_uniform(rng, 0.8, 2.5), veil=0.85))
    return sample_web_image(rng, layers)


def sample_streamed(rng: Random) -> Storm:
    """Thin or sparse streaks in CCTV video, with sharpening halos and heavy compression."""
    wind, layers = sample_wind(rng), []
    presets = rng.choice([["sparse"], ["sparse", "distant"], ["rough"]])
    for preset in presets:
        brightness = log_uniform(rng, 0.1, 0.35)
        layers.append(sample_layer(rng, preset, rng.gauss(wind, 3), brightness, gusts=0.7, veil=0.95))
    return sample_cctv(rng, layers)


def sample_gale(rng: Random) -> Storm:
    """Another preset rotated by 20 to 90 degrees, as in strong wind or from a moving car."""
    presets = [sample_drips, sample_shower, sample_pelting, sample_streamed, sample_light, sample_threads]
    storm, angle = rng.choices(presets, [6, 4, 2, 2, 2, 1])[0](rng), rng.choice([-1, 1]) * rng.uniform(20, 90)
    return replace(storm, layers=tuple(replace(layer, angle=layer.angle + angle) for layer in storm.layers))


def sample_veil(rng: Random) -> Storm:
    """Haze behind faint streaks. The target has neither."""
    veil = Veil(rng.uniform(0.45, 0.8), rng.uniform(0.8, 1.7), rng.gauss(0, 0.04), rng.uniform(0, 0.2))
    layers = sample_depth_layers(rng, ["distant", "rough"], rng.uniform(0.8, 1.5), 0.35)
    return replace(sample_video(rng, layers), veil=veil)


def sample_rain_free(rng: Random) -> Storm:
    """No rain, with or without a camera pipeline."""
    presets = [sample_outdoor_image, sample_web_image, sample_video, sample_cctv]
    return rng.choice(presets)(rng, []) if rng.random() < 0.45 else Storm()
