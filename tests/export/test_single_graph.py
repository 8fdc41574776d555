"""`derain export best`: one graph for other runtimes."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from inference_support import render_raindrops
from samples import compute_distance, load_derainer, make_rainy_image, write_pairs
from training_support import are_equal, make_short_options

from derain import Derainer
from derain.export.exporter import export_model
from derain.training.weights import load_weights


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "one.onnx"
    export_model("best", path, int8=False)
    return path


def test_graph_maps_rainy_to_clean(exported):
    onnx.checker.check_model(exported)
    graph = onnx.load(exported).graph
    assert [value.name for value in (*graph.input, *graph.output)] == ["rainy", "clean"]


@pytest.mark.parametrize(
    "size", [(1, 1), (190, 127), (190, 128), (130, 240), (250, 241), (481, 485)], ids=str
)
def test_plain_runtime_matches_best_at_any_size(exported, size):
    images = (
        np.stack(render_raindrops(*size) if min(size) > 1 else [make_rainy_image(1, 1)]).astype(np.float32)
        / 255
    )
    images = images[:1] if min(size) > 200 else images
    (clean,) = onnxruntime.InferenceSession(exported).run(None, {"rainy": images.transpose(0, 3, 1, 2)})
    for image, output in zip(images, clean.transpose(0, 2, 3, 1).clip(0, 1), strict=True):
        assert compute_distance(output, load_derainer("best", int8=False)(image).clip(0, 1)).max() < 1e-3


def test_derain_applies_the_raindrop_stage_once(exported):
    image, model = render_raindrops()[0], Derainer(exported, tile=100)
    assert compute_distance(model(image), load_derainer("best", int8=False)(image)).max() <= 1
    assert model.card.scores == load_derainer("best", int8=False).card.scores


def test_finetuning_starts_from_single_graph(derain, exported):
    source, best = load_weights(str(exported)), load_weights("best")
    assert are_equal(source.tensors, best.tensors) and source.raindrop_stage == best.raindrop_stage
    write_pairs("set")
    derain("train", "finetune", "--from", exported, "--data", "set", *make_short_options(1))
    assert load_weights("runs/finetune").raindrop_stage == best.raindrop_stage


def test_exported_file_can_be_exported_without_its_stage(derain):
    stored = Path(__file__).parents[1] / "stored" / "2" / "model.onnx"
    derain("export", stored, "-o", "a.onnx", "--no-wiper", "--no-int8")
    assert Derainer(stored).card.wiper and not Derainer("a.onnx").card.wiper
