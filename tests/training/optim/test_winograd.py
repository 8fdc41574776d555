import copy
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from derain.training.checkpoint import load_checkpoint
from derain.training.optim import winograd

needs_compiler = pytest.mark.skipif(not shutil.which("c++"), reason="no C++ compiler")
channels, sizes = st.sampled_from([8, 16, 24, 40, 64]), st.integers(1, 30)


@needs_compiler
@given(channels, channels, st.integers(1, 3), sizes, sizes)
def test_outputs_and_gradients_match_pytorch(inputs, outputs, count, height, width):
    torch.manual_seed(0)
    plain = nn.Conv2d(inputs, outputs, 3, padding=1)
    patched = copy.deepcopy(plain)
    winograd.use_winograd(patched)
    images = torch.randn(count, inputs, height, width, requires_grad=True)
    grad_output = torch.randn(count, outputs, height, width)
    assert "Convolution" in type(patched(images).grad_fn).__name__ != type(plain(images).grad_fn).__name__

    def compute_results(conv):
        output = conv(images)
        return output, *torch.autograd.grad(output, [images, conv.weight, conv.bias], grad_output)

    for actual, expected in zip(compute_results(patched), compute_results(plain), strict=True):
        assert (actual - expected).abs().max() <= 2e-4 * expected.abs().max()


@needs_compiler
@pytest.mark.parametrize(
    "change", [{"stride": 2}, {"groups": 2}, {"dilation": 2}, {"padding_mode": "reflect"}, {"bias": False}]
)
def test_ineligible_convolutions_are_unchanged(change):
    conv, images = nn.Conv2d(8, 8, 3, padding=1, **change), torch.randn(1, 8, 9, 9)
    expected = conv(images)
    winograd.use_winograd(conv)
    assert torch.equal(conv(images), expected)


@needs_compiler
def test_training_matches_plain_convolutions(derain):
    short = [
        "--set",
        "training.steps=6",
        "--set",
        "training.optimiser=adam",
        "--set",
        "training.precision=float32",
    ]
    derain("train", "demo", *short, "-o", "plain")
    derain("train", "demo", *short, "-o", "patched", "--winograd")
    plain, patched = (load_checkpoint(run).get_group("network") for run in map(Path, ("plain", "patched")))
    assert plain["head.weight"].abs().max() > 5e-4
    assert all((plain[name] - patched[name]).abs().mean() < 1e-5 for name in plain)


def test_missing_requirements_are_reported(derain, monkeypatch):
    assert (
        "float32"
        in derain("train", "demo", "--winograd", "--set", "training.precision=bfloat16", status=2).err
    )
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(winograd, "_load_kernels", winograd._load_kernels.__wrapped__)
    assert "C++ compiler" in derain("train", "demo", "--winograd", status=2).err
    assert not Path("runs").exists()
