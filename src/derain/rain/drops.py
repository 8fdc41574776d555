"""Render raindrops on glass. Each is a small, defocused wide-angle lens."""

import math
from dataclasses import replace
from random import Random

import torch
import torch.nn.functional as F
from torch import Tensor

from derain.rain.camera import apply_defocus
from derain.rain.parameters import Drops

# Drops are rendered at no more than this short side and then upsampled, since defocus removes finer detail.
_MAX_RENDER_SIZE = 384
_GAMMA = 2.2


def render_drops(scene: Tensor, drops: Drops) -> Tensor:
    """Return a 3 x H x W scene in [0, 1] as seen through glass with `drops`, in the same shape and range."""
    scale = min(1, _MAX_RENDER_SIZE / min(scene.shape[1:]))
    height, width = (math.ceil(size * scale) for size in scene.shape[1:])
    # Defocus averages linear light, which makes a faint drop clearly visible on a dark background.
    linear = ((scene + drops.toe) / (1 + drops.toe)) ** _GAMMA
    thumbnail, rng = F.adaptive_avg_pool2d(linear, 12)[None], Random(drops.seed)
    rgba = _render_sharp_drops(thumbnail, drops, height, width)
    for area, size, stretch in ((drops.mist, 0.3, 1), (drops.trickles, 0.4, 8)):
        if area:
            radius, seed = size * drops.radius, rng.getrandbits(32)
            small = replace(drops, radius=radius, coverage=area, glints=0, seed=seed)
            rgba += (1 - rgba[3]) * _render_sharp_drops(thumbnail, small, height, width, stretch)
    rgba = apply_defocus(rgba, drops.defocus * min(height, width), drops.blades, rng.uniform(0, math.tau))
    rgb, alpha = F.interpolate(rgba[None], scene.shape[1:], mode="bilinear")[0].clamp(min=0).split([3, 1])
    linear = (linear * (1 - alpha) + rgb).clamp(0, 1)
    return (linear ** (1 / _GAMMA) * (1 + drops.toe) - drops.toe).clamp(0, 1)


def _render_sharp_drops(thumbnail: Tensor, drops: Drops, height: int, width: int, stretch: int = 1) -> Tensor:
    """Return 4 x H x W premultiplied RGBA in linear light."""
    generator = torch.Generator().manual_seed(drops.seed)
    size, device = min(height, width), thumbnail.device
    count = max(1, round(drops.coverage * height * width / (math.pi * stretch * (drops.radius * size) ** 2)))
    left, top, glint, elongation, phase = torch.rand(5, count, 1, 1, generator=generator).to(device)
    log_scale, skew, log_gain = torch.randn(3, count, 1, 1, generator=generator).clamp(-2, 2).to(device)
    radius = drops.radius * size * (0.4 * log_scale - 0.16).exp()

    # Each drop is rendered in a window around its center; (u, v) are in units of its radius.
    extents = (math.ceil(2.9 * factor * drops.radius * size) + 1 for factor in (1, stretch))
    x, y = (torch.arange(-extent, extent + 1, device=device) for extent in extents)
    columns, rows = (left * width).long() + x, (top * height).long() + y[:, None]
    v = (rows - top * height) / (radius * stretch * (0.9 + 0.6 * elongation.square()))
    # Dirt on the glass pins the contact line, which distorts the outline.
    distortion = 0.12 * skew * (v + torch.sin(3 * stretch**0.5 * v + 2 * math.pi * phase))
    u = (columns - left * width) / radius + distortion
    distance = torch.hypot(u, v)
    alpha = ((1 - distance) * radius + 0.5).clamp(0, 1)

    grid = torch.stack(torch.broadcast_tensors(left - 0.5 - drops.view * u, top - 0.5 - drops.view * v), -1)
    rgb = F.grid_sample(thumbnail, grid.flatten(0, 1)[None], padding_mode="reflection", align_corners=False)
    rgb = rgb[0].unflatten(1, (count, -1))
    rgb = torch.lerp(rgb, thumbnail.new_tensor(drops.sky**_GAMMA), 0.6 * torch.sigmoid(6 * v - 2))
    # The steep rim reflects light away from the camera.
    rgb = rgb * (0.3 * log_gain).exp() * (1 - 0.6 * distance.clamp(max=1) ** 6)
    if drops.glints:
        # A highlight is a point source, whatever the drop's radius.
        spot = (-(u.square() + (v - 0.4).square()) * radius.square().clamp(max=60)).clamp(min=-30).exp()
        spot = spot / spot.sum((1, 2), keepdim=True).clamp(min=1)
        energy = (glint < drops.glints) * (0.5 * log_gain).exp() * math.pi * max(drops.defocus * size, 2) ** 2
        rgb = rgb + thumbnail.new_tensor(drops.glare)[:, None, None, None] * (energy * spot)

    is_in_frame = (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
    indices = rows.clamp(0, height - 1) * width + columns.clamp(0, width - 1)
    windows = torch.cat([rgb, torch.ones_like(rgb[:1])]) * (alpha * is_in_frame)
    rgba = thumbnail.new_zeros(4, height * width).index_add_(1, indices.flatten(), windows.flatten(1))
    return (rgba / rgba[3].clamp(min=1)).unflatten(1, (height, width))
