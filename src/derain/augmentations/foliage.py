"""Foliage, whose specular highlights mask short streaks and which is rare in the training images."""

import math
from functools import cache
from random import Random

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw
from torch import Tensor

from derain.rain.sampling import log_uniform

_TEXTURE_COUNT, _SIZE = 48, 160


def add_foliage(scene: Tensor, rng: Random) -> Tensor:
    """Draw leaves over most of a 3 x H x W scene."""
    height, width = scene.shape[1:]
    texture = _render_leaf_texture(rng.randrange(_TEXTURE_COUNT), scene.device)
    texture = texture.rot90(rng.randrange(4), (1, 2)).roll([rng.randrange(_SIZE) for _ in range(2)], (1, 2))
    diffuse, specular = texture.tile(math.ceil(height / _SIZE), math.ceil(width / _SIZE))[:, :height, :width]
    green = scene.new_tensor([rng.uniform(0.45, 0.95), 1, rng.uniform(0.3, 0.7)]) * rng.uniform(0.45, 0.85)
    coarse = scene.new_tensor([rng.random() for _ in range(50)]).view(1, 2, 5, 5)
    outline, light = F.interpolate(coarse, (height, width), mode="bicubic")[0]
    leaves = (green[:, None, None] * diffuse + 0.43 * specular) * (0.4 + 0.8 * light)
    return torch.lerp(scene, leaves.clamp(0, 1), (20 * (outline - 0.25)).clamp(0, 1))


@cache
def _render_leaf_texture(index: int, device: torch.device) -> Tensor:
    """Return the diffuse and specular maps of overlapping leaves, rendered with 2x supersampling."""
    rng, canvas_size = Random(f"hedge {index}"), 2 * _SIZE
    canvas, size = Image.new("RGB", (canvas_size, canvas_size), (12, 0, 0)), log_uniform(rng, 2.2, 8)
    draw = ImageDraw.Draw(canvas)
    for _ in range(round(0.6 * (canvas_size / size) ** 2)):
        center = complex(rng.uniform(0, canvas_size), rng.uniform(0, canvas_size))
        tip = size * 1j ** rng.uniform(0, 2)
        major, minor = tip * rng.uniform(0.5, 1.5), 1j * tip * rng.uniform(0.35, 1)
        corners = [center + offset for offset in (major, minor, -major, -minor)]
        fill = (round(255 * rng.random() ** 1.3), round(255 * rng.random() ** 6), 0)
        draw.polygon([(corner.real, corner.imag) for corner in corners], fill=fill)
    return torch.tensor(np.array(canvas.reduce(2))[..., :2], device=device).permute(2, 0, 1) / 255
