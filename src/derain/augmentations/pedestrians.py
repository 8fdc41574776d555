"""Pedestrians. The gap that opens between two dark legs is thin, bright and transient, like a streak."""

import math
from random import Random

import torch
from PIL import Image, ImageDraw
from torch import Tensor

from derain.augmentations.drawing import convert_mask
from derain.rain.sampling import log_uniform

_SCALE = 3  # supersampling factor


def add_pedestrians(scene: Tensor, rng: Random) -> Tensor:
    """Draw two to six walking figures over a 3 x S x S scene."""
    return add_moving_pedestrians(scene[None], rng)[0]


def add_moving_pedestrians(frames: Tensor, rng: Random) -> Tensor:
    """Draw two to six figures that walk through N x 3 x S x S consecutive frames."""
    if rng.random() < 0.5:  # a bright, low-contrast pavement
        frames = torch.lerp(frames, frames.new_tensor(rng.uniform(0.45, 0.9)), rng.uniform(0.4, 0.95))
    size = frames.shape[2] * _SCALE
    for _ in range(rng.randint(2, 6)):
        height, girth = _SCALE * log_uniform(rng, 28, 150), rng.uniform(0.8, 1.25)
        x, y = rng.uniform(0, size), rng.uniform(0, 0.8 * size)
        phase, speed = rng.uniform(0, 2 * math.pi), log_uniform(rng, 0.12, 0.8)
        # A heading of 0 is toward the camera, and pi / 2 is parallel to the image plane.
        heading = rng.uniform(0, 2 * math.pi)
        stride, steps = 0.13 * height * math.sin(heading), [speed * index for index in range(len(frames))]
        poses = [_render_pose(size, (x + stride * t, y), height, girth, heading, phase + t) for t in steps]
        blur = rng.choice([1, 1, 2])
        for part in zip(*poses, strict=True):
            gray = log_uniform(rng, 0.01, 0.25) if rng.random() < 0.75 else rng.uniform(0.3, 1)
            color = frames.new_tensor([gray * rng.uniform(0.75, 1) for _ in range(3)])[:, None, None]
            masks = (mask.reduce(_SCALE * blur).resize(frames.shape[2:]) for mask in part)
            alpha = torch.stack([convert_mask(mask, frames) for mask in masks])
            frames = torch.lerp(frames, color, alpha[:, None])
    return frames


def _render_pose(
    size: int, hips: tuple[float, float], height: float, girth: float, heading: float, phase: float
) -> tuple[Image.Image, Image.Image]:
    """Return masks of the legs and of the upper body. Lengths are fractions of `height`."""
    lower, upper = Image.new("L", (size, size)), Image.new("L", (size, size))

    def draw_limb(canvas: Image.Image, dx: float, dy: float, bones: list[tuple[float, float, float]]) -> None:
        """Each bone is (length, forward angle from vertical, thickness)."""
        draw = ImageDraw.Draw(canvas)
        x, y = hips[0] + height * dx * math.cos(heading), hips[1] + height * dy
        for length, swing, thickness in bones:
            start, width = (x, y), height * girth * thickness
            x += height * length * math.sin(swing) * math.sin(heading)
            y += height * length * math.cos(swing)
            draw.line([start, (x, y)], 255, round(width))
            draw.circle((x, y), width / 2, 255)

    draw_limb(upper, 0, -0.42, [(0, 0, 0.11)])
    draw_limb(upper, 0, -0.35, [(0.3, 0, 0.19)])
    for sign in (-1, 1):
        swing, bend = 0.4 * sign * math.sin(phase), 0.8 * max(0, sign * math.cos(phase))
        draw_limb(lower, 0.052 * sign, 0, [(0.24, swing, 0.085), (0.23, swing - bend, 0.065)])
        draw_limb(upper, 0.14 * sign, -0.32, [(0.17, -swing, 0.06), (0.17, 0.25 - 1.5 * swing, 0.045)])
    return lower, upper
