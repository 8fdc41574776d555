"""Round airborne drops, and rain-free specks that resemble them."""

from random import Random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from samples import load_derainer
from skimage.data import coffee, hubble_deep_field

from derain.augmentations.foliage import add_foliage
from derain.evaluation.metrics import compute_psnr, compute_studio_luma
from derain.rain import draw_storm, render_image
from derain.training.validation import to_uint8_image


def compute_luma_psnr(result, clean):
    return compute_psnr(compute_studio_luma(result), compute_studio_luma(clean))


def test_best_removes_round_drops():
    pairs = [render_image(coffee()[100:292, 200:456], draw_storm("beads", seed)) for seed in range(6)]
    assert (
        np.mean(
            [
                compute_luma_psnr(load_derainer("best")(rainy), clean) - compute_luma_psnr(rainy, clean)
                for rainy, clean in pairs
            ]
        )
        > 3.5
    )


def test_best_preserves_stars():
    stars = hubble_deep_field()[:300, :400]
    assert compute_luma_psnr(load_derainer("best")(stars), stars) > 50


@pytest.mark.parametrize("seed", range(6))
def test_best_preserves_canopy_gaps(seed):
    generator = torch.Generator().manual_seed(seed)
    noises = (torch.randn(1, 1, 240 // size, 320 // size, generator=generator) for size in (4, 12, 120))
    fine, medium, coarse = (F.interpolate(noise, (240, 320), mode="bicubic")[0] for noise in noises)
    gaps = F.avg_pool2d((fine + 0.5 * medium + 0.8 * coarse > 1.9).float(), 2)
    leaves = 0.4 * add_foliage(torch.full((3, 120, 160), 0.3), Random(seed))
    canopy = to_uint8_image(leaves.lerp(torch.tensor([0.75, 0.82, 0.9])[:, None, None], gaps))
    assert compute_luma_psnr(load_derainer("best")(canopy), canopy) > 45
