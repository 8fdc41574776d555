from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from inference_support import (
    run_plain_network,
)
from samples import compute_distance, load_derainer, make_noise
from skimage import data

from derain import Derainer
from derain.backends.devices import open_cpu_backend
from derain.catalog import DERAINERS, locate_model
from derain.imaging.arrays import to_chw
from derain.networks import build_network
from derain.rain import draw_storm, render_image

RAINY_PAIRS = [render_image(data.chelsea()[50:210, 100:260], draw_storm("heavy", seed)) for seed in range(4)]


def compute_edge_error(transform):
    return np.mean(
        [
            compute_distance(transform(rainy)[:, 137:153], clean[:, 137:153]) ** 2
            for rainy, clean in RAINY_PAIRS
        ]
    )


@pytest.mark.parametrize("model", DERAINERS)
def test_padding_leaves_no_rain_at_edge(model):
    padded = compute_edge_error(lambda image: load_derainer(model)(image[:, :153]))
    unpadded = compute_edge_error(lambda image: load_derainer(model)(image[:, 9:153])[:, np.arange(153) - 9])
    assert padded < 1.25 * unpadded


@pytest.mark.parametrize(
    ("model", "level", "factor"), [("best", 0, 2), ("best", 128, 2), ("fast", 0, 3), ("fast", 128, 2)]
)
def test_rain_is_removed_beside_uniform_bar(model, level, factor):
    def derain_with_bar(rainy):
        return load_derainer(model)(np.pad(rainy[:, :153], [(0, 0), (0, 39), (0, 0)], constant_values=level))

    assert compute_edge_error(derain_with_bar) < factor * compute_edge_error(load_derainer(model))


@given(st.integers(1, 130), st.integers(1, 130))
def test_network_padding_is_symmetric(height, width):
    image = make_noise((2, 3, height, width), "f4")
    padded = build_network({"name": "unet"}).pad_input(torch.tensor(image))
    padding = np.subtract(padded.shape, image.shape)
    assert np.array_equal(padded, np.pad(image, [(0, size) for size in padding], "symmetric"))


@pytest.mark.parametrize("model", DERAINERS)
@pytest.mark.parametrize("shape", [(3, 100, 3), (81, 89, 3), (90, 80, 3)])
def test_graph_padding_matches_backend_padding(model, shape):
    chw = to_chw(make_noise(shape))
    graph_output = onnxruntime.InferenceSession(locate_model(model)).run(["clean"], {"rainy": chw[None]})[0][
        0
    ]
    assert np.allclose(open_cpu_backend(model, None).estimate(make_noise(shape))[0], graph_output, atol=1e-5)


@pytest.mark.parametrize("shape", [(9, 11, 3), (93, 99, 3)])
def test_old_graph_with_edge_padding_gets_symmetric_padding(shape):
    stored = Path(__file__).parents[1] / "stored" / "1" / "model.onnx"
    assert any(node.op_type == "Pad" for node in onnx.load(stored).graph.node)
    expected = run_plain_network(str(stored), make_noise(shape))
    assert compute_distance(Derainer(stored)(make_noise(shape)), expected).max() <= 1
