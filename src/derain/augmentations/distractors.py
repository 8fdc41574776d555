"""Scene content that resembles raindrops or streaks, and must stay in the target.

Each function maps a 3 x H x W scene in [0, 1] to the same shape.
"""

import math
import string
from itertools import product
from random import Random

import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from derain.augmentations.drawing import convert_mask, make_coordinates, make_generator, sample_color
from derain.rain.camera import apply_defocus


def add_bokeh(scene: Tensor, rng: Random) -> Tensor:
    """Defocus the background, often with point lights. Unlike drops, their discs lie behind the subject."""
    height, width = scene.shape[1:]
    light = scene**2.2 * rng.choice([1, rng.uniform(0.1, 1)])
    radius = height * rng.uniform(0.012, 0.05)
    for _ in range(rng.choice([0, rng.randint(1, 6), rng.randint(5, 30)])):
        lamp = sample_color(scene, rng, 0.3, 1)[:, 0, 0] * radius**2 * rng.uniform(0.2, 3)
        light[:, rng.randrange(height * 2 // 3), rng.randrange(width)] += lamp
    x, y = make_coordinates(scene)
    dx = (x / width - rng.random()) * rng.uniform(0.5, 1.5)
    outline = torch.hypot(dx, (y / height - rng.uniform(0.5, 1)) * 0.8)
    subject = ((rng.uniform(0.25, 0.5) - outline) * height).clamp(0, 1)
    return torch.lerp(apply_defocus(light, radius).clamp(0, 1) ** (1 / 2.2), scene, subject)


def add_night_lights(scene: Tensor, rng: Random) -> Tensor:
    """Darken the scene and add stars and distant lamps. Unlike drops, they are points with a glow."""
    x, y = make_coordinates(scene)
    scene = scene * rng.choice([0.03, rng.uniform(0.05, 0.4)]) + rng.uniform(0, 0.08)
    for _ in range(round(5 * 20 ** rng.random())):
        size, aspect = 0.4 * 16 ** (rng.random() ** 2), rng.uniform(0.5, 2)
        dx, dy = x - rng.uniform(0, len(x)), y - rng.uniform(0, len(y))
        distance = dx.square() * aspect + dy.square() / aspect
        light = sample_color(scene, rng, 0.6, 1) * rng.uniform(0.2, 1.3)
        scene = scene + light / (1 + distance / size**2).square()
    noise = torch.rand(scene.shape[1:], generator=make_generator(rng)).to(scene.device)
    faint = noise ** rng.uniform(30, 400)
    return (scene + rng.choice([0, 1, 2]) * apply_defocus(faint[None], rng.uniform(0.5, 1.5))).clamp(0, 1)


def add_round_objects(scene: Tensor, rng: Random) -> Tensor:
    """Draw coins, fruit or dots. Unlike drops, they are opaque and as sharp as their background."""
    height, width = scene.shape[1:]
    x, y = make_coordinates(scene)
    radius, jitter = height * rng.uniform(0.025, 0.11), rng.random()
    spacing, alpha = radius * rng.uniform(2.3, 4.5), torch.zeros_like(scene[0])
    for row, column in product(range(math.ceil(height / spacing)), range(math.ceil(width / spacing))):
        left, top = (spacing * (index + 0.5 + jitter * rng.uniform(-0.3, 0.3)) for index in (column, row))
        disc = (radius * rng.uniform(0.7, 1.1) - torch.hypot(x - left, y - top)).clamp(0, 1)
        alpha = torch.maximum(alpha, disc * rng.uniform(0.7, 1))
    tint = sample_color(scene, rng, rng.choice([0.3, 0.8, 1]), 1)
    grain = scene.mean(0) - scene.mean()
    objects = tint * (rng.uniform(0.45, 0.9) + rng.uniform(0, 0.6) * grain.flip(0))
    scene = torch.lerp(rng.uniform(0.03, 0.4) + rng.uniform(0, 0.3) * grain.expand_as(scene), objects, alpha)
    return apply_defocus(scene, rng.choice([0, rng.uniform(0.5, 2.5)])).clamp(0, 1)


def add_bars(scene: Tensor, rng: Random) -> Tensor:
    """Draw railings or wires: thin and bright like rain, but periodic and continuous."""
    x, y = make_coordinates(scene)
    angle = rng.gauss(0, 0.15) if rng.random() < 0.7 else rng.uniform(0, math.pi)
    color = sample_color(scene, rng, 0.88, 1) * rng.choice([rng.uniform(0.6, 1), rng.random()])
    for heading in (0, rng.gauss(math.pi / 2, 0.25))[: rng.randint(1, 2)]:
        spacing = 3 * 15 ** rng.random()
        width = min(rng.uniform(0.7, 3.5), spacing / 2)
        u = x * math.cos(angle + heading) + y * math.sin(angle + heading)
        u = u / (1 + y * rng.gauss(0, 0.0015)).clamp(min=0.5) + rng.uniform(0, spacing)
        bars = ((width + 1) / 2 - (u % spacing - spacing / 2).abs()).clamp(0, 1)
        scene = torch.lerp(scene, color, bars * rng.uniform(0.6, 1))
    return scene


def add_poles(scene: Tensor, rng: Random) -> Tensor:
    """Draw masts or cables: single lines, longer than any streak."""
    x, y = make_coordinates(scene)
    for _ in range(rng.randint(1, 3)):
        u = x - rng.uniform(0, len(x)) + (y - len(y) / 2) * rng.gauss(0, 0.15)
        pole = (rng.uniform(0.9, 2.2) - u.abs()).clamp(0, 1)
        scene = torch.lerp(scene, sample_color(scene, rng, 0.85, 1) * rng.uniform(0.3, 1), pole)
    return scene


def add_strands(scene: Tensor, rng: Random) -> Tensor:
    """Draw grass or fur: curved lines of varied heading that both brighten and darken the scene."""
    height, width = scene.shape[1:]
    canvas = Image.new("L", (2 * width, 2 * height), 128)
    draw = ImageDraw.Draw(canvas)
    mean_angle, length, angle_sigma = rng.gauss(0, 0.5), rng.uniform(8, 30), rng.uniform(0.2, 0.6)
    for _ in range(round(height * width / length / rng.uniform(2, 6))):
        points, angle = (
            [(rng.uniform(0, 2 * width), rng.uniform(0, 2 * height))],
            rng.gauss(mean_angle, angle_sigma),
        )
        curvature = rng.gauss(0, 0.2)
        for heading in (angle - curvature, angle, angle + curvature):
            x, y = points[-1]
            points.append((x + length * math.sin(heading), y + length * math.cos(heading)))
        draw.line(points, fill=rng.randint(0, 255), width=rng.randint(2, 4))
    return scene * (1 + rng.uniform(0.4, 1.4) * (convert_mask(canvas.reduce(2), scene) - 0.5))


def add_text(scene: Tensor, rng: Random) -> Tensor:
    """Draw one to four lines of bright text."""
    height, width = scene.shape[1:]
    size, canvas = rng.randint(9, 30), Image.new("L", (width, height))
    letters = string.ascii_letters + string.digits + "Iil1/  " * 2
    lines = "\n".join("".join(rng.choices(letters, k=2 * width // size)) for _ in range(rng.randint(1, 4)))
    corner = (rng.uniform(-size, width / 2), rng.uniform(-size, height - size))
    ImageDraw.Draw(canvas).text(corner, lines, fill=255, font=ImageFont.load_default(size))
    return torch.lerp(scene, sample_color(scene, rng, 0.85, 1), convert_mask(canvas, scene))
