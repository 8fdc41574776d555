"""Image-to-image ONNX models without a card."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from inference_support import write_model
from samples import compute_distance, load_derainer, load_image, make_noise, make_rainy_image, save_image

from derain import Derainer, DerainError
from derain.catalog import locate_model

HALVE = [("Mul", ["x", "half"], "y")]
HALF = {"half": np.float32(0.5)}


@pytest.mark.parametrize(
    ("shape", "dtype", "notice"),
    [
        (("n", 3, "h", "w"), "f4", "NCHW float32 RGB"),
        (("n", "c", "h", "w"), "f4", "NCHW float32 RGB"),
        ((1, "h", "w", 3), "f2", "NHWC float16 RGB"),
        ((3, "h", "w"), "f8", "CHW float64"),
        ((4, 3, 40, 24), "f4", "fixed at 24x40"),
        ((1, 32, "w", 3), "f4", "fixed at anyx32"),
    ],
)
def test_layouts_dtypes_and_fixed_sizes(shape, dtype, notice):
    model_runner = Derainer(write_model("a.onnx", HALVE, shape, dtype, {"half": np.array(0.5, dtype)}))
    assert notice in " ".join(model_runner.notices) and model_runner.card.gmac is None
    for size in ((1, 1, 3), (3, 3, 3), (40, 24, 3), (97, 131, 3), (30, 50)):
        assert compute_distance(model_runner(make_noise(size)), make_noise(size) / 2).max() <= 0.6


@pytest.mark.parametrize("shape", [("n", 1, "h", "w"), (1, 32, 32, 1)])
def test_one_channel_model_changes_luma_only(shape):
    model_runner = Derainer(write_model("a.onnx", HALVE, shape, constants=HALF))
    image = make_noise((40, 50, 3), "f4") / 4 + 0.5
    expected = image - (image @ [0.299, 0.587, 0.114])[..., None] / 2
    assert np.allclose(model_runner(image), expected, atol=1e-5)


def test_uint8_input_and_transposed_output():
    nodes = [("Transpose", ["x"], "y", {"perm": [0, 3, 1, 2]})]
    assert np.array_equal(
        Derainer(write_model("a.onnx", nodes, (1, "h", "w", 3), "u1"))(make_rainy_image()), make_rainy_image()
    )


@pytest.mark.parametrize("multiple", [2, 3, 14, 32, 128])
def test_size_multiple_is_inferred(multiple):
    block = {"blocksize": multiple}
    nodes = [("SpaceToDepth", ["x"], "blocks", block), ("DepthToSpace", ["blocks"], "y", block)]
    model_runner = Derainer(write_model("a.onnx", nodes))
    assert (
        model_runner.card.size_multiple == multiple and f"multiple of {multiple}" in model_runner.notices[1]
    )
    assert np.array_equal(model_runner(make_rainy_image(37, 51)), make_rainy_image(37, 51))


def test_size_hard_coded_behind_dynamic_axes_is_inferred():
    path = write_model("a.onnx", [("Reshape", ["x", "shape"], "y")], constants={"shape": [1, 3, 256, 256]})
    assert np.array_equal(Derainer(path)(make_rainy_image(30, 300)), make_rainy_image(30, 300))


@given(st.integers(1, 150), st.integers(1, 150))
def test_fixed_size_tiles_have_no_seams(height, width):
    nodes = [("AveragePool", ["x"], "y", {"kernel_shape": [5, 5], "pads": [2] * 4})]
    fixed, dynamic = (Derainer(write_model("a.onnx", nodes, (1, 3, *size))) for size in ((48, 32), "hw"))
    image = make_noise((height, width, 3), "f4")
    assert np.allclose(fixed(image)[:-2, :-2], dynamic(image)[:-2, :-2], atol=1e-5)


def test_image_output_is_selected_among_several():
    nodes = [("ReduceMean", ["x"], "score"), ("Sub", ["x", "x"], "rain"), ("Identity", ["x"], "result")]
    model_runner = Derainer(write_model("a.onnx", nodes, names=("x", "score", "rain", "result")))
    assert "output 'result'" in model_runner.notices[0] and np.array_equal(
        model_runner(make_rainy_image()), make_rainy_image()
    )


def test_exported_graph_without_card_and_with_external_weights(derain):
    model = onnx.load(locate_model("fast"))
    del model.metadata_props[:]
    Path("modèles").mkdir()
    onnx.save(model, "modèles/a.onnx", save_as_external_data=True, location="a.data")
    derain("run", save_image("a.png"), "-m", "modèles/a.onnx", "-o", "b.png")
    assert (
        compute_distance(load_image("b.png"), load_derainer("fast", int8=False)(make_rainy_image())).max()
        <= 1
    )
    Path("modèles/a.data").unlink()
    with pytest.raises(DerainError, match=r"a\.onnx: .*a\.data"):
        Derainer("modèles/a.onnx")


def test_unexpected_output_range_is_noticed():
    assert (
        "value range"
        in Derainer(write_model("a.onnx", HALVE, constants={"half": np.float32(255)})).notices[-1]
    )


@pytest.mark.parametrize(
    ("node", "shape", "cause"),
    [
        (("GlobalAveragePool", ["x"], "y"), (1, 3, "h", "w"), r"to \(1, 3, 1, 1\)"),
        (("Resize", ["x", "", "scales"], "y"), (1, 3, 32, 32), r"to \(1, 3, 64, 64\)"),
        (("Identity", ["x"], "y"), (1, 6, 32, 32), "1 or 3 channels"),
        (("Identity", ["x"], "y"), (1, 100), "1 or 3 channels"),
        (("Identity", ["x"], "y"), (1, 3, 10**6, 10**6), "an image of"),
    ],
)
def test_other_models_are_rejected(node, shape, cause):
    path = write_model("a.onnx", [node], shape, constants={"scales": np.float32([1, 1, 2, 2])})
    with pytest.raises(DerainError, match=f"a.onnx: .*not an image-to-image model.*{cause}"):
        Derainer(path)
