import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from inference_support import compute_luma_psnr, create_torch_derainer
from samples import compute_distance, load_derainer, make_noise
from skimage import data

from derain import Derainer
from derain.backends import numpy_ops
from derain.inference.dehaze import reduce_haze

SCENE = data.astronaut()[::3, ::3]


def add_haze(image, transmission=0.6):
    return np.rint(image * transmission + 220 * (1 - transmission)).astype(np.uint8)


def dehaze(image, amount=1):
    result = image.copy()
    reduce_haze(result, amount, numpy_ops)
    return result


def test_dehaze_restores_contrast():
    hazy = add_haze(SCENE)
    results = [load_derainer("fast").with_dehaze(amount)(hazy) for amount in (0, 0.5, 1)]
    assert np.array_equal(results[0], load_derainer("fast")(hazy))
    assert results[0].std() < results[1].std() < results[2].std()
    assert compute_luma_psnr(results[2], SCENE) > compute_luma_psnr(results[0], SCENE) + 6


def test_dehaze_adds_no_halo():
    image = np.full((120, 160, 3), 190, np.uint8)
    image[30:90, 50:60] = image[:, 120:] = 90
    result = dehaze(image)
    assert len(np.unique(result)) == 2 and np.ptp(result) > np.ptp(image)


@given(st.tuples(st.integers(1, 150), st.integers(1, 150)), st.floats(0, 1))
def test_dehaze_keeps_gray_neutral_and_monotonic(size, amount):
    image = add_haze(make_noise((*size, 1)))
    result = dehaze(image.repeat(3, 2), amount)
    assert not np.ptp(result, axis=2).any()
    assert (np.diff(result[..., 0].ravel()[image.argsort(None)].astype(int)) >= 0).all()
    assert compute_distance(dehaze(image, amount), result[..., :1]).max() <= 1


@pytest.mark.parametrize("transmission", [0.5, 0.7, 1])
def test_bright_object_does_not_change_other_pixels(transmission):
    frame = add_haze(data.coffee()[::2, ::2], transmission)
    expected = dehaze(frame)[:, 100:]
    for width in (10, 40, 90):
        frame[60:140, :width] = 255
        assert compute_distance(dehaze(frame)[:, 100:], expected).mean() < 1


def test_dehaze_matches_across_tiles_and_backends():
    hazy = add_haze(SCENE)
    expected = Derainer("fast", dehaze=0.8)(hazy)
    assert compute_distance(Derainer("fast", dehaze=0.8, tile=64)(hazy), expected).max() <= 1
    # The CPU rounds to uint8 before the contrast is raised.
    expected = Derainer("fast", dehaze=0.8, int8=False)(hazy)
    assert compute_distance(create_torch_derainer("fast", dehaze=0.8)(hazy), expected).max() <= 2
