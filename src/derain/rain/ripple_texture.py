"""Render tileable textures of ripples, pits, rings and splash crowns."""

from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from derain.rain.parameters import TEXTURE_SIZE, Ripples


@lru_cache(maxsize=256)
def render_ripple_texture(ripples: Ripples, device: torch.device) -> Tensor:
    """Return 1 x 257 x 257 brightness offsets, with mean 0 and standard deviation 1."""
    generator = torch.Generator().manual_seed(ripples.seed)
    x = (torch.arange(TEXTURE_SIZE) + TEXTURE_SIZE // 2) % TEXTURE_SIZE - TEXTURE_SIZE // 2

    def compute_radii(size: float, aspect_ratio: float) -> Tensor:
        return torch.hypot(x / size, x[:, None] * aspect_ratio / size)

    def make_blob(size: float, aspect_ratio: float = ripples.aspect_ratio) -> Tensor:
        return _compute_gaussian(compute_radii(size, aspect_ratio))

    def scatter(kernel: Tensor, density: float, sign_bias: float = 0) -> Tensor:
        """Convolve `kernel` with sparse impulses of log-normal amplitude, and normalize to unit RMS."""
        presence, polarity = torch.rand(2, TEXTURE_SIZE, TEXTURE_SIZE, generator=generator)
        amplitude = (0.5 * torch.randn(TEXTURE_SIZE, TEXTURE_SIZE, generator=generator)).exp()
        impulses = (presence < density) * amplitude * (2 * polarity - 1 + sign_bias).sign()
        field = torch.fft.irfft2(torch.fft.rfft2(impulses) * torch.fft.rfft2(kernel))
        return field / field.square().mean().sqrt().clamp(min=1e-6)

    size, density = ripples.size, ripples.coverage / ripples.size**2
    # The near and far slopes of a ripple reflect different parts of the scene.
    wavelet = make_blob(size) - 0.3 * make_blob(size).roll(max(1, round(2 * size / ripples.aspect_ratio)), 0)
    waves = scatter(wavelet, density, ripples.sign_bias) + ripples.swell * scatter(make_blob(3 * size), 1)
    pits = scatter(make_blob(size, 1.3), density / 25, ripples.sign_bias - 0.5)
    radii = compute_radii(1.5 * size, 1.5 * ripples.aspect_ratio)
    carrier = torch.sin(radii * 2.5)
    rings = sum(scatter(carrier * _compute_gaussian(radii - ring), 4e-4 / size) for ring in (2, 4, 7))
    crowns = scatter(make_blob(4 * size, 1.8), 3e-4, sign_bias=1) * scatter(make_blob(0.8 * size, 1), 1)
    texture = waves + ripples.pits * pits + ripples.rings * rings + ripples.crowns * crowns
    return F.pad(((texture - texture.mean()) / texture.std())[None].to(device), (0, 1, 0, 1), mode="circular")


def _compute_gaussian(distance: Tensor) -> Tensor:
    return (-0.5 * distance.square()).clamp(min=-30).exp()
