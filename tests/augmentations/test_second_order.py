"""Second-order degradation: images that were cropped, resized or recompressed after capture."""

import io
from dataclasses import replace
from random import Random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from samples import load_derainer, load_image, make_noise
from skimage.data import chelsea

from derain.augmentations.second_order import apply_second_order_degradation
from derain.rain import draw_storm, render_image

seeds = st.integers(0, 2**48)


@given(seeds, st.integers(16, 70))
def test_views_are_degraded_identically_and_deterministically(seed, size):
    views = torch.tensor(make_noise((3, size, size))).expand(2, -1, -1, -1) / 255
    degraded = apply_second_order_degradation(views, Random(seed))
    assert degraded.shape == views.shape and torch.equal(degraded[0], degraded[1])
    assert torch.equal(degraded, apply_second_order_degradation(views, Random(seed)))
    assert torch.equal(degraded, (degraded * 255).round().clamp(0, 255) / 255)


@given(seeds)
def test_streak_stays_in_rainy_view_only(seed):
    views = torch.full((2, 3, 48, 48), 0.3)
    views[0, :, 14:34, 23:25] = 0.8
    rainy, clean = apply_second_order_degradation(views, Random(seed))
    streak = (rainy - clean).mean(0)[18:34, 18:34] > 0.08
    assert streak.sum() > 10 and abs(clean[:, 18:34, 18:34][:, streak].mean() - clean.mean()) < 0.025


@pytest.mark.parametrize("model", ["best", "fast"])
@pytest.mark.parametrize("kind", ["curtain", "grain", "pelting"])
def test_shipped_model_is_robust_to_shifted_jpeg_grid(model, kind):
    def measure_removed_rain(image):
        return np.diff(load_derainer(model)(image).astype(float) - image, axis=1).std()

    ratios = []
    for seed in range(6):
        rainy, _ = render_image(chelsea()[40:232, 100:292], replace(draw_storm(kind, seed), camera=None))
        Image.fromarray(rainy).save(file := io.BytesIO(), "JPEG", quality=75)
        ratios.append(measure_removed_rain(load_image(file)[3:, 3:]) / measure_removed_rain(load_image(file)))
    assert np.median(ratios) > 0.88
