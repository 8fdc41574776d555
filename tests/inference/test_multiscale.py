import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from inference_support import (
    compute_gain,
    create_torch_derainer,
    upsample,
)
from samples import compute_distance, load_derainer, load_image, make_rainy_image
from skimage import data

from derain import Derainer, DerainError
from derain.backends import numpy_ops, torch_ops
from derain.catalog import SAMPLE, ModelSpec
from derain.inference import multiscale

PAIR = [image[60:380, 150:450] for image in (load_image(SAMPLE), data.rocket())]


@pytest.fixture
def small_multiscale_threshold(monkeypatch):
    monkeypatch.setattr(ModelSpec, "multiscale_min_size", 50)
    monkeypatch.setattr(multiscale, "_TARGET_SIZE", 20)


def tile_to_square(image, side):
    """Mirror horizontally and repeat vertically, to a square."""
    wide = np.pad(image, [(0, 0), (0, max(0, side - image.shape[1])), (0, 0)], "symmetric")
    return np.pad(wide, [(0, max(0, side - len(image))), (0, 0), (0, 0)], "wrap")[:side, :side]


@pytest.mark.parametrize(("side", "factor"), [(768, 2), (1080, 3), (1200, 4), (2400, 3), (2400, 8)])
def test_wide_streaks_are_removed_at_every_size(side, factor):
    assert compute_gain(
        *(tile_to_square(upsample(image, factor), side) for image in PAIR)
    ) > 0.7 * compute_gain(*PAIR)


@pytest.mark.parametrize("side", [768, 1500])
def test_thin_streaks_score_as_in_single_pass(side, monkeypatch):
    pair = [tile_to_square(image, side) for image in PAIR]
    multiscale_gain = compute_gain(*pair)
    monkeypatch.setattr(ModelSpec, "multiscale_min_size", 9999)
    assert multiscale_gain > compute_gain(*pair) - 0.2


def test_fine_detail_is_preserved():
    checkerboard = np.indices((1280, 1200, 1)).sum(0) % 2 * 12 - 6
    result = load_derainer("fast")((upsample(PAIR[0], 4) + checkerboard).clip(0, 255).astype(np.uint8))
    assert (result * checkerboard).mean() / 36 > 0.8


def test_local_rain_like_texture_is_preserved(monkeypatch):
    image = upsample(PAIR[1], 3)
    image[:150, :150] = upsample(PAIR[0], 3)[:150, :150]
    result = load_derainer("fast")(image)
    monkeypatch.setattr(ModelSpec, "multiscale_min_size", 9999)
    assert np.array_equal(result, load_derainer("fast")(image))


@pytest.mark.parametrize(("model", "min_size"), [("best", 600), ("fast", 750)])
@given(side=st.integers(1, 20_000))
def test_scale_factors_leave_no_gap(model, min_size, side):
    while factor := multiscale.get_scale_factor(load_derainer(model).card, side, 30_000):
        assert 2 <= factor <= (4 if side <= 7000 else 7)
        side = -(-side // factor)
    assert side < min_size


def test_best_is_multiscale_at_720p_and_fast_is_not(monkeypatch):
    pair = [tile_to_square(upsample(image, 3), 720) for image in PAIR]
    multiscale_gain = compute_gain(*pair, "best")
    monkeypatch.setattr(ModelSpec, "multiscale_min_size", 9999)
    assert multiscale_gain > compute_gain(*pair, "best") + 1
    assert not multiscale.get_scale_factor(load_derainer("fast").card, 720, 1280)


@pytest.mark.parametrize(("side", "is_removed"), [(640, False), (1080, True)])
def test_factor_2_requires_change_at_full_size(side, is_removed):
    def darken_downsampled(image):
        image -= 10 / 255 * (len(image) < side)

    for ops, image in (
        (numpy_ops, np.zeros((side, side, 3), "f4")),
        (torch_ops, torch.zeros(side, side, 1, 3)),
    ):
        image += 100 / 255
        multiscale.run_multiscale(image, load_derainer("best").card, ops, darken_downsampled)
        assert np.allclose(np.asarray(image) * 255, 90 if is_removed else 100)


@pytest.mark.usefixtures("small_multiscale_threshold")
@pytest.mark.parametrize(
    "image",
    [
        make_rainy_image(45, 400),
        make_rainy_image(45, 400)[..., 0],
        make_rainy_image(45, 400) * np.uint16(257),
    ],
)
def test_tiles_strength_and_rain_layer_at_two_scales(image):
    image = image[:20, :150].repeat(3, 0).repeat(3, 1)
    level = np.iinfo(image.dtype).max // 255
    whole, rain = image.copy(), np.empty_like(image)
    load_derainer("fast").in_place(whole, rain)
    assert compute_distance(Derainer("fast", tile=100)(image), whole).max() <= level
    assert compute_distance(next(load_derainer("fast").map([image])), whole).max() <= level
    assert compute_distance(rain, (image.astype(int) - whole).clip(0)).max() <= level
    assert (
        compute_distance(load_derainer("fast").at_strength(0.5)(image), image / 2 + whole / 2).max() <= level
    )
    assert np.array_equal(load_derainer("fast").at_strength(0)(image), image)


@pytest.mark.parametrize("min_size", [200, 750], ids=["three scales", "two scales"])
def test_device_batch_matches_cpu(min_size, monkeypatch):
    monkeypatch.setattr(ModelSpec, "multiscale_min_size", min_size)
    monkeypatch.setattr(multiscale, "_TARGET_SIZE", min_size // 2)
    images = [upsample(image, 3)[:770, :811] for image in PAIR]
    results = create_torch_derainer("fast").map(images)
    for image, result in zip(images, results, strict=True):
        errors = compute_distance(result, load_derainer("fast", int8=False)(image))
        assert errors.max() <= 2 and errors.mean() < 0.3


@pytest.mark.usefixtures("small_multiscale_threshold")
def test_overflow_on_device_is_reported():
    model_runner = create_torch_derainer("fast")
    model_runner._backend._network.head.bias[:48] = torch.inf
    with pytest.raises(DerainError, match="not finite"):
        model_runner(make_rainy_image(60, 60))
