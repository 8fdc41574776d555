import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from inference_support import (
    compute_gain,
    compute_luma_psnr,
)
from PIL import Image, ImageOps
from samples import compute_distance, load_derainer, load_image, make_noise, make_rainy_image
from skimage import data

import derain
from derain.catalog import DERAINERS, SAMPLE

every_model = pytest.mark.parametrize("model", DERAINERS)


def test_public_names():
    assert {"DerainError", "Derainer", "Steadier", "remove_rain"} <= set(derain.__all__)
    public = {name for name in dir(load_derainer("fast")) if not name.startswith("_")}
    assert public == {
        "at_strength",
        "card",
        "dehaze",
        "notices",
        "with_dehaze",
        "device",
        "in_place",
        "int8",
        "map",
        "shared_by",
        "strength",
        "threads",
    }
    assert np.array_equal(derain.remove_rain(make_rainy_image()), load_derainer("best")(make_rainy_image()))


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import derain.cli", {"numpy", "onnxruntime", "torch", "pyvips", "rich"}),
        ("import derain.processing.runner, derain.evaluation.scores", {"torch", "onnx", "av"}),
        ("import derain.inference.pipeline, derain.backends.torch", {"onnxruntime"}),
        ("import derain.cli, derain.training.loop, derain.export.exporter", {"onnxruntime", "pyvips", "av"}),
    ],
)
def test_imports_are_lazy(code, absent):
    process = subprocess.run(
        [sys.executable, "-c", f"{code}, sys; print(*sys.modules)"], capture_output=True, check=True
    )
    assert not absent & set(process.stdout.decode().split())


@every_model
def test_removes_rain_and_preserves_rain_free_image(model):
    image, scene = load_image(SAMPLE)[100:400, 150:450], data.rocket()[100:400, 150:450]
    assert compute_gain(image, scene, model) > 6
    rain_free = data.chelsea()
    assert compute_luma_psnr(load_derainer(model)(rain_free), rain_free) > {"phmnet": 32, "damnet": 35}.get(
        model, 45
    )


@every_model
@given(
    size=st.tuples(st.integers(1, 70), st.integers(1, 70)),
    channels=st.sampled_from([(), (1,), (2,), (3,), (4,)]),
    dtype=st.sampled_from(["u1", "u2", ">u2", "f2", "f4", "f8"]),
)
@example(size=(1, 1), channels=(3,), dtype="u1")
def test_output_has_input_shape_and_dtype(model, size, channels, dtype):
    image = make_noise(size + channels, dtype)
    image.flags.writeable = False
    result = load_derainer(model)(image)
    assert (result.shape, result.dtype) == (image.shape, image.dtype)
    assert np.array_equal(load_derainer(model, strength=0)(image), image)
    if channels in ((2,), (4,)):
        assert np.array_equal(result[..., -1], image[..., -1])


def test_bit_depths_agree():
    fast, image = load_derainer("fast"), make_rainy_image()
    assert compute_distance(fast(image / 255) * 255, fast(image)).max() < 0.51
    assert compute_distance(fast(image.astype(np.uint16) * 257) / 257, fast(image)).max() < 0.51


def test_strength_scales_residual():
    image = make_rainy_image() / 255
    assert np.allclose(
        load_derainer("fast", strength=0.5)(image), (image + load_derainer("fast")(image)) / 2, atol=1e-6
    )


@pytest.mark.parametrize(
    ("mode", "result"),
    [(mode, mode) for mode in ("RGB", "RGBA", "L", "LA", "I;16")]
    + [("P", "RGB"), ("CMYK", "RGB"), ("1", "L")],
)
def test_pil_input_gives_pil_output(mode, result):
    image = Image.fromarray(make_rainy_image()).convert("L" if mode == "I;16" else "RGB").convert(mode)
    image.info["dpi"] = (300, 300)
    output = load_derainer("fast")(image)
    assert (output.mode, output.size, output.info["dpi"]) == (result, image.size, (300, 300))


def test_pil_exif_orientation_is_applied():
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(make_rainy_image())).save("a.png", exif=exif)
    output = load_derainer("fast")(Image.open("a.png"))
    assert np.array_equal(ImageOps.exif_transpose(output), load_derainer("fast")(make_rainy_image()))


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (np.zeros((3, 20, 20), np.uint8), "H x W"),
        (np.zeros((0, 5, 3), np.uint8), "H x W"),
        (np.zeros((5, 5), np.int64), "uint8, uint16 or float"),
        (np.full((5, 5), 200.0), "from 0 to 1"),
        (np.full((5, 5), np.nan), "from 0 to 1"),
        ("street.jpg", "NumPy array or a PIL image"),
    ],
)
def test_invalid_image_raises_value_error(image, cause):
    with pytest.raises(ValueError, match=cause):
        load_derainer("fast")(image)


def test_derainer_is_thread_safe():
    images = [make_noise((40, 30 + index, 3), seed=index) for index in range(8)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(load_derainer("fast"), images))
    assert all(
        np.array_equal(result, load_derainer("fast")(image))
        for result, image in zip(results, images, strict=True)
    )


@pytest.mark.parametrize("model", ["best", "fast"])
@given(st.tuples(*[st.integers(0, 255)] * 3), st.sampled_from([(1, 1), (7, 30), (65, 33), (180, 190)]))
@example((255, 255, 255), (180, 190))
@example((0, 0, 0), (180, 190))
@example((128, 128, 128), (180, 190))
def test_uniform_image_is_preserved(model, color, size):
    image = np.full((*size, 3), color, np.uint8)
    assert compute_distance(load_derainer(model)(image), image).max() <= 2


def test_phmnet_returns_its_rain_estimate():
    image = make_rainy_image()
    rain = np.empty_like(image)
    load_derainer("phmnet").in_place(image, rain)
    removed = (make_rainy_image().astype(int) - image).clip(0)
    assert np.corrcoef(rain.ravel(), removed.ravel())[0, 1] > 0.8
    assert compute_distance(rain, removed).max() > 1
