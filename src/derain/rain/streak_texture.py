"""Render and sample tileable textures of vertical streaks."""

import math
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from derain.rain.parameters import TEXTURE_SIZE as SIZE
from derain.rain.parameters import Streaks

# Streaks are thin but smooth along their length, so only columns are oversampled.
_COLUMNS = 2 * SIZE
# At this many widths from its center, a streak's profile is 3e-8.
_SUPPORT_RADIUS = 2.5
_GROUP_SIZE = 1000


@lru_cache(maxsize=4096)  # holds every texture of every streak preset
def render_streak_texture(streaks: Streaks, device: torch.device) -> Tensor:
    """Return a 1 x 257 x 513 texture in [0, 1], whose last row and column repeat the first."""
    generator = torch.Generator().manual_seed(streaks.seed)
    count = max(1, round(streaks.coverage * SIZE**2 / (streaks.length * streaks.width)))
    x, y, phase, frequency = torch.rand(4, count, 1, generator=generator).to(device)
    proximity, speed, gain = torch.randn(3, count, 1, generator=generator).clamp(-2.5, 2.5).to(device)

    if streaks.chain_length > 1:
        x = x[torch.arange(count) // streaks.chain_length] + (x - 0.5) * 3 / SIZE
    width = (streaks.width * (streaks.size_sigma * proximity).exp()).clamp(min=0.6)
    length = (streaks.length * (streaks.size_sigma * (0.7 * proximity + 0.7 * speed)).exp()).clamp(1.5, SIZE)
    brightness = (streaks.brightness_sigma * (0.8 * gain + 0.5 * proximity - 1)).exp()

    if streaks.highlights:
        # A highlight is rendered as a smaller streak inside its parent.
        dx, dy, extent, peak = torch.rand(4, streaks.highlights, count, 1, generator=generator).to(device)
        x, y, phase, frequency, width, length, brightness = (
            torch.cat([parent, *child.expand_as(extent)])
            for parent, child in (
                (x, x + (dx - 0.5) * width / SIZE),
                (y, y + (dy - 0.5) * 0.85 * length / SIZE),
                (phase, phase),
                (frequency, frequency),
                (width, (0.6 * width).clamp(min=0.7)),
                (length, (length * (0.08 + 0.4 * extent.square())).clamp(min=2)),
                (0.6 * brightness, 1.3 * peak.square() * brightness),
            )
        )

    noise = _sample_brightness_noise(streaks.roughness, generator).to(device)
    noise_index = torch.randint(len(noise), (len(x),), generator=generator).to(device)

    texture = x.new_zeros(SIZE, _COLUMNS)
    for group in _group_by_position(x[:, 0], y[:, 0]):
        fade = (streaks.taper * length[group] * 0.7).clamp(min=1)
        rows = _find_support(SIZE, y[group], (length[group] + fade) / 2)
        columns = _find_support(_COLUMNS, x[group], _SUPPORT_RADIUS * width[group])
        exponent = (2 * _compute_offsets(x[group], columns / _COLUMNS) / width[group]).square()
        exponent = exponent.square() if streaks.in_focus else exponent
        x_profile = (-math.log(2) * exponent).clamp(min=-30).exp()
        dy = _compute_offsets(y[group], rows / SIZE)
        ramp = ((length[group] / 2 - dy.abs()) / fade + 0.5).clamp(0, 1)
        cycles = dy / length[group].clamp(min=16) * (0.6 + 2 * frequency[group]) + phase[group]
        oscillation = 0.5 + 0.5 * torch.sin(2 * math.pi * cycles)
        y_profile = ramp.square() * (3 - 2 * ramp) * (1 - streaks.flicker * oscillation) * brightness[group]
        y_profile *= noise[:, rows][noise_index[group]]
        # A vertical streak is the outer product of two profiles, so one matrix product sums the group.
        texture[rows[:, None], columns] += y_profile.T @ x_profile
    return F.pad((streaks.gain * texture).clamp(max=1)[None], (0, 1, 0, 1), mode="circular")


def sample_textures(textures: Tensor, x: Tensor, y: Tensor, mode: str = "bilinear") -> Tensor:
    """Sample N textures with wraparound at N x H x W pixel coordinates. Returns N x 1 x H x W."""
    grid = torch.stack([x, y], dim=-1) / SIZE
    return F.grid_sample(textures, (grid - grid.floor()) * 2 - 1, mode, "border", align_corners=True)


def _sample_brightness_noise(roughness: float, generator: torch.Generator) -> Tensor:
    """Return 64 rows of gains along a streak, with the 1/f power spectrum of natural texture."""
    amplitudes = torch.arange(1, SIZE // 2 + 2).clamp(min=12) ** -0.5
    spectra = torch.randn(64, len(amplitudes), dtype=torch.cfloat, generator=generator) * amplitudes
    noise = torch.fft.irfft(spectra, SIZE)
    return (1 + roughness * noise / noise.std()).clamp(min=0)


def _group_by_position(x: Tensor, y: Tensor) -> list[Tensor]:
    """Split streak indices into groups that each cover a small region of the texture."""
    splits = math.ceil(math.sqrt(len(x) / _GROUP_SIZE))
    return [band[cell] for band in x.argsort().chunk(splits) for cell in y[band].argsort().chunk(splits)]


def _find_support(sample_count: int, centers: Tensor, radii: Tensor) -> Tensor:
    """Return the indices of a period's samples that may lie within `radii` of `centers`."""
    indices = torch.arange(sample_count, device=centers.device)
    first, last = (centers - radii / SIZE).min(), (centers + radii / SIZE).max()
    return indices[(indices / sample_count - first) % 1 <= last - first]


def _compute_offsets(centers: Tensor, positions: Tensor) -> Tensor:
    """Return the shortest signed periodic distances in pixels. Both arguments are in periods."""
    offsets = positions - centers
    return (offsets - offsets.round()) * SIZE
