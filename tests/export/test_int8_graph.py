"""The int8 graph: its accuracy, its invariants, and when the exporter refuses it."""

import json
from base64 import b64encode
from dataclasses import asdict, replace
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import compute_distance, load_derainer, make_noise, make_rainy_image
from training_support import create_random_unet, derain_with

from derain import Derainer
from derain.catalog import CARD_KEY, INT8_KEY, PACKED_KEY, Capabilities, locate_model
from derain.export import accuracy, exporter, quantization
from derain.export.calibration import render_calibration_images
from derain.export.equalization import equalize_unet
from derain.export.int8_graph import build_int8_graph, is_faster_in_int8
from derain.training.weights import load_network


@pytest.fixture(scope="module")
def graph():
    return build_int8_graph(load_network("fast"), render_calibration_images())


@pytest.fixture(scope="module")
def path(graph, tmp_path_factory):
    model, path = onnx.load(locate_model("fast")), tmp_path_factory.mktemp("int8") / "fast.onnx"
    metadata = {CARD_KEY: json.dumps(asdict(load_derainer("fast").card))}
    onnx.helper.set_model_props(model, metadata | {INT8_KEY: b64encode(graph.SerializeToString()).decode()})
    onnx.save(model, path)
    return path


@settings(max_examples=6)
@given(
    st.sampled_from([2, 4]),
    st.lists(st.tuples(st.sampled_from([8, 24, 32]), st.integers(1, 2)), min_size=2, max_size=3),
    st.sampled_from([1, 3]),
)
def test_int8_graph_matches_any_unet(stride, levels, head_kernel):
    network = create_random_unet(stride, levels, head_kernel)
    network.capabilities, images = Capabilities(), torch.rand(8, 3, 32, 32)
    equalized = equalize_unet(network, lambda copy: copy(images).clean)
    assert torch.allclose(equalized(images).clean, network(images).clean, atol=1e-4)
    image = make_noise((48, 80, 3))  # the coarsest level can have an odd width
    session = onnxruntime.InferenceSession(build_int8_graph(network, images).SerializeToString())
    actual = session.run(["clean"], {"pixels": image.reshape(48, -1)})[0].reshape(image.shape)
    assert (
        compute_distance(actual, derain_with(network, image)).mean()
        < compute_distance(actual, image).mean() / 15
    )


@pytest.mark.parametrize(("widths", "expected"), [((24, 32), True), ((24, 30), False), ((32,), False)])
def test_only_shapes_that_suit_the_kernels_are_quantized(widths, expected):
    assert is_faster_in_int8(SimpleNamespace(settings=SimpleNamespace(widths=widths))) == expected


def test_weights_cannot_saturate_int16(graph):
    tensors = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.graph.initializer}
    weights = [tensors[node.input[3]] for node in graph.graph.node if node.op_type == "QLinearConv"]
    assert (
        len(weights) == 14 and 2 * 255 * max(np.abs(weight.astype(int)).max() for weight in weights) < 2**15
    )


def test_error_compensation_beats_nearest_rounding():
    torch.manual_seed(0)
    inputs, weight = torch.randn(500, 40).cumsum(1), torch.randn(8, 40)
    integers, scales = quantization.quantize_weights(weight, inputs.T.cov())
    assert torch.equal(integers, integers.round())
    compensated, nearest = (
        (inputs @ (values * scales[:, None] - weight).T).square().mean()
        for values in (integers, (weight / scales[:, None]).round())
    )
    assert compensated < nearest / 4


@given(st.tuples(*[st.integers(0, 255)] * 3), st.integers(1, 140), st.integers(1, 140))
def test_flat_image_is_unchanged(path, color, height, width):
    image = np.full((height, width, 3), color, np.uint8)
    assert np.array_equal(load_derainer(path)(image), image)
    deep = image.astype(np.uint16) * 256 + 77
    assert np.array_equal(load_derainer(path)(deep), deep)


def test_rain_beside_flat_area_is_removed(path):
    image = np.full((120, 160, 3), 60, np.uint8)
    image[:, :80] = make_rainy_image(120, 80)
    actual, expected = (load_derainer(path, int8=int8)(image) for int8 in (True, False))
    assert (
        compute_distance(actual, expected)[:, 72:80].mean()
        < compute_distance(image, expected)[:, 72:80].mean() / 5
    )
    assert np.array_equal(actual[:, 104:], image[:, 104:])


def test_tiles_equal_whole_image_exactly(path):
    image = make_rainy_image(203, 301)
    image[100:, 120:] = 90
    assert np.array_equal(
        Derainer(path, tile=64, device="cpu")(image), load_derainer(path, device="cpu")(image)
    )


@given(st.sampled_from(["u1", "u2", "f2", "f4", "f8"]), st.sampled_from([1, 3]), st.sampled_from([1, 0.4]))
def test_every_pixel_format_agrees_with_float32(path, dtype, channels, strength):
    max_value = {"u1": 255, "u2": 65535}.get(dtype, 1)
    image = (make_rainy_image(90, 101)[..., :channels] / 255 * max_value).astype(dtype)
    results = []
    for int8 in (True, False):
        clean, rain = image.copy(), np.empty_like(image)
        load_derainer(path, int8=int8).at_strength(strength).in_place(clean, rain)
        results.append(np.stack([clean, rain]).astype(float) * 255 / max_value)
    assert 0 < np.abs(results[0] - results[1]).mean() < results[1][1].mean() / 10


def test_16_bit_image_keeps_its_low_bits(path):
    levels = make_rainy_image(90, 101).clip(20, 235).astype(np.uint16) * 257
    low_bits = make_noise(levels.shape) // 2
    coarse, fine = load_derainer(path)(levels), load_derainer(path)(levels + low_bits)
    assert np.mean(fine.astype(int) - coarse == low_bits) > 0.95 and len(np.unique(coarse)) > 2000


@pytest.mark.parametrize(
    ("is_real_time", "is_rain_free", "errors", "is_refused"),
    [
        (False, False, (1000, 1020), False),
        (False, False, (1000, 1030), True),
        (False, True, (100, 2000), False),
        (False, True, (100, 2100), True),
        (True, True, (100, 2100), False),
        (True, True, (100, 6600), True),
        (False, True, (3000, 3600), False),
        (False, True, (3000, 3900), True),
    ],
)
def test_accuracy_bounds(is_real_time, is_rain_free, errors, is_refused):
    """`errors` are the counts of pixels, in 10,000, that each precision changes by one level of luma."""
    image = np.full((100, 100, 3), 100, np.uint8)

    def create_model(count):
        def model(rainy):
            return rainy + (np.arange(10_000) < count).reshape(100, 100, 1)

        model.card = replace(load_derainer("fast").card, gmac=0.5 if is_real_time else 5)
        return model

    models = dict(zip(("float32", "int8"), map(create_model, errors), strict=True))
    samples = [SimpleNamespace(rainy="a", read=lambda: (image, image))]
    assert bool(accuracy._compare(models, "set", samples, is_rain_free).failure) == is_refused


def test_inaccurate_graph_is_refused(derain, monkeypatch):
    monkeypatch.setattr(quantization, "MAX_WEIGHT", 1)
    monkeypatch.setattr(exporter, "to_onnx", lambda _: onnx.load(locate_model("fast")))  # tracing is slow
    assert "a.onnx: has no int8 graph, because PSNR on" in derain("export", "fast", "-o", "a.onnx").err
    assert [entry.key for entry in onnx.load("a.onnx").metadata_props] == [CARD_KEY, PACKED_KEY]
    assert not Derainer("a.onnx").card.int8
