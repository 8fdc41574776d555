"""Files that earlier releases wrote. Add a directory for each new format; never change an old one."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest
from samples import compute_distance, make_rainy_image
from training_support import derain_with

from derain import Derainer
from derain.errors import UsageError
from derain.training.recipe import parse_recipe
from derain.training.weights import load_network


@pytest.mark.parametrize(
    "stored", sorted(Path(__file__).with_name("stored").iterdir()), ids=lambda path: path.name
)
def test_stored_files_open(derain, stored):
    shutil.copytree(stored, "run")
    derain("train", "run/recipe.toml", "-o", "run", "--resume")
    assert derain("train", "run", "--resume").out == "run\n"
    derain("train", "run/recipe.toml", "-o", "next", "--from", "run/model.onnx", "--set", "training.steps=1")
    exported = Derainer("run/model.onnx")(make_rainy_image())
    assert compute_distance(exported, make_rainy_image()).max() > 2
    for source in ("run", "run/model.onnx"):
        assert compute_distance(derain_with(load_network(source), make_rainy_image()), exported).max() <= 1


def test_stored_raindrop_stage_runs_and_can_be_embedded(derain):
    stored = Path(__file__).with_name("stored") / "2"
    derain("export", stored, "-o", "again.onnx", "--wiper", stored / "model.onnx")
    image = make_rainy_image(130, 150)
    output = Derainer(stored / "model.onnx")(image)
    assert compute_distance(output, derain_with(load_network(str(stored)), image)).mean() > 2
    assert compute_distance(output, Derainer("again.onnx")(image)).max() <= 1


def test_stored_int8_graph_runs_and_its_float_weights_load():
    path, image = Path(__file__).with_name("stored_int8") / "model.onnx", make_rainy_image()
    expected = derain_with(load_network(str(path)), image)
    assert compute_distance(Derainer(path, int8=False)(image), expected).max() <= 1
    errors = compute_distance(Derainer(path, device="cpu")(image), expected)
    assert 0 < errors.mean() < compute_distance(image, expected).mean() / 10


@pytest.mark.parametrize(
    ("network", "data", "expected"),
    [
        ("unet", {"facades": 0.25, "cloth": 0.125}, 0.375),
        ("unet", {"boards": 0.25, "decoys": 0.5}, 0.5),
        ("unet", {"cloth": 1, "canopies": 1}, 1),
        ("wiper", {"facades": 0.25}, 0),
    ],
)
def test_drawn_negatives_migrate_to_mined_negatives(network, data, expected):
    recipe = parse_recipe({"network": {"name": network}, "training": {"steps": 1}, "data": data})
    assert recipe.data.decoys == expected
    assert parse_recipe(json.loads(json.dumps(asdict(recipe)))).data == recipe.data


def test_invalid_drawn_negative_is_rejected_by_name():
    with pytest.raises(UsageError, match=r"data\.facades"):
        parse_recipe({"network": {"name": "unet"}, "training": {"steps": 1}, "data": {"facades": "many"}})
