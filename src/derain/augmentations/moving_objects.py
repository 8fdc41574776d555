"""Transient content that a temporal network must keep. A clip is T x 3 x S x S, in [0, 1]."""

import math
import string
from random import Random

import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from derain.augmentations.degradations import apply_motion_blur
from derain.augmentations.drawing import convert_mask, make_generator, sample_color
from derain.rain.sampling import log_uniform


def add_moving_objects(clip: Tensor, rng: Random, texture: Tensor) -> Tensor:
    """Add ellipses, poles and lane markings in linear motion, plain or cut from a 3 x S x S `texture`."""
    size, x, times = _get_axes(clip, rng)
    for _ in range(rng.randint(1, 3)):
        width, slant = log_uniform(rng, 1.2, 45), 0.0
        height = 4 * size if width < 6 and rng.random() < 0.4 else width * log_uniform(rng, 0.4, 2)
        if 2 < width < 12 and rng.random() < 0.3:
            height, slant = width * rng.uniform(1, 6), rng.choice([-1, 1]) * rng.uniform(0.5, 2.5)
        speed, heading = log_uniform(rng, 1, 60), rng.uniform(0, 2 * math.pi)
        y_step, x_step = round(speed * math.sin(heading) / 2), round(speed * math.cos(heading))
        # Positions wrap around, so that a fast object is in most frames.
        dy, dx = (
            (axis - rng.uniform(0, size) - times * step) % (1.2 * size) - 0.6 * size
            for axis, step in ((x[:, None], y_step), (x, x_step))
        )
        distance = width - torch.hypot(dx - slant * dy, dy * width / height)
        if rng.random() < (0.6 if width < 8 else 0.15):
            surface = sample_color(clip, rng, 0.8, 1) * rng.random() ** 0.5
        else:
            surface = _translate(texture, times, y_step, x_step)
        clip = torch.lerp(clip, surface, _compute_alpha(distance, rng.uniform(1, 1 + width / 3)))
    return clip


def add_passing_car(clip: Tensor, rng: Random, texture: Tensor) -> Tensor:
    """Add a fast surface whose motion-blurred highlights resemble horizontal rain."""
    size, x, times = _get_axes(clip, rng)
    length, angle = log_uniform(rng, 6, 36), rng.gauss(math.pi / 2, 0.2)
    speed = rng.choice([-1, 1]) * length * rng.uniform(1, 3)
    y_step, x_step = round(speed * math.cos(angle)), round(speed * math.sin(angle))
    surface = apply_motion_blur(texture ** rng.uniform(1, 2), length, angle, rng)
    normal, offset = rng.uniform(0, 2 * math.pi), rng.uniform(-0.2, 0.5) * size
    distance = (x - times * x_step) * math.sin(normal) + (x[:, None] - times * y_step) * math.cos(normal)
    alpha = _compute_alpha(distance + offset, 1 + length * abs(math.cos(normal - angle)))
    return torch.lerp(clip, _translate(surface, times, y_step, x_step), alpha)


def add_balls(clip: Tensor, rng: Random) -> Tensor:
    """Add small discs, mostly white, at unrelated positions in each frame."""
    size, x, _ = _get_axes(clip, rng)
    for _ in range(rng.randint(1, 3)):
        color = sample_color(clip, rng, 0.92 if rng.random() < 0.75 else 0, 1) * rng.uniform(0.8, 1)
        center_x, center_y = (torch.rand(2, len(clip), 1, 1, generator=make_generator(rng)) - 0.5) * size
        distance = 2 + log_uniform(rng, 0.4, 8) - torch.hypot(x - center_x, x[:, None] - center_y)
        clip = torch.lerp(clip, color, _compute_alpha(distance, rng.uniform(0.3, 1.5)))
    return clip


def add_wiper_blade(clip: Tensor, rng: Random) -> Tensor:
    """Add a dark, blurred bar that sweeps across. `clip` may have leading axes."""
    _, x, times = _get_axes(clip, rng)
    angle = rng.gauss(0, 0.6) + times * rng.gauss(0, 0.15)
    position = times * rng.choice([-1, 1]) * log_uniform(rng, 15, 120) + rng.gauss(0, 20)
    distance = log_uniform(rng, 3, 25) - (x * angle.cos() + x[:, None] * angle.sin() - position).abs()
    alpha = _compute_alpha(distance, log_uniform(rng, 1, 20)) * rng.uniform(0.5, 1)
    return torch.lerp(clip, clip.new_tensor(rng.uniform(0, 0.25)), alpha)


def add_timestamp(clip: Tensor, rng: Random) -> Tensor:
    """Overlay lines of digits that change between frames. `clip` may have leading axes."""
    size, font_size, change_probability = clip.shape[-1], rng.randint(10, 28), rng.choice([0.15, 0.4, 1])
    lines = [rng.choices(string.digits + "111:/ ", k=12) for _ in range(rng.randint(1, 3))]
    origin, font = (rng.uniform(-10, size / 3), rng.uniform(0, size / 2)), ImageFont.load_default(font_size)
    masks = []
    for _ in range(clip.shape[-4]):
        for line in lines:
            for _ in range(rng.randint(1, 6) * (rng.random() < change_probability)):
                line[rng.randrange(len(line))] = rng.choice(string.digits + "11")
        canvas = Image.new("L", (size, size))
        ImageDraw.Draw(canvas).text(origin, "\n".join(map("".join, lines)), 255, font, spacing=font_size)
        masks.append(convert_mask(canvas, clip))
    color = clip.new_tensor(rng.choice([(1, 1, 1), (1, 1, 1), (1, 1, 0.2), (0, 0, 0)]))
    return torch.lerp(clip, color[:, None, None], torch.stack(masks)[:, None])


def _get_axes(clip: Tensor, rng: Random) -> tuple[int, Tensor, Tensor]:
    """Return the size, pixel coordinates from the center, and T x 1 x 1 times from a random frame."""
    frame_count, _, size, _ = clip.shape[-4:]
    times = torch.arange(frame_count)[:, None, None] - rng.randrange(frame_count)
    return size, torch.arange(size) - size / 2, times


def _compute_alpha(signed_distance: Tensor, blur: float) -> Tensor:
    return (signed_distance / blur + 0.5).clamp(0, 1)[:, None]


def _translate(texture: Tensor, times: Tensor, y_step: int, x_step: int) -> Tensor:
    return torch.stack([texture.roll((t * y_step, t * x_step), (1, 2)) for t in times.flatten().tolist()])
