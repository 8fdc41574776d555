"""Absurd recipes and damaged checkpoints are rejected in one line."""

import json
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from training_support import CPU

from derain.training import cost
from derain.training.checkpoint import FILE_NAME
from derain.training.recipe_files import BUILT_IN, load_recipe

STORED = Path(__file__).parents[1] / "stored" / "2" / FILE_NAME


@pytest.mark.parametrize(
    ("recipe", "settings", "cause"),
    [
        ("demo", ["training.crops=[800000]"], "training.crops of 800000"),
        ("demo", [f"training.crops=[{8 * 10**30}]"], "64 bits"),
        ("demo", ["training.batch=1000000000"], "training.batch = 1000000000"),
        ("demo", ["network.widths=[1000000, 1000000]"], "widths=(1000000"),
        ("demo", [f"network.widths=[8, {2**62}]"], "overflows"),
        ("demo", ["network.blocks=[1, 1000000000]"], "blocks=(1, 1000000000)"),
        ("demo", [f"network.widths={[1] * 40}", f"network.blocks={[1] * 40}"], "halo"),
        ("phmnet", ["network.modules=1000"], "modules=1000"),
        ("damnet", ["network.width=1000000"], "width=1000000"),
        ("wiper", ["network.mender.widths=[1, 1, 1, 1000000]"], "widths=(1, 1, 1, 1000000)"),
        ("demo", ["data.workers=100000"], "data.workers"),
        ("demo", ["data.workers=1", "data.pool=10000000000"], "data.pool"),
        ("demo", ["seed=" + "[" * 5000], "nested"),
        ("demo", ["loss.other" + ".a" * 5000 + "=1"], "nested"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_absurd_setting_is_rejected(derain, recipe, settings, cause):
    (line,) = derain("train", recipe, *(f"--set={text}" for text in settings), status=2).err.splitlines()
    assert cause in line and not Path("runs").exists()


@pytest.mark.parametrize("name", ["gpu-best", "gpu-fast", "gpu-wiper", "phmnet-paper", "damnet-rain100h"])
def test_largest_built_in_recipes_fit_in_32_gib(monkeypatch, name):
    monkeypatch.setattr(cost, "get_total_memory", lambda _: 32 * 2**30)
    recipe = load_recipe(name, [("training.precision", "bfloat16")])
    assert cost.check_resources(recipe, CPU) is None


@pytest.mark.parametrize(
    "text",
    [
        "seed = " + "[" * 5000 + "]" * 5000,
        "seed = " + "{a = " * 5000 + "1" + "}" * 5000,
        "a" + ".a" * 100_000 + " = 1",
        BUILT_IN["demo"].read_text() + "[network.stem" + ".a" * 200 + "]",
    ],
    ids=["arrays", "tables", "dotted key", "header"],
)
def test_deeply_nested_recipe_is_rejected(derain, text):
    Path("a.toml").write_text(text)
    (line,) = derain("train", "a.toml", status=2).err.splitlines()
    assert "a.toml" in line and "nested" in line


DAMAGES = {
    "no recipe": lambda header, _: header.pop("recipe"),
    "no data": lambda header, _: header["recipe"].update(data=None),
    "format": lambda header, _: header.update(format="one"),
    "future format": lambda header, _: header.update(format=99),
    "step": lambda header, _: header["progress"].update(step="x"),
    "unknown counter": lambda header, _: header["progress"].update(other=1),
    "hashes": lambda header, _: header["progress"].update(backgrounds="AAAA"),
    "widths": lambda header, _: header["recipe"]["network"].update(widths=[8]),
    "missing weight": lambda _, tensors: tensors.pop("average/stem.bias"),
    "extra weight": lambda _, tensors: tensors.update({"average/other": torch.zeros(1)}),
    "nan": lambda _, tensors: tensors["average/stem.bias"].fill_(torch.nan),
}


def write_damaged_run(damage, serialize=json.dumps):
    with safe_open(STORED, "pt") as file:
        header = json.loads(file.metadata()["derain"])
    tensors = {name: tensor.clone() for name, tensor in load_file(STORED).items()}
    damage(header, tensors)
    Path("run").mkdir()
    save_file(tensors, f"run/{FILE_NAME}", {"derain": serialize(header)})


@pytest.mark.parametrize("damage", DAMAGES)
def test_damaged_checkpoint_is_rejected(derain, damage):
    write_damaged_run(DAMAGES[damage])
    for command in ("export run -o a.onnx", "train run --resume", "train finetune --from run --data set"):
        (line,) = derain(*command.split(), status=1).err.splitlines()
        assert line.startswith("derain: run")


def test_deeply_nested_checkpoint_header_is_rejected(derain):
    write_damaged_run(lambda *_: None, lambda _: "[" * 100_000)
    assert "damaged" in derain("export", "run", "-o", "a.onnx", status=1).err


def test_damaged_optimizer_state_is_rejected(derain):
    write_damaged_run(lambda _, tensors: tensors.pop("optimiser/stem.weight/mean"))
    assert "do not match" in derain("train", "run", "--resume", status=1).err
