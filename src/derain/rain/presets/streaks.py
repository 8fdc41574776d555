"""Streak presets. Each samples the parameters of a streak texture from a `Random`."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any

from derain.rain.parameters import Streaks
from derain.rain.sampling import log_uniform

_FIELDS = ("length", "width", "coverage", "size_sigma", "brightness_sigma", "taper", "flicker", "gain")
_LOG_UNIFORM_FIELDS = ("length", "coverage")
# The presets whose `_FIELDS` are independent, with the range of each.
_RANGES = {
    "faint": ((14, 100), (0.8, 1.8), (0.08, 0.7), (0.1, 0.35), (0.4, 0.95), (0.4, 1), (0, 0.5), (0.4, 0.8)),
    "soft": ((13, 70), (0.7, 1.6), (0.03, 0.3), (0.15, 0.4), (0.4, 0.95), (0.3, 1), (0, 0.85), (0.5, 0.9)),
    "short": ((4, 16), (0.9, 1.7), (0.02, 0.25), (0.15, 0.4), (0.4, 0.8), (0.2, 0.9), (0, 0.5), (0.6, 1)),
    "drips": ((6, 22), (1.3, 2.8), (0.012, 0.08), (0.2, 0.4), (0.2, 0.6), (0.1, 0.6), (0, 0.5), (0.9, 1.5)),
    "specular": ((13, 55), (0.85, 1.8), (0.05, 0.28), (0.2, 0.45), (0.4, 0.9), (0.15, 0.7), (0, 0.7), (0.5, 0.9)),  # noqa: E501
}  # fmt: skip


def _sample_ranges(key: str, rng: Random) -> Streaks:
    values: dict[str, Any] = {
        name: log_uniform(rng, *bounds) if name in _LOG_UNIFORM_FIELDS else rng.uniform(*bounds)
        for name, bounds in zip(_FIELDS, _RANGES[key], strict=True)
    }
    return Streaks(**values, seed=rng.getrandbits(32))


sample_faint, sample_soft, sample_short = (partial(_sample_ranges, key) for key in ("faint", "soft", "short"))


def sample_blunt(rng: Random) -> Streaks:
    """Long, thin streaks with little taper."""
    return Streaks(
        length=log_uniform(rng, 24, 110),
        width=rng.uniform(0.75, 1.8),
        coverage=log_uniform(rng, 0.11, 0.65),
        size_sigma=rng.uniform(0.05, 0.3),
        brightness_sigma=rng.uniform(0.1, 0.6),
        taper=rng.uniform(0.05, 0.7),
        flicker=rng.choice([0, 0, rng.uniform(0, 0.4)]),
        gain=rng.uniform(0.9, 2.2),
        seed=rng.getrandbits(32),
    )


def sample_uniform(rng: Random) -> Streaks:
    """Streaks of nearly equal size, with sharp ends."""
    return Streaks(
        length=log_uniform(rng, 20, 110),
        width=rng.uniform(0.7, 2),
        coverage=log_uniform(rng, 0.11, 0.6),
        size_sigma=rng.uniform(0.02, 0.22),
        brightness_sigma=rng.uniform(0.02, 0.55),
        taper=log_uniform(rng, 0.025, 0.4),
        gain=rng.uniform(0.95, 1.8),
        seed=rng.getrandbits(32),
        in_focus=rng.random() < 0.25,
    )


def sample_crisp(rng: Random) -> Streaks:
    """In-focus streaks with blunt ends, whose sizes span a wide range of distances."""
    return replace(
        sample_uniform(rng),
        length=log_uniform(rng, 16, 50),
        coverage=log_uniform(rng, 0.012, 0.3),
        brightness_sigma=rng.uniform(0.2, 0.9),
        taper=0.02,
        size_sigma=rng.uniform(0.15, 0.6),
        in_focus=True,
    )


def sample_specular(rng: Random) -> Streaks:
    """In-focus streaks with short highlights."""
    return replace(
        _sample_ranges("specular", rng),
        roughness=rng.uniform(0, 0.12),
        highlights=rng.randint(1, 3),
        in_focus=True,
    )


def sample_dense(rng: Random) -> Streaks:
    """Short streaks that mostly overlap."""
    coverage = log_uniform(rng, 0.3, 1.8)
    return Streaks(
        length=log_uniform(rng, 8, 45),
        width=rng.uniform(0.9, 1.8),
        coverage=coverage,
        size_sigma=rng.uniform(0.05, 0.35),
        brightness_sigma=rng.uniform(0.3, 0.8),
        taper=rng.uniform(0.1, 1),
        flicker=rng.uniform(0, 0.5),
        gain=0.6 / math.sqrt(1 + coverage),
        seed=rng.getrandbits(32),
    )


def sample_rough(rng: Random) -> Streaks:
    """Streaks whose brightness varies irregularly along their length."""
    smooth = STREAK_PRESETS[rng.choice(["soft", "soft", "short", "dense"])][0](rng)
    return replace(smooth, size_sigma=rng.uniform(0.25, 0.5), roughness=rng.uniform(0.05, 0.6))


def sample_sparse(rng: Random) -> Streaks:
    """The few drops that are near enough to be resolved."""
    return replace(
        sample_soft(rng),
        length=log_uniform(rng, 7, 32),
        width=rng.uniform(1, 2.2),
        coverage=log_uniform(rng, 0.008, 0.07),
        taper=rng.uniform(0.1, 0.8),
        gain=rng.uniform(0.8, 1.3),
        roughness=rng.uniform(0, 0.3),
    )


def sample_long(rng: Random) -> Streaks:
    """Streaks at a long exposure."""
    return Streaks(
        length=log_uniform(rng, 30, 110),
        width=rng.uniform(0.65, 1.3),
        coverage=log_uniform(rng, 0.015, 0.14),
        size_sigma=rng.uniform(0.15, 0.4),
        brightness_sigma=rng.uniform(0.4, 0.9),
        taper=log_uniform(rng, 0.03, 0.8),
        flicker=rng.uniform(0, 0.7),
        gain=rng.uniform(0.6, 1),
        seed=rng.getrandbits(32),
        roughness=rng.choice([0, rng.uniform(0, 0.3)]),
    )


def sample_distant(rng: Random) -> Streaks:
    """Thin streaks, too dense to be resolved individually."""
    coverage = rng.uniform(0.8, 2.2)
    return Streaks(
        length=log_uniform(rng, 8, 50),
        width=rng.uniform(0.7, 1.2),
        coverage=coverage,
        size_sigma=rng.uniform(0.3, 0.6),
        brightness_sigma=rng.uniform(0.1, 0.6),
        taper=rng.uniform(0.1, 1),
        flicker=rng.uniform(0, 0.5),
        gain=0.42 / math.sqrt(1 + coverage),
        seed=rng.getrandbits(32),
        roughness=rng.uniform(0.1, 0.8),
    )


def sample_drips(rng: Random) -> Streaks:
    """A few large drops near the lens, or falling from eaves."""
    return replace(
        _sample_ranges("drips", rng),
        roughness=rng.uniform(0, 0.25),
        in_focus=rng.random() < 0.6,
        chain_length=rng.choice([1, rng.randint(2, 9)]),
    )


def sample_short_drips(rng: Random) -> Streaks:
    """Drips at a low velocity, which leave short, sharp streaks."""
    return replace(
        sample_drips(rng),
        length=log_uniform(rng, 7, 16),
        width=rng.uniform(1, 2.2),
        coverage=log_uniform(rng, 0.012, 0.06),
        size_sigma=rng.uniform(0.15, 0.35),
        taper=log_uniform(rng, 0.05, 0.4),
        gain=rng.uniform(0.8, 1.3),
        roughness=rng.uniform(0, 0.15),
        in_focus=rng.random() < 0.8,
        chain_length=rng.choice([1, rng.randint(2, 5)]),
    )


def sample_isolated_drips(rng: Random) -> Streaks:
    """Rare, wide drips directly in front of the lens."""
    return replace(
        sample_drips(rng),
        length=log_uniform(rng, 8, 26),
        width=rng.uniform(2.4, 3.8),
        coverage=log_uniform(rng, 0.01, 0.03),
        size_sigma=rng.uniform(0.1, 0.25),
    )


def sample_grainy(rng: Random) -> Streaks:
    """Distant drops at a short exposure."""
    return replace(
        sample_short(rng),
        length=log_uniform(rng, 4, 11),
        width=rng.uniform(0.75, 1.3),
        coverage=log_uniform(rng, 0.2, 0.7),
        gain=rng.uniform(0.45, 0.7),
    )


def sample_merged(rng: Random) -> Streaks:
    """Short streaks that merge into a noise-like texture, whose gaps are as visible as its streaks."""
    coverage, width = rng.uniform(1.2, 3), log_uniform(rng, 0.75, 1.5)
    return Streaks(
        length=width * log_uniform(rng, 1.8, 5.5),
        width=width,
        coverage=coverage,
        size_sigma=rng.uniform(0.1, 0.4),
        brightness_sigma=rng.uniform(0.05, 0.45),
        taper=rng.uniform(0.3, 1),
        gain=0.26 / math.sqrt(coverage),
        seed=rng.getrandbits(32),
    )


def sample_specks(rng: Random) -> Streaks:
    """Drops with little motion blur."""
    width = rng.uniform(1, 2)
    return Streaks(
        length=width * rng.uniform(1.4, 3.5),
        width=width,
        coverage=log_uniform(rng, 0.015, 0.15),
        size_sigma=rng.uniform(0.2, 0.4),
        brightness_sigma=rng.uniform(0.4, 0.8),
        taper=rng.uniform(0.5, 1),
        gain=rng.uniform(0.8, 1.3),
        seed=rng.getrandbits(32),
    )


def sample_round_drops(rng: Random) -> Streaks:
    """Drops with no motion blur, under a flash or at a very short exposure."""
    width = log_uniform(rng, 0.9, 2)
    return Streaks(
        length=width * rng.uniform(0.9, 1.5),
        width=width,
        coverage=log_uniform(rng, 0.015, 0.11),
        size_sigma=rng.uniform(0.1, 0.28),
        brightness_sigma=rng.uniform(0.4, 0.9),
        taper=rng.uniform(0.7, 1),
        gain=rng.uniform(0.9, 1.5),
        seed=rng.getrandbits(32),
    )


# Each preset with its seed key. Changing a seed key changes the rain of every seed.
STREAK_PRESETS: dict[str, tuple[Callable[[Random], Streaks], str]] = {
    "blunt": (sample_blunt, "blunt_streaks"),
    "uniform": (sample_uniform, "even_streaks"),
    "crisp": (sample_crisp, "crisp"),
    "faint": (sample_faint, "faint_streaks"),
    "soft": (sample_soft, "soft_streaks"),
    "specular": (sample_specular, "glinting_streaks"),
    "dense": (sample_dense, "dense_streaks"),
    "short": (sample_short, "short_streaks"),
    "rough": (sample_rough, "rough_streaks"),
    "sparse": (sample_sparse, "scattered_streaks"),
    "long": (sample_long, "long_streaks"),
    "distant": (sample_distant, "distant_streaks"),
    "drips": (sample_drips, "bold_streaks"),
    "short_drips": (sample_short_drips, "stubby_streaks"),
    "isolated_drips": (sample_isolated_drips, "lone_streaks"),
    "grainy": (sample_grainy, "grainy_streaks"),
    "merged": (sample_merged, "merged_streaks"),
    "specks": (sample_specks, "specks"),
    "round_drops": (sample_round_drops, "round_drops"),
}
