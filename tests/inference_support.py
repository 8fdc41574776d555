"""Helpers of the inference and back-end tests."""

import json
from functools import cache

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from PIL import Image
from samples import load_derainer
from skimage import data

from derain import Derainer
from derain.backends.torch import DeviceBackend
from derain.catalog import CARD_KEY, locate_model
from derain.evaluation.metrics import compute_psnr, compute_studio_luma
from derain.rain import Drops, Storm, render_image
from derain.training.weights import load_network

RAINDROP_STORM = Storm(
    drops=Drops(radius=0.035, coverage=0.3, defocus=0.035, view=1, sky=0.8, glints=0, seed=1)
)

load_torch_network = cache(load_network)


def create_torch_derainer(model, half=False, **options):
    """Return a Derainer that runs the GPU back end's code on the CPU."""
    result = Derainer(model, device="cpu", int8=False, **options)
    result._backend = DeviceBackend(locate_model(model), "cpu", half)
    return result


@torch.no_grad()
def run_plain_network(model, image):
    """Derain a uint8 RGB image with the streak network alone, without the pipeline."""
    network = load_torch_network(model)
    clean = network(network.pad_input(torch.tensor(image).permute(2, 0, 1)[None] / 255)).clean
    return (clean[0].permute(1, 2, 0).clamp(0, 1) * 255).round().numpy()[: len(image), : image.shape[1]]


def compute_luma_psnr(image, target):
    return compute_psnr(compute_studio_luma(image), compute_studio_luma(target))


def compute_gain(image, target, model="fast"):
    return compute_luma_psnr(load_derainer(model)(image), target) - compute_luma_psnr(image, target)


def upsample(image, factor):
    return np.array(Image.fromarray(image).resize((factor * image.shape[1], factor * len(image))))


def render_raindrops(width=270, height=180):
    return render_image(np.array(Image.fromarray(data.coffee()).resize((width, height))), RAINDROP_STORM)


def write_model(
    path, nodes, shape=("n", 3, "h", "w"), dtype="f4", constants=None, names=("x", "y"), metadata=None
):
    """Write an ONNX model. Each node is (operator, inputs, output) or those and a dict of attributes."""
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graph = helper.make_graph(
        [helper.make_node(node[0], node[1], [node[2]], **dict(*node[3:])) for node in nodes],
        "test",
        [helper.make_tensor_value_info(names[0], element_type, shape)],
        [helper.make_empty_tensor_value_info(name) for name in names[1:]],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()],
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])
    helper.set_model_props(model, metadata or {})
    onnx.save(model, path)
    return path


def write_carded_model(path, nodes=(("Identity", ["rainy"], "clean"),), constants=None, card_text=None):
    """Write a model from `rainy` to `clean` with `card_text`, or with the card of `fast`."""
    metadata = {
        CARD_KEY: json.dumps(load_derainer("fast").card.summary()) if card_text is None else card_text
    }
    return write_model(path, nodes, constants=constants, names=("rainy", "clean"), metadata=metadata)
