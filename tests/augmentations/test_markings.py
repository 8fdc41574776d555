"""Text, lane markings and dots, which must not be removed as rain."""

from itertools import product
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont
from samples import load_derainer, render_pedestrians
from skimage import data

from derain.augmentations.markings import render_dot_mask, render_lane_mask, render_text_mask
from derain.evaluation.metrics import compute_studio_luma
from derain.rain import draw_storm, render_image


@given(st.sampled_from([render_text_mask, render_lane_mask, render_dot_mask]), st.integers(0, 2**48))
def test_mask_coverage_is_bounded(render_mask, seed):
    assert 0 < np.mean(render_mask(384, Random(seed))) / 255 < 0.4


def measure_contrast_loss(derain, name, markings, kind):
    """Return the fraction of contrast that `derain` removes from white markings on a darkened image."""
    image = Image.fromarray(getattr(data, name)() // 2).convert("RGB").crop((120, 60, 312, 252))
    alpha = Image.new("L", (768, 768))
    markings(ImageDraw.Draw(alpha))
    alpha = alpha.reduce(4)
    marked, storm = Image.composite(Image.new("RGB", image.size, "white"), image, alpha), draw_storm(kind, 3)
    (rainy, clean), (_, unmarked) = (render_image(np.array(scene), storm) for scene in (marked, image))
    lost, contrast = (
        (compute_studio_luma(clean) - compute_studio_luma(other))[np.array(alpha) > 127].mean()
        for other in (derain(rainy), unmarked)
    )
    return lost / contrast


def draw_dots(draw):
    for row, column in product(range(11), range(8)):
        draw.circle((200 + 48 * column + row % 2 * 24, 180 + 40 * row), 6, 210)


def draw_lanes(draw):
    for offset, dash in product((-300, 40, 380), range(7)):
        near, far = 1 + 0.5 * dash, 1.25 + 0.5 * dash
        corners = [(offset - 9, near), (offset + 9, near), (offset + 9, far), (offset - 9, far)]
        draw.polygon([(384 + x / z, 900 / z - 150) for x, z in corners], 215)


def draw_timestamp(draw):
    draw.text((40, 350), "11/01/2011 11:17:41", 255, ImageFont.load_default(60))


@pytest.mark.parametrize(
    ("model", "markings", "kind", "max_loss"),
    [
        ("best", draw_lanes, "none", 0.01),
        ("best", draw_lanes, "drips", 0.04),
        ("best", draw_lanes, "pelting", 0.04),
        ("best", draw_dots, "drips", 0.05),
        ("best", draw_dots, "spray", 0.25),
        ("best", draw_timestamp, "pelting", 0.02),
        ("fast", draw_lanes, "none", 0.02),
        ("fast", draw_lanes, "drips", 0.1),
        ("fast", draw_lanes, "pelting", 0.12),
        ("fast", draw_timestamp, "pelting", 0.02),
        ("damnet", draw_lanes, "none", 0.07),
        ("damnet", draw_timestamp, "none", 0.05),
    ],
)
def test_shipped_model_preserves_bright_markings(model, markings, kind, max_loss):
    scenes = ["coffee", "astronaut", "grass", "brick"]
    assert (
        np.mean([measure_contrast_loss(load_derainer(model), name, markings, kind) for name in scenes])
        < max_loss
    )


@pytest.mark.parametrize("kind", ["light", "drips"])
def test_best_preserves_gap_between_legs(kind):
    scene = render_pedestrians(stride=5)
    gaps = scene[90:116, :, 0] - 60.0 > render_pedestrians(stride=3)[90:116, :, 0]
    pairs = [render_image(scene, draw_storm(kind, seed)) for seed in range(6)]
    lost = [(clean - load_derainer("best")(rainy).astype(float))[90:116][gaps] for rainy, clean in pairs]
    assert np.mean(lost) < 15  # of about 150 levels
