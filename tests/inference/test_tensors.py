from functools import cache

import numpy as np
import pytest
import torch
from inference_support import create_torch_derainer, render_raindrops
from samples import compute_distance, load_derainer, make_noise, make_rainy_image

from derain import DerainError
from derain.backends import torch_ops
from derain.backends.devices import open_runner, open_tensor_backend
from derain.backends.torch import TorchRunner
from derain.catalog import locate_model
from derain.errors import UsageError
from derain.inference.pipeline import PipelineOptions, run_pipeline

torch_derainer = cache(create_torch_derainer)
both_backends = pytest.mark.parametrize(
    "get_derainer", [load_derainer, torch_derainer], ids=["onnx", "torch"]
)
IMAGES = np.stack([make_rainy_image(), make_rainy_image()[::-1]])


def to_tensor(images):
    return torch.tensor(images).movedim(-1, -3)


@both_backends
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("channels", [1, 3])
def test_tensor_matches_array(get_derainer, dtype, channels):
    images, scale = IMAGES[..., :channels], {"uint8": 1, "uint16": 257}.get(dtype, 1 / 255)
    batch = (to_tensor(images).double() * scale).to(getattr(torch, dtype))
    original, result = batch.clone(), get_derainer("fast")(batch)
    assert (result.shape, result.dtype) == (batch.shape, batch.dtype) and torch.equal(batch, original)
    expected = load_derainer("fast", int8=get_derainer("fast").int8)(images)
    errors = compute_distance(result.double().movedim(1, 3).numpy() / scale, expected)
    assert errors.max() <= (4 if dtype == "bfloat16" else 1)
    assert torch.allclose(get_derainer("fast")(batch[1]).double(), result[1].double(), atol=scale)
    assert get_derainer("fast")(batch[:0]).shape == batch[:0].shape


@both_backends
def test_tensor_masks(get_derainer):
    batch, masks = (to_tensor(IMAGES) / 255).double().requires_grad_(), make_noise((2, 48, 64)) > 128
    keep = ~torch.tensor(masks)[:, None].expand(-1, 3, -1, -1)
    for mask in (masks, torch.tensor(masks), torch.tensor(masks)[:, None].byte() * 255):
        result = get_derainer("fast")(batch, mask)
        assert torch.equal(result[keep], batch[keep]) and not result.requires_grad
        assert torch.allclose(result[~keep], get_derainer("fast")(batch)[~keep], atol=1e-6)


def test_device_path_converts_no_tensor_to_host_memory(monkeypatch):
    images = np.stack(render_raindrops()) / np.float32(255)
    expected = load_derainer("best", int8=False).with_dehaze(0.5)(images)
    model_runner = create_torch_derainer("best", dehaze=0.5, tile=150)
    with monkeypatch.context() as patch:
        for method in ("cpu", "numpy", "tolist", "__array__"):
            patch.setattr(torch.Tensor, method, None)
        result = model_runner(to_tensor(images))
    assert np.allclose(result.movedim(1, 3), expected, atol=0.5 / 255)


def test_all_stages_run_on_a_device_that_holds_no_values():
    """A `meta` tensor raises if any stage reads a value or mixes in a CPU tensor."""
    backend = open_tensor_backend(load_derainer("best")._cpu_backend, "meta")
    image, mask = (torch_ops.to_image(torch.empty(2, count, 700, 1800, device="meta")) for count in (3, 1))
    run_pipeline(image, backend, PipelineOptions(strength=0.5, dehaze=0.5), mask=mask)
    assert backend.has_raindrop_stage and backend.is_on_device(image)


@both_backends
@pytest.mark.parametrize(
    ("tensor", "mask", "cause"),
    [
        (torch.zeros(9, 9, 3), None, "C x H x W"),
        (torch.zeros(3, 9, 9).to_sparse(), None, "dense"),
        (torch.zeros(3, 0, 9), None, "C x H x W"),
        (torch.zeros(3, 9, 9, dtype=torch.int64), None, "uint8, uint16 or float"),
        (torch.full((3, 9, 9), 200.0), None, "from 0 to 1"),
        (torch.zeros(3, 9, 9), torch.ones(8, 9), "height and width"),
        (torch.zeros(3, 9, 9), torch.full((9, 9), 255.0), "from 0 to 1"),
    ],
)
def test_invalid_tensor_raises_usage_error(get_derainer, tensor, mask, cause):
    with pytest.raises(UsageError, match=cause):
        get_derainer("fast")(tensor, mask)


def test_forked_child_uses_cpu_fallback_of_device_backend():
    model_runner = create_torch_derainer("fast")
    model_runner._backend._pid = -1
    with pytest.raises(DerainError, match="forked process"):
        model_runner(make_rainy_image())
    model_runner._backend.fork_fallback = model_runner._cpu_backend
    assert np.array_equal(
        model_runner(make_rainy_image()), load_derainer("fast", int8=False)(make_rainy_image())
    )


def test_runners_agree_on_named_inputs_and_outputs():
    inputs, path = {"rainy": make_noise((1, 3, 96, 96), "f4")}, locate_model("fast")
    runners = open_runner(path, "cpu", 1, int8=False)[1], TorchRunner(path, "cpu")
    assert np.allclose(*(runner.run(inputs, ["clean"])[0] for runner in runners), atol=1e-4)
