"""Timestamps, signs, lane markings and rows of lamps: small and bright like rain, but regular."""

import string
from itertools import product
from random import Random

import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from derain.augmentations.drawing import convert_mask
from derain.rain.sampling import log_uniform

_SCALE = 3  # supersampling factor


def add_markings(scene: Tensor, rng: Random) -> Tensor:
    """Draw white, tinted or yellow text, dashed lines or dots over a 3 x S x S scene."""
    render_mask = rng.choices([render_text_mask, render_lane_mask, render_dot_mask], [4, 4, 2])[0]
    alpha = convert_mask(render_mask(scene.shape[2] * _SCALE, rng).reduce(_SCALE), scene)
    yellow, tinted = [1, rng.uniform(0.7, 1), rng.uniform(0.1, 0.6)], [rng.uniform(0.85, 1) for _ in range(3)]
    color = scene.new_tensor(rng.choices([[1, 1, 1], tinted, yellow], [6, 3, 1])[0])[:, None, None]
    if rng.random() < 0.4:  # a low-contrast background, such as a sign or asphalt
        scene = torch.lerp(scene, scene.mean((1, 2), keepdim=True) * rng.uniform(0.3, 1), rng.uniform(0.5, 1))
    return torch.lerp(scene, color, alpha * rng.choice([1, 1, rng.uniform(0.5, 1)]))


def render_text_mask(size: int, rng: Random) -> Image.Image:
    """Return a size x size mask of text. Pillow has one typeface, so weight, width and shear vary."""
    font_size, aspect = round(_SCALE * log_uniform(rng, 9, 24)), log_uniform(rng, 0.8, 1.4)
    font, stroke = ImageFont.load_default(font_size), rng.choice([0, 0, rng.uniform(0, 0.04) * font_size])
    canvas = Image.new("L", (round(size * aspect), size))
    draw, top = ImageDraw.Draw(canvas), rng.uniform(-font_size / 2, size / 2)
    pitch, leading = rng.choice([0, rng.uniform(0.55, 0.75) * font_size]), rng.uniform(1.1, 2.2) * font_size
    # Digits and the thinnest letters resemble streaks most.
    letters = rng.choice([string.digits + "111/:-. ", string.ascii_letters + "Iilt1/    " * 3])
    for row in range(rng.randint(1, 5)):
        left = rng.uniform(-font_size, size / 3)
        for letter in rng.choices(letters, k=rng.randint(4, 24)):
            width = pitch or font.getlength(letter) + 2 * stroke
            draw.text((left + width / 2, top + row * leading), letter, 255, font, "ma", stroke_width=stroke)
            left += width
    x_shear, y_shear = (rng.choice([0, 0, rng.uniform(low, 0.3)]) for low in (0, -0.3))
    matrix = (aspect, x_shear, -x_shear * size / 2, y_shear, 1, -y_shear * size / 2)
    return canvas.transform((size, size), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)


def render_lane_mask(size: int, rng: Random) -> Image.Image:
    """Return a size x size mask of dashed lines in perspective. The horizon may lie far above the image."""
    canvas = Image.new("L", (size, size))
    draw, horizon = ImageDraw.Draw(canvas), size * log_uniform(rng, 0.9, 8)
    vanishing_x, bend = rng.gauss(size / 2, horizon / 5), rng.choice([0, rng.gauss(0, 0.1 * size)])
    width, period = _SCALE * log_uniform(rng, 1.2, 6), _SCALE * log_uniform(rng, 14, 90) / horizon
    duty_cycle = rng.uniform(0.3, 0.65)

    def project(x: float, depth: float) -> tuple[float, float]:
        y = size - horizon + horizon / depth
        return vanishing_x + (x - vanishing_x) / depth + bend * (1 - y / size) ** 2, y

    lane_width, center = _SCALE * log_uniform(rng, 22, 100), rng.uniform(0.2, 0.8) * size
    for line in range(count := rng.randint(1, 5)):
        x, near = center + lane_width * (line - count // 2), 1 / (1 + period * rng.random())
        while near < 6:
            far = near + period * duty_cycle
            outline = [(x, near), (x + width, near), (x + width, far), (x, far)]
            draw.polygon([project(*point) for point in outline], 255)
            near += period
    return canvas


def render_dot_mask(size: int, rng: Random) -> Image.Image:
    """Return a size x size mask of a dot grid, such as rivets, lamps or distant windows."""
    canvas = Image.new("L", (size, size))
    draw, pitch = ImageDraw.Draw(canvas), _SCALE * log_uniform(rng, 6, 22)
    radius, leading = min(_SCALE * log_uniform(rng, 0.7, 2.4), pitch / 4), pitch * log_uniform(rng, 0.6, 1.6)
    rows, columns = (rng.randint(4, 4 + round(size / step)) for step in (leading, pitch))
    left, top = (rng.uniform(0.3, 0.7) * size for _ in range(2))
    stagger, dropout = rng.choice([0, 0.5]), rng.choice([0, 0, 0.2])
    x_shear, y_shear = (rng.choice([0, rng.gauss(0, 0.25)]) for _ in range(2))
    for row, column in product(range(rows), range(columns)):
        x, y = (column - columns / 2 + row % 2 * stagger) * pitch, (row - rows / 2) * leading
        if rng.random() >= dropout:
            draw.circle((left + x + x_shear * y, top + y + y_shear * x), radius, 255)
    return canvas
