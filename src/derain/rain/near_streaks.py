"""Rasterize streaks close to the lens. Each has its own size, path and brightness profile."""

import math

import torch
from torch import Tensor

from derain.rain.parameters import NearStreaks

_MAX_SLANT = 65  # degrees; streaks are rasterized row by row, which fails for level ones
_MAX_GROUP_AREA = 2**17  # the median streak area that is rasterized at once, which bounds the memory


def render_near_streaks(streaks: NearStreaks, height: int, width: int) -> Tensor:
    """Return the streaks' opacity, H x W in [0, 1], on the CPU."""
    generator = torch.Generator().manual_seed(streaks.seed)
    area = streaks.width * streaks.length * streaks.chain_length
    chain_count = max(2, round(streaks.coverage * width * (height + streaks.length) / area))
    group_size = max(1, round(_MAX_GROUP_AREA / area))
    log_transmission = torch.zeros(height * width)
    for start in range(0, chain_count, group_size):
        count = min(group_size, chain_count - start)
        indices, opacity = _rasterize_chains(streaks, count, height, width, generator)
        log_transmission.index_add_(0, indices.flatten(), torch.log1p(-opacity).flatten())
    return 1 - log_transmission.exp().view(height, width)


def _rasterize_chains(
    streaks: NearStreaks, chain_count: int, height: int, width: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Return flat pixel indices and opacities, each streaks x rows x columns, of a band along each streak."""
    count = chain_count * streaks.chain_length

    def sample_normal(sigma: float) -> Tensor:
        return sigma * torch.randn(count, 1, 1, generator=generator).clamp(-2.2, 2.2)

    def sample_uniform(low: float, high: float) -> Tensor:
        return low + (high - low) * torch.rand(count, 1, 1, generator=generator)

    def share_within_chains(values: Tensor) -> Tensor:
        return values[:chain_count].repeat(streaks.chain_length, 1, 1)

    def sample_noise(min_wavelength: float, max_wavelength: float) -> Tensor:
        """Smooth noise of unit variance along each streak."""
        wavelengths = (sample_uniform(math.log(min_wavelength), math.log(max_wavelength)).exp() for _ in "ab")
        first, second = (math.tau * (offsets / length + sample_uniform(0, 1)) for length in wavelengths)
        return first.sin() + second.sin()

    # A nearer drop is wider, longer and, when out of focus, fainter.
    nearness = share_within_chains(sample_normal(0.3)) + sample_normal(0.15)
    angle = share_within_chains(streaks.angle + sample_normal(streaks.angle_spread))
    angle = angle.clamp(-_MAX_SLANT, _MAX_SLANT).deg2rad()
    lengths = (streaks.length * (0.6 * nearness + sample_normal(0.3)).exp() * angle.cos()).clamp(min=2)
    center_y = sample_uniform(-streaks.length / 2, height + streaks.length / 2)
    start_x = share_within_chains(sample_uniform(0, width))
    center_x = (start_x + angle.tan() * center_y + sample_normal(0.4 * streaks.width)) % width

    row_count = min(height, math.ceil(lengths.max()) + 1)
    rows = (center_y - lengths / 2).floor().clamp(min=0) + torch.arange(row_count)[:, None]
    offsets = rows - center_y
    # At a shallow depth of field, a drop outside the focal plane is wider and fainter, but no longer.
    log_blur = sample_uniform(0, math.log(streaks.max_blur))
    widths = (streaks.width * (nearness + log_blur).exp()).clamp(min=0.9) / angle.cos()
    taper_lengths = (lengths * sample_uniform(-3.2, -0.7).exp()).maximum(0.8 * widths)
    envelope = ((lengths / 2 - offsets.abs()) / taper_lengths).clamp(0, 1)
    envelope = envelope.square() * (3 - 2 * envelope)
    path = center_x + angle.tan() * offsets + sample_normal(streaks.curvature) * offsets.square()
    path = path + streaks.wobble * widths * sample_noise(25, 90)
    is_sharp = (widths > 2.5) & (sample_uniform(0, 1) > streaks.defocus)
    widths = widths * (0.65 + 0.35 * envelope) * (0.5 * streaks.roughness * sample_noise(16, 100)).exp()
    gain = sample_normal(0.45) - streaks.defocus * nearness + streaks.roughness * sample_noise(6, 70)
    gain = gain - 0.8 * log_blur
    envelope = envelope * gain.exp() * (1 + sample_normal(0.7) * offsets / lengths).clamp(0.1, 2)

    radius = math.ceil(1.4 * widths.max()) + 1
    columns = path.round() + torch.arange(-radius, radius + 1)
    distance = (2 * (columns - path) / widths).clamp(-4, 4)
    squared = distance.square()
    profile = torch.exp2(-torch.where(is_sharp, squared.square(), squared).clamp(max=30))
    # Refraction concentrates the light at one or both rims of a drop that is in focus.
    rims = (0.55 + 0.6 * squared + sample_normal(0.4) * distance).clamp(0.1, 1.4)
    profile = torch.where(
        is_sharp & (sample_uniform(0, 1) < streaks.rim_probability), profile * rims, profile
    )
    is_inside = (rows < height) & (columns >= 0) & (columns < width)
    indices = (rows.long() * width + columns.long()) * is_inside
    return indices, (streaks.opacity * envelope * profile).clamp(0, 0.92) * is_inside
