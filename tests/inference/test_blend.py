import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from inference_support import create_torch_derainer, render_raindrops
from PIL import Image, ImageOps
from samples import compute_distance, load_derainer, make_noise, make_rainy_image

from derain.errors import UsageError

LEFT_HALF = np.indices((48, 64))[1] < 32


@given(
    st.sampled_from(["u1", "u2", ">u2", "f2", "f4", "f8"]),
    st.sampled_from([(), (2,), (3,), (4,)]),
    st.sampled_from([0.3, 1]),
    st.sampled_from([0, 1]),
)
def test_black_mask_pixels_are_exact(dtype, channels, strength, dehaze):
    image, mask = make_noise((48, 64, *channels), dtype), make_noise((48, 64), seed=1) > 128
    result, rain = image.copy(), np.empty_like(image)
    load_derainer("fast").at_strength(strength).with_dehaze(dehaze).in_place(result, rain, mask)
    assert np.array_equal(result[~mask], image[~mask]) and not np.array_equal(result, image)
    assert not np.atleast_3d(rain)[~mask][:, 0].any()


def test_mask_covers_raindrop_stage():
    image = render_raindrops()[0]
    mask = np.indices(image.shape[:2])[1] < 100
    expected = np.where(mask[..., None], load_derainer("best")(image), image)
    assert np.array_equal(load_derainer("best")(image, mask), expected)


def test_gray_mask_scales_residual():
    image, mask = make_rainy_image() / 255, make_noise((48, 64), "f4")
    expected = image + 0.5 * mask[..., None] * (load_derainer("fast")(image) - image)
    assert np.allclose(load_derainer("fast").at_strength(0.5)(image, mask), expected, atol=1e-6)


def draw_on_transparent_layer(level, alpha):
    return Image.fromarray(np.dstack([np.full((48, 64), level, np.uint8), alpha * np.uint8(255)]))


@pytest.mark.parametrize(
    "mask",
    [
        LEFT_HALF * np.uint8(255),
        LEFT_HALF * np.uint16(65535),
        LEFT_HALF[..., None] * 1.0,
        *(Image.fromarray(LEFT_HALF).convert(mode) for mode in ("1", "L", "P", "RGB", "RGBA")),
        Image.fromarray(LEFT_HALF * np.uint16(65535)),
        draw_on_transparent_layer(255, LEFT_HALF),
        draw_on_transparent_layer(0, ~LEFT_HALF),
    ],
)
def test_mask_types_are_equivalent(mask):
    fast = load_derainer("fast", int8=False)
    expected = np.where(LEFT_HALF[..., None], fast(make_rainy_image()), make_rainy_image())
    assert np.array_equal(fast(make_rainy_image(), mask), expected)
    assert compute_distance(create_torch_derainer("fast")(make_rainy_image(), mask), expected).max() <= 1


def test_mask_is_upright_for_rotated_pil_image():
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(make_rainy_image())).save("a.png", exif=exif)
    result = ImageOps.exif_transpose(load_derainer("fast")(Image.open("a.png"), LEFT_HALF))
    assert np.array_equal(result, load_derainer("fast")(make_rainy_image(), LEFT_HALF))


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        (LEFT_HALF.T, "height and width"),
        (LEFT_HALF * 255.0, "from 0 to 1"),
        (LEFT_HALF * np.nan, "from 0 to 1"),
        (LEFT_HALF * np.uint8(1), "white is 255"),
        (LEFT_HALF * 255, "not int"),
        ("mask.png", "not str"),
    ],
)
def test_invalid_mask_raises_usage_error(mask, cause):
    with pytest.raises(UsageError, match=cause):
        load_derainer("fast")(make_rainy_image(), mask)


def test_strength_0_runs_no_network(monkeypatch):
    model_runner = load_derainer("best").at_strength(0).with_dehaze(1)
    monkeypatch.delattr("derain.backends.onnx_session.OnnxSession.run")
    assert np.array_equal(model_runner(make_rainy_image(130, 130)), make_rainy_image(130, 130))
