"""Preservation of degraded rain-free images: the median and the worst PSNR against the input.

python benchmarks/flawed.py IMAGES [MODEL ...]

The degradations are simpler than those of training, and share no code with them.
"""

import io
import sys
from collections.abc import Callable
from statistics import median

import numpy as np
from PIL import Image, ImageFilter

from derain import Derainer
from derain.datasets import find_pairs
from derain.datasets.images import RgbImage
from derain.evaluation.metrics import compute_psnr, compute_studio_luma

DEGRADATIONS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "shaken up and down": lambda image: image.filter(ImageFilter.BoxBlur((0, 3))),
    "shaken sideways": lambda image: image.filter(ImageFilter.BoxBlur((3, 0))),
    "out of focus": lambda image: image.filter(ImageFilter.GaussianBlur(2)),
    "twice as bright": lambda image: image.point(lambda value: min(255, 2 * value)),
}


def compress_jpeg(image: Image.Image) -> RgbImage:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=90)
    return np.array(Image.open(file))


def main(directory: str, *models: str) -> None:
    images = [Image.fromarray(pair.read_clean()) for pair in find_pairs(f"dry:{directory}")]
    for model in models or ("best", "fast"):
        derainer = Derainer(model)
        for name, degrade in DEGRADATIONS.items():
            inputs = [compress_jpeg(degrade(image)) for image in images]
            scores = [
                compute_psnr(compute_studio_luma(derainer(image)), compute_studio_luma(image))
                for image in inputs
            ]
            print(f"{model}, {name}: {median(scores):.1f}, {min(scores):.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
