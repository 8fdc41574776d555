"""Measure the gain in PSNR on a data set whose rain is made wider, in images of several sizes.

python benchmarks/enlarged.py DATASET [MODEL]

Each pair is upsampled separately. Then the pairs' upsampled center crops are tiled into one large image.
"""

import sys
from collections.abc import Sequence
from itertools import cycle, product
from statistics import fmean

import numpy as np
from PIL import Image, ImageOps

from derain import Derainer
from derain.datasets import find_pairs
from derain.evaluation.metrics import compute_psnr, compute_studio_luma

CROP_SIZE = 240


def upsample(image: Image.Image, factor: int) -> Image.Image:
    return image.resize((image.width * factor, image.height * factor))


def build_mosaic(images: Sequence[Image.Image], factor: int, size: tuple[int, int]) -> Image.Image:
    mosaic = Image.new("RGB", size)
    corners = product(*(range(0, side, CROP_SIZE * factor) for side in size))
    for corner, image in zip(corners, cycle(images)):
        left, top = ((side - CROP_SIZE) // 2 for side in image.size)
        mosaic.paste(upsample(ImageOps.crop(image, (left, top)), factor), corner)
    return mosaic


def main(dataset: str, model: str = "best") -> None:
    derainer = Derainer(model)
    pairs = [[Image.fromarray(image) for image in pair.read()] for pair in find_pairs(dataset)]

    def compute_gain(pair: Sequence[Image.Image]) -> float:
        rainy, clean = map(np.array, pair)
        output, rainy, clean = map(compute_studio_luma, (derainer(rainy), rainy, clean))
        return compute_psnr(output, clean) - compute_psnr(rainy, clean)

    for factor in (1, 2, 3, 4):
        gains = [compute_gain([upsample(image, factor) for image in pair]) for pair in pairs]
        print(f"each pair, {factor}x: {fmean(gains):+.2f} dB")
    for size, factors in (((1920, 1080), (1, 2, 3, 4)), ((4000, 3000), (1, 2, 3, 4, 8))):
        for factor in factors:
            gain = compute_gain([build_mosaic(side, factor, size) for side in zip(*pairs, strict=True)])
            print(f"{size[0]}x{size[1]}, {factor}x: {gain:+.2f} dB")


if __name__ == "__main__":
    main(*sys.argv[1:])
