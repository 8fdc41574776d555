"""DETR, MTCNN and LPIPS with their real weights. Run by `.ci/detect`."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data
from torchmetrics.functional.image.lpips import _LPIPS

from derain.networks.lpips import LPIPS
from derain.networks.vgg import load_vgg


def derain(*arguments):
    command = [sys.executable, "-m", "derain", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


@pytest.fixture
def image_directory(tmp_path):
    (tmp_path / "image_directory").mkdir()
    Image.fromarray(data.astronaut()).save(tmp_path / "image_directory/astronaut.png")
    return tmp_path / "image_directory"


def test_detr_detects_labeled_person(image_directory, tmp_path):
    (image_directory / "astronaut.txt").write_text("0 0.37 0.51 0.68 0.97")
    clean, rainy, *_ = derain("detect", image_directory, "-o", tmp_path / "boxes")
    assert (clean["detector"], clean["against"], clean["map50"]) == ("DETR", "labels", pytest.approx(100))
    assert rainy["rain"] == "rendered, heavy"
    assert Image.open(tmp_path / "boxes/astronaut.png.boxes.jpg").width == 3 * 512


def test_mtcnn_detects_face_before_and_after_deraining(image_directory):
    rows = derain("detect", image_directory, "--faces", "--kind", "light")
    assert (rows[0]["detector"], rows[0]["against"]) == ("MTCNN", "clean detections")
    assert [row["map50"] for row in rows if row["model"] == "best"] == pytest.approx([100, 100])


def test_lpips_matches_torchmetrics(monkeypatch):
    with monkeypatch.context() as scope:
        # Only for torchmetrics, which cannot read its own weight file under PyTorch 2.16.
        scope.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
        reference = _LPIPS(net="vgg", pnet_rand=True).eval()
    weights = load_vgg(None, "", blocks=5).state_dict()
    # Its slices retain VGG's layer indices.
    names = {name: "features." + name.split(".", 1)[1] for name in reference.net.state_dict()}
    reference.net.load_state_dict({name: weights[key] for name, key in names.items()})
    clean = data.astronaut()[60:160, 170:293]
    images = np.roll(clean, 2, axis=1) // 2 + 40, clean
    expected = reference(
        *(torch.tensor(image).permute(2, 0, 1)[None] / 255 for image in images), normalize=True
    )
    assert LPIPS()(*images) == pytest.approx(expected.item(), rel=1e-3)


def test_eval_reports_lpips_variant(tmp_path):
    Image.fromarray(data.astronaut()[:64, :64]).save(tmp_path / "dry.png")
    assert derain("eval", f"dry:{tmp_path}", "--lpips")[0]["lpips_vgg"] == 0
