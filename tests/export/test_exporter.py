import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image
from samples import compute_distance, load_derainer, make_rainy_image, save_image, write_pairs
from skimage.data import chelsea, coffee
from training_support import derain_with, make_short_options, read_events

from derain import Derainer
from derain.catalog import CARD_KEY, DERAINERS, INT8_KEY, locate_model
from derain.datasets import find_pairs
from derain.evaluation.metrics import compute_psnr, compute_studio_luma
from derain.export.graph import AnySize, to_onnx
from derain.rain import draw_storm, render_image
from derain.training.tasks.classifier import predict_rain
from derain.training.weights import load_network, load_weights


@pytest.mark.parametrize("model", ["fast", "phmnet", "damnet"])
def test_onnx_matches_pytorch_at_any_size(model):
    network = load_network(model)
    session = onnxruntime.InferenceSession(to_onnx(network).SerializeToString())
    for shape in [(1, 3, 1, 1), (1, 3, 16, 32), (3, 3, 37, 90)]:
        images = torch.rand(shape)
        with torch.no_grad():
            expected = AnySize(network)(images)
        actual = session.run(list(expected), {"rainy": images.numpy()})
        assert np.allclose(actual, np.stack(list(expected.values())), atol=2e-4)


@pytest.mark.parametrize("model", DERAINERS)
def test_shipped_files_match_current_networks(model):
    assert (
        compute_distance(
            load_derainer(model, int8=False)(make_rainy_image(45, 70)),
            derain_with(load_network(model), make_rainy_image(45, 70)),
        ).max()
        <= 1
    )


def test_shipped_classifier_detects_rain():
    classifier = load_network("rain-classifier")
    assert predict_rain(classifier, make_rainy_image(128, 128)) and not predict_rain(classifier, chelsea())


def test_export_writes_model_with_card(derain, tmp_path):
    write_pairs("set")
    changes = ["--set", "training.steps=2", "--set", "training.crops=32"]
    derain("train", "finetune", "--from", locate_model("fast"), "--data", tmp_path / "set", *changes)
    derain("export", "runs/finetune", "-o", "mine.onnx", "--score", tmp_path / "set")
    card = Derainer("mine.onnx").card
    assert (card.training["steps"], card.training["data"], card.size_multiple) == (2, "set", 8)
    scored = json.loads(derain("eval", "set", "-m", "mine.onnx", "--json").out)[1]
    assert card.scores[0]["psnr"] == pytest.approx(scored["psnr"], abs=0.01)
    assert [entry.key for entry in onnx.load("mine.onnx").metadata_props] == [CARD_KEY, INT8_KEY]
    assert card.int8[0]["int8"]["psnr"] == card.scores[0]["psnr"] != card.int8[0]["float32"]["psnr"]
    assert (
        compute_distance(
            Derainer("mine.onnx", int8=False)(make_rainy_image()),
            derain_with(load_network("runs/finetune"), make_rainy_image()),
        ).max()
        <= 1
    )
    stored, trained = load_weights("mine.onnx")[1], load_weights("runs/finetune")[1]
    assert all(torch.equal(stored[name], trained[name]) for name in trained)
    for private in (tmp_path, locate_model("fast").parent.parent):
        assert bytes(private) not in Path("mine.onnx").read_bytes()
    assert "already exists" in derain("export", "runs/finetune", "-o", "mine.onnx", status=1).err


def test_missing_or_damaged_run_is_reported(derain):
    assert "gone: no training run" in derain("export", "gone", "-o", "a.onnx", status=1).err
    Path("checkpoint.safetensors").write_text("words")
    assert "damaged" in derain("export", ".", "-o", "a.onnx", status=1).err


def test_blend_interpolates_weights(derain):
    short = ["--set", "training.steps=2", "--set", "training.crops=32", "--set", "training.warmup_steps=0"]
    derain("train", "demo", "-o", "runs/first", *short)
    derain("train", "demo", "-o", "runs/second", "--from", "runs/first", *short)
    derain(
        "export", "runs/second", "-o", "a.onnx", "--blend", Path("runs/first").resolve(), "0.25", "--no-int8"
    )
    first, second, mixed = (load_weights(model).tensors for model in ("runs/first", "runs/second", "a.onnx"))
    assert not torch.equal(first["head.weight"], second["head.weight"])
    assert all(
        torch.allclose(mixed[name], first[name] / 4 + 3 * second[name] / 4, atol=1e-7) for name in first
    )
    assert Derainer("a.onnx").card.training["blend"] == {"with": "first", "share": 0.25}
    for blend, cause in ((["best", "0.5"], "another network"), (["runs/first", "nan"], "from 0 to 1")):
        assert cause in derain("export", "runs/second", "-o", "b.onnx", "--blend", *blend, status=2).err
    assert not Path("b.onnx").exists()


def test_card_scores_include_inherited_raindrop_stage_and_multiscale_pass(derain):
    stored = Path(__file__).parents[1] / "stored" / "2" / "model.onnx"
    clean = np.array(Image.fromarray(coffee()).resize((190, 190)))
    for directory, image in zip(
        ("input", "target"), render_image(clean, draw_storm("heavy", 0)), strict=True
    ):
        save_image(f"set/{directory}/a.png", np.array(Image.fromarray(image).resize((760, 760))))
    derain("train", "finetune", "--from", stored, "--data", "set", *make_short_options(1))
    derain("export", "runs/finetune", "-o", "mine.onnx", "--score", "set")
    model, (image, target) = Derainer("mine.onnx"), find_pairs("set")[0].read()
    assert model.card.wiper["training"] == Derainer(stored).card.wiper["training"]
    expected = compute_psnr(compute_studio_luma(model(image)), compute_studio_luma(target))
    assert model.card.scores[0]["psnr"] == pytest.approx(expected, abs=1e-6)
    validated = read_events("runs/finetune").Scalars("psnr/training-pairs")[-1].value
    assert validated == pytest.approx(expected, abs=0.02)
