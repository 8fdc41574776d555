from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from inference_support import (
    RAINDROP_STORM,
    compute_gain,
    create_torch_derainer,
    render_raindrops,
)
from PIL import Image, ImageFilter
from samples import compute_distance, load_derainer
from skimage import data

from derain import Derainer
from derain.inference.pipeline import estimate_raindrop_correction
from derain.rain import Storm, render_image


@pytest.mark.parametrize("size", [(270, 180), (500, 333)])
def test_best_removes_raindrops_on_both_backends(size):
    with_drops, clean = render_raindrops(*size)
    result = load_derainer("best", int8=False)(with_drops)
    assert compute_gain(with_drops, clean, "best") > 3
    # uint8 is rounded between the stages on the CPU, and not on the device.
    result_16_bit = load_derainer("best", int8=False)(with_drops * np.uint16(257)) / 257
    assert compute_distance(result_16_bit, create_torch_derainer("best")(with_drops)).max() <= 1
    assert (
        compute_distance(
            result_16_bit, create_torch_derainer("best")(with_drops * np.uint16(257)) / 257
        ).max()
        <= 1
    )
    assert (
        compute_distance(result_16_bit, result).max() <= 5
        and compute_distance(result_16_bit, result).mean() < 0.4
    )


@pytest.mark.parametrize("name", ["astronaut", "chelsea", "coffee", "rocket", "hubble_deep_field"])
def test_rain_free_image_gets_no_correction(name):
    image = getattr(data, name)()
    assert estimate_raindrop_correction(image, load_derainer("best")._backend) is None


@pytest.mark.parametrize("blur", [ImageFilter.BoxBlur((0, 3)), ImageFilter.BoxBlur((3, 0)), ImageFilter.BLUR])
def test_blurred_coins_get_no_correction(blur):
    image = np.array(Image.fromarray(data.coins()).convert("RGB").filter(blur))
    assert estimate_raindrop_correction(image, load_derainer("best")._backend) is None


@given(st.tuples(*[st.integers(0, 255)] * 3))
def test_uniform_image_gets_no_correction(color):
    image = np.full((130, 170, 3), color, np.uint8)
    assert estimate_raindrop_correction(image, load_derainer("best")._backend) is None


def test_tiles_map_and_strength_with_raindrops():
    with_drops, best = render_raindrops()[0], load_derainer("best")
    whole = best(with_drops)
    assert compute_distance(Derainer("best", tile=100)(with_drops), whole).max() <= 1
    assert compute_distance(next(best.map([with_drops])), whole).max() <= 1
    assert compute_distance(best.at_strength(0.5)(with_drops), with_drops / 2 + whole / 2).max() <= 1
    assert np.array_equal(best.at_strength(0)(with_drops), with_drops)


def test_best_removes_glints():
    drops = replace(RAINDROP_STORM.drops, coverage=0.15, glints=0.5, blades=6)
    with_drops, clean = render_image(render_raindrops()[1], Storm(drops=drops))
    assert compute_gain(with_drops, clean, "best") > 6
