"""Preservation of bright markings: the fraction of their pixels that lose over half of their contrast.

python benchmarks/markings.py IMAGES [MODEL ...]

Each marking is centered on each image, rainy or rain-free. They share no code with those of training.
"""

import sys
from collections.abc import Callable
from itertools import product
from statistics import fmean

import numpy as np
from flawed import compress_jpeg
from PIL import Image, ImageDraw

from derain import Derainer
from derain.datasets import find_pairs
from derain.evaluation.metrics import compute_studio_luma

SIZE, SCALE = (216, 128), 4
# Each digit's path through its six corners, which are numbered row by row.
PATHS = {"0": "01540", "1": "15", "2": "013245", "4": "02315", "7": "015", "8": "2015423"}


def render_clock() -> Image.Image:
    """Thin seven-segment digits."""
    canvas = Image.new("L", (SCALE * SIZE[0], SCALE * SIZE[1]))
    for index, digit in enumerate("20211117114108"):
        path = [(60 + 50 * index + 28 * (n % 2), 220 + 28 * (n // 2)) for n in map(int, PATHS[digit])]
        ImageDraw.Draw(canvas).line(path, 255, 6)
    return canvas.reduce(SCALE)


def render_lanes() -> Image.Image:
    canvas = Image.new("L", (SCALE * SIZE[0], SCALE * SIZE[1]))
    for offset, dash in product((-340, 60, 430), range(7)):
        near, far = 1 + 0.7 * dash, 1.3 + 0.7 * dash
        corners = [(offset - 9, near), (offset + 9, near), (offset + 9, far), (offset - 9, far)]
        ImageDraw.Draw(canvas).polygon([(430 + x / z, 620 / z - 80) for x, z in corners], 215)
    return canvas.reduce(SCALE)


def render_dots() -> Image.Image:
    canvas = Image.new("L", (SCALE * SIZE[0], SCALE * SIZE[1]))
    for row, column in product(range(10), range(8)):
        ImageDraw.Draw(canvas).circle((250 + 48 * column + row % 2 * 24, 70 + 40 * row), 5, 200)
    return canvas.reduce(SCALE)


MARKINGS: dict[str, Callable[[], Image.Image]] = {
    "a thin clock": render_clock,
    "lane markings": render_lanes,
    "polka dots": render_dots,
}


def measure_loss(derainer: Derainer, image: Image.Image, mask: Image.Image) -> float:
    alpha = Image.new("L", image.size)
    alpha.paste(mask, ((image.width - SIZE[0]) // 2, (image.height - SIZE[1]) // 2))
    marked = compress_jpeg(Image.composite(Image.new("RGB", image.size, "white"), image, alpha))
    contrast = np.maximum(compute_studio_luma(marked) - compute_studio_luma(np.array(image)), 25)
    removed = compute_studio_luma(marked) - compute_studio_luma(derainer(marked))
    return float(np.mean((removed > contrast / 2)[np.array(alpha) > 127]))


def main(directory: str, *models: str) -> None:
    images = [Image.fromarray(pair.read_clean()) for pair in find_pairs(f"dry:{directory}")]
    for model in models or ("best", "fast"):
        derainer = Derainer(model)
        for name, draw in MARKINGS.items():
            print(f"{model}, {name}: {fmean(measure_loss(derainer, image, draw()) for image in images):.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
