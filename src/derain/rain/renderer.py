"""Render rain on images, on the images' device."""

import math
from collections.abc import Sequence
from operator import attrgetter

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from derain.rain.camera import apply_cameras, quantize_8bit
from derain.rain.drops import render_drops
from derain.rain.ground import render_ground
from derain.rain.near_streaks import render_near_streaks
from derain.rain.parameters import Layer, Storm, Veil
from derain.rain.streak_texture import render_streak_texture, sample_textures

# Layers are rendered in groups of at most this many pixels, which bounds the memory for a large image.
_MAX_GROUP_PIXELS = 2**24


def render(scenes: Tensor, storms: Sequence[Storm]) -> tuple[Tensor, Tensor]:
    """Render rain on a batch: streaks, ground, veil, drops on glass, then the camera pipeline.

    Args:
        scenes: Rain-free images, N x 3 x H x W, float in [0, 1].
        storms: The N images' rain parameters.

    Returns:
        The rainy images and their targets, each N x 3 x H x W in [0, 1], in multiples of 1/255.
    """
    count, _, height, width = scenes.shape
    indexed_layers = [(index, layer) for index, storm in enumerate(storms) for layer in storm.layers]
    rain = scenes.new_zeros(count, 2, height, width)
    group_size = max(1, _MAX_GROUP_PIXELS // (height * width))
    for start in range(0, len(indexed_layers), group_size):
        indices, layers = zip(*indexed_layers[start : start + group_size], strict=True)
        rain.index_add_(0, torch.tensor(indices, device=scenes.device), _render_layers(layers, scenes))

    lighting = scenes.new_tensor([(*storm.colour, storm.opacity, storm.lamplight) for storm in storms])
    color, opacity, lamplight = lighting[:, :, None, None].split([3, 1, 1], dim=1)
    if any(storm.lamplight for storm in storms):
        color = color * torch.lerp(torch.ones_like(scenes), _estimate_local_light(scenes), lamplight)
    rainy, clean = scenes.clone(), scenes.clone()
    for index, storm in enumerate(storms):
        if storm.near_streaks:
            rain[index, 0] += render_near_streaks(storm.near_streaks, height, width).to(scenes.device)
        if storm.ground:
            rainy[index], clean[index], streak_gain = render_ground(scenes[index], storm.ground)
            rain[index] *= streak_gain
        if storm.veil:
            rainy[index] = _apply_veil(rainy[index], storm.veil)
    rainy, clean = (
        (background + alpha * (color - opacity * background)).clamp(0, 1)
        for background, alpha in zip((rainy, clean), rain.clamp(max=1).split(1, dim=1), strict=True)
    )
    for index, storm in enumerate(storms):
        if storm.drops:
            rainy[index] = render_drops(rainy[index], storm.drops)

    if cameras := {index: storm.camera for index, storm in enumerate(storms) if storm.camera}:
        selected = list(cameras)
        pairs = torch.stack([rainy[selected], clean[selected]])
        rainy[selected], clean[selected] = apply_cameras(pairs, list(cameras.values()))
    return quantize_8bit(rainy), quantize_8bit(clean)


def render_image(image: NDArray[np.uint8], storm: Storm) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Render rain on one H x W x 3 uint8 image. Returns the rainy image and its target in the same format."""
    pair = torch.cat(render(torch.tensor(image).permute(2, 0, 1)[None] / 255, [storm]))
    rainy, clean = (pair * 255).round().byte().permute(0, 2, 3, 1).contiguous().numpy()
    return rainy, clean


def _render_layers(layers: Sequence[Layer], scenes: Tensor) -> Tensor:
    """Return L x 2 x H x W: the brightness of each layer's streaks, and of its veil."""
    get_fields = attrgetter("scale", "stretch", "bend", "patchiness", "brightness")
    rows = [(math.radians(layer.angle), *get_fields(layer), *layer.offset) for layer in layers]
    angle, scale, stretch, bend, patchiness, gain, left, top = scenes.new_tensor(rows).T[:, :, None, None]
    y = torch.arange(scenes.shape[2], device=scenes.device)[:, None] / scale
    x = torch.arange(scenes.shape[3], device=scenes.device) / scale
    # These wavelengths do not divide the texture's period, which hides the tiling.
    u = x * angle.cos() + (left - y * angle.sin() + bend * torch.sin((y + top) / 37))
    v = x * (angle.sin() / stretch) + (top + y * angle.cos() / stretch)
    patches = (0.5 + 0.5 * torch.sin(x / 53 + left)) * (0.7 + 0.3 * torch.sin(y / 71 + top))

    textures = torch.stack([render_streak_texture(layer.streaks, scenes.device) for layer in layers])
    streaks = sample_textures(textures, u, v)
    veils = scenes.new_tensor([layer.veil for layer in layers]) * textures[:, 0, ::16].mean((1, 2))
    rain = torch.cat([streaks, veils[:, None, None, None].expand_as(streaks)], dim=1)
    return rain * (gain * (1 - patchiness * patches))[:, None]


def _apply_veil(scene: Tensor, veil: Veil) -> Tensor:
    # Automatic exposure makes the airlight proportional to the scene's brightness.
    tint = scene.new_tensor([1 + veil.warmth, 1, 1 - veil.warmth])
    airlight = (veil.airlight * scene.mean()).clamp(0.1, 0.9) * tint
    y = torch.linspace(-0.5, 0.5, scene.shape[1], device=scene.device)
    return torch.lerp(airlight[:, None, None], scene, (veil.transmission + veil.slope * y)[:, None])


def _estimate_local_light(scenes: Tensor) -> Tensor:
    local_mean = F.avg_pool2d(scenes, 32, ceil_mode=True)
    return (0.15 + 3 * F.interpolate(local_mean, scenes.shape[2:], mode="bilinear")).clamp(max=1.2)
