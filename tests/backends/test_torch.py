import numpy as np
import pytest
import torch
from inference_support import (
    create_torch_derainer,
    run_plain_network,
)
from samples import compute_distance, make_noise, make_rainy_image, save_image

from derain import Derainer, DerainError
from derain.backends import devices
from derain.backends import torch as torch_backend
from derain.backends.torch import DeviceBackend
from derain.catalog import DERAINERS


@pytest.mark.parametrize("model", DERAINERS)
@pytest.mark.parametrize(("half", "levels"), [(False, 1), (True, 2)])
def test_torch_backend_matches_plain_network(model, half, levels):
    image = make_rainy_image(21, 37)
    assert (
        compute_distance(create_torch_derainer(model, half)(image), run_plain_network(model, image)).max()
        <= levels
    )


@pytest.mark.parametrize(
    "image",
    [
        make_rainy_image(),
        make_rainy_image()[..., 0],
        make_rainy_image() * np.uint16(257),
        make_noise((9, 9, 4)),
    ],
)
def test_backends_agree_on_strength_and_rain_layer(image):
    results = []
    for model_runner in (
        create_torch_derainer("fast", strength=0.5),
        Derainer("fast", strength=0.5, device="cpu", int8=False),
    ):
        clean, rain = image.copy(), np.empty_like(image)
        model_runner.in_place(clean, rain)
        results.append(np.stack([clean, rain, model_runner(image)]))
    assert compute_distance(*results).max() <= 1
    assert np.array_equal(create_torch_derainer("fast", strength=0)(image), image)


def test_auto_device_requires_matching_gpu_output(monkeypatch):
    def create_fake_gpu(path, device, half):
        model = DeviceBackend(path, "cpu", half=False)
        model.is_fake = True
        model._network.head.bias += bias_error
        return model

    monkeypatch.setattr(devices, "_check_driver", lambda: None)
    monkeypatch.setattr(torch_backend, "DeviceBackend", create_fake_gpu)
    bias_error = 0
    assert Derainer("fast")._backend.is_fake
    bias_error = 9
    assert not hasattr(Derainer("fast")._backend, "is_fake")
    with pytest.raises(DerainError, match="differ from the CPU's"):
        Derainer("fast", device="cuda")


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_cuda_without_gpu_raises(derain):
    for call in (["run", save_image("a.png")], ["bench"]):
        assert "device cuda: " in derain(*call, "--device", "cuda", status=2).err
