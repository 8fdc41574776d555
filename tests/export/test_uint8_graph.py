"""The uint8 HWC graph, compared with PyTorch and with the float graph."""

from base64 import b64encode

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import compute_distance, make_noise, make_rainy_image
from training_support import create_random_unet, derain_with

from derain import Derainer, DerainError
from derain.backends.base import Backend
from derain.backends.onnx import OnnxBackend
from derain.catalog import CARD_KEY, PACKED_KEY, Capabilities, locate_model
from derain.export.uint8_graph import build_uint8_graph
from derain.training.weights import load_network


def write_with_graph(graph_bytes, path="changed.onnx"):
    model = onnx.load(locate_model("fast"))
    (card,) = (entry.value for entry in model.metadata_props if entry.key == CARD_KEY)
    onnx.helper.set_model_props(model, {CARD_KEY: card, PACKED_KEY: b64encode(graph_bytes).decode()})
    onnx.save(model, path)
    return path


@pytest.fixture(scope="module")
def fast(tmp_path_factory):
    graph_bytes = build_uint8_graph(load_network("fast")).SerializeToString()
    return Derainer(write_with_graph(graph_bytes, tmp_path_factory.mktemp("packed") / "a.onnx"), device="cpu")


@given(
    st.sampled_from([2, 4]),
    st.lists(st.tuples(st.sampled_from([3, 8, 20]), st.integers(1, 2)), min_size=1, max_size=3),
    st.sampled_from([1, 3]),
)
def test_uint8_graph_matches_any_unet(stride, levels, head_kernel):
    network = create_random_unet(stride, levels, head_kernel)
    network.capabilities, image, graph = Capabilities(), make_noise((32, 48, 3)), build_uint8_graph(network)
    onnx.checker.check_model(graph, full_check=True)
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    actual = session.run(None, {"levels": image.reshape(32, -1).astype("f4")})[0].reshape(image.shape)
    errors = compute_distance(actual, derain_with(network, image))
    assert errors.max() <= 1 and errors.mean() < 0.01 and compute_distance(actual, image).mean() > 2


@given(st.integers(1, 140), st.integers(1, 140))
def test_graphs_agree_at_any_size(fast, height, width):
    image = make_rainy_image(height, width)
    packed, plain = (backend.derain(fast._backend, image, 1, False)[0] for backend in (OnnxBackend, Backend))
    assert (
        compute_distance(packed, plain).max() <= 1
        and np.count_nonzero(packed != plain) <= 2 + image.size / 500
    )


def test_uint8_rgb_uses_uint8_graph_in_any_memory_layout(fast, monkeypatch):
    monkeypatch.delattr(OnnxBackend, "estimate")
    image = np.asfortranarray(np.dstack([make_rainy_image(), make_noise((48, 64))]))[::-1]
    result = fast(image)
    assert (
        compute_distance(
            result[..., :3], derain_with(load_network("fast"), make_rainy_image()[::-1].copy())
        ).max()
        <= 1
    )
    assert np.array_equal(result[..., 3], image[..., 3])


def test_damaged_uint8_graph_is_reported():
    with pytest.raises(DerainError, match=r"changed\.onnx: damaged"):
        Derainer(write_with_graph(locate_model("fast").read_bytes()[:999]))


def test_non_finite_weight_is_detected_despite_rounding():
    network = load_network("fast")
    network.head.bias.data[5] = torch.nan
    broken = Derainer(write_with_graph(build_uint8_graph(network).SerializeToString()), device="cpu")
    with pytest.raises(DerainError, match="not finite"):
        broken(make_rainy_image())
