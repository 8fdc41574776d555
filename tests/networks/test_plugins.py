"""A network from another package, registered through the entry-point group `derain.networks`."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch
from samples import compute_distance, make_rainy_image, write_pairs
from training_support import derain_with, make_short_options

from derain import Derainer
from derain.training.weights import load_network, load_weights

MODULE = """
from dataclasses import dataclass

from torch import nn

from derain.networks import Estimate, Network


@dataclass(frozen=True)
class TinySettings:
    width: int = 4


class TinyNet(Network):
    settings_class = TinySettings

    def __init__(self, settings):
        super().__init__(settings)
        self.norm = nn.BatchNorm2d(settings.width)
        self.first, self.last = nn.Conv2d(3, settings.width, 3, padding=1), nn.Conv2d(settings.width, 3, 1)
        self.unused = nn.Linear(2, 2)

    def forward(self, rainy):
        return Estimate(rainy - self.last(self.norm(self.first(rainy)).relu()))


class UntypedNet(TinyNet):
    def forward(self, rainy):
        return rainy
"""
ENTRY_POINTS = """[derain.networks]
tiny = tiny_plugin:TinyNet
untyped = tiny_plugin:UntypedNet
missing = absent_module:Net
settings = tiny_plugin:TinySettings
"""


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plugin")
    wheel, info = directory / "tiny_plugin-1.0-py3-none-any.whl", "tiny_plugin-1.0.dist-info"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("tiny_plugin.py", MODULE)
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: tiny-plugin\nVersion: 1.0\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/entry_points.txt", ENTRY_POINTS)
        archive.writestr(f"{info}/RECORD", "")
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--disable-pip-version-check"]
    subprocess.run([*install, "--target", directory / "site", wheel], check=True)
    return directory / "site"


def write_recipe(name):
    Path("mine.toml").write_text(f'extends = "demo"\n[network]\nname = "{name}"\nwidth = 6')


def test_plugin_network_trains_exports_runs_and_finetunes(derain, monkeypatch, site_directory):
    write_recipe("tiny")
    write_pairs("set")
    with monkeypatch.context() as patch:
        patch.syspath_prepend(site_directory)
        derain("train", "mine.toml", *make_short_options(4))
        derain("export", "runs/mine", "-o", "mine.onnx")
        derain("train", "finetune", "--from", "mine.onnx", "--data", "set", *make_short_options(2))
        trained, finetuned = load_network("runs/mine"), load_weights("runs/finetune").tensors
    assert trained.norm.running_mean.any() and trained.first.out_channels == 6
    assert torch.equal(finetuned["norm.running_mean"], trained.norm.running_mean)
    # On the CPU, the exported file needs no plugin.
    output = Derainer("mine.onnx", device="cpu")(make_rainy_image(37, 50))
    assert (
        compute_distance(output, derain_with(trained, make_rainy_image(37, 50))).max()
        <= 1
        < compute_distance(output, make_rainy_image(37, 50)).max()
    )
    assert "installed plugin" in derain("export", "runs/mine", "-o", "b.onnx", status=1).err


@pytest.mark.parametrize(
    ("name", "cause"),
    [("missing", "cannot be imported"), ("settings", "not a subclass"), ("untyped", "must return")],
)
def test_invalid_plugin_is_reported(derain, monkeypatch, site_directory, name, cause):
    monkeypatch.syspath_prepend(site_directory)
    write_recipe(name)
    assert cause in derain("train", "mine.toml", status=2).err
