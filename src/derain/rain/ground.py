"""Render wet ground with ripples over the bottom of a scene."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from derain.rain.parameters import Ground
from derain.rain.ripple_texture import render_ripple_texture
from derain.rain.streak_texture import sample_textures
from derain.tensor_ops.color import compute_luma

# Ripples above this amplitude resemble waves or cobbles, so the target retains more of them.
_WAVE_AMPLITUDE = 0.06


def render_ground(scene: Tensor, ground: Ground) -> tuple[Tensor, Tensor, Tensor]:
    """Composite `ground` over a 3 x H x W scene in [0, 1].

    Returns:
        The 3 x H x W backgrounds of the rainy image and of the target, and the H x W gain for streaks.
    """
    height, width = scene.shape[1:]
    noise = torch.rand(4, 4, 4, generator=torch.Generator().manual_seed(ground.seed)).to(scene)
    outline, wear, roughness, sheen = _resize(noise, height, width)
    y = torch.arange(height, device=scene.device)[:, None] / height
    x = torch.arange(width, device=scene.device) / width - 0.5
    edge_distance = y - ground.edge - ground.edge_slope * x - ground.edge_noise * (outline - 0.5)
    alpha = (edge_distance * height / 1.5).clamp(0, 1)

    surface = scene.new_tensor(ground.color)[:, None, None] * (0.85 + 0.3 * sheen)
    surface = torch.lerp(surface, _render_reflection(scene, ground), ground.gloss)
    surface = surface + ground.texture_contrast * (3 * wear - 1).clamp(0, 1) * _extract_texture(scene)
    amplitude = ground.ripple_amplitude * (0.3 + 1.4 * roughness.square())
    ripples = amplitude * _project_ripples(ground, height, width, scene.device)
    retained = ripples * (1 - ground.splash_fraction / (1 + (amplitude / _WAVE_AMPLITUDE).square()))
    rainy, clean = (scene.lerp((surface + detail).clamp(0, 1), alpha) for detail in (ripples, retained))
    return rainy, clean, 1 - ground.streak_attenuation * alpha


def _render_reflection(scene: Tensor, ground: Ground) -> Tensor:
    """Mirror the scene about the ground's edge, with the vertical blur of a rough water film."""
    (height, width), blur = scene.shape[1:], ground.reflection_blur
    mirrored = scene.flip(1).roll(round(2 * ground.edge * height), 1)
    small = _resize(mirrored, math.ceil(height / blur / 4), math.ceil(width / blur))
    return _resize(torch.lerp(small, compute_luma(small), 0.5), height, width)


def _extract_texture(scene: Tensor) -> Tensor:
    """Return the scene's foreshortened, zero-mean luma, as a substitute for cracks and markings."""
    luma = compute_luma(scene)
    texture = _resize(torch.cat([luma, luma.flip(1, 2)], dim=1), *scene.shape[1:])
    return texture - texture.mean()


def _project_ripples(ground: Ground, height: int, width: int, device: torch.device) -> Tensor:
    scale = ground.perspective ** torch.linspace(0, 1, height, device=device)[:, None]
    x = (torch.arange(width, device=device) - width / 2) / scale + ground.offset[0]
    y = (1 / scale).cumsum(0) + ground.offset[1]
    texture = render_ripple_texture(ground.ripples, device)
    return sample_textures(texture[None], x[None], y.expand_as(x)[None], "bicubic")[0]


def _resize(image: Tensor, height: int, width: int) -> Tensor:
    # PyTorch repeats the first row of a result that is one pixel wide.
    resized = F.interpolate(image[None], (height, max(2, width)), mode="bicubic", antialias=True)
    return resized[0, :, :, :width]
