"""Runs that start from trained weights."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from inference_support import render_raindrops
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from samples import compute_distance, save_image, write_pairs
from skimage import data
from training_support import CPU, create_task, make_short_options

from derain.catalog import locate_model
from derain.datasets import Pair
from derain.training.checkpoint import FILE_NAME, load_checkpoint
from derain.training.finetuning import MIN_PAIRS, limit_pixels, split_pairs
from derain.training.recipe_files import load_recipe
from derain.training.tasks.image import ImageBatch
from derain.training.trainer import Trainer
from derain.training.weights import load_network, load_weights, read_raindrop_stage, restore_raindrop_stage


def read_comparison(stderr, name):
    return map(float, re.search(rf"psnr/{name}: (\S+) before, (\S+) after", stderr).groups())


def test_short_finetuning_improves_shipped_model_on_held_out_pairs(derain):
    rng = np.random.default_rng(0)
    for index in range(12):
        top, left = index // 4 * 96, index % 4 * 96
        clean = data.coffee()[top : top + 96, left : left + 96] // 4 * 3
        rainy = clean + 6  # a thin veil, which `fast` leaves
        for y, x in rng.integers(0, 90, (25, 2)):
            rainy[y : y + 14, x : x + 2] = clean[y : y + 14, x : x + 2] + 45
        save_image(f"set/target/{index}.png", clean)
        save_image(f"set/input/{index}.png", rainy)
    options = make_short_options(80, crops=64, batch=4)
    stderr = derain("train", "finetune", "--from", "fast", "--data", "set", *options).err
    assert "training on 10 of 12 pairs, and validating on 2 held-out" in stderr
    before, after = read_comparison(stderr, "held-out")
    assert after > before + 0.3 and "worse" not in stderr


@pytest.mark.parametrize(
    ("recipe_name", "model"),
    [("finetune", "best"), ("fast", "fast"), ("phmnet", "phmnet"), ("damnet", "damnet")],
)
def test_first_step_trains_the_output_of_the_source_model(recipe_name, model):
    changes = [("start_from", model), ("training.precision", "float32")]
    trainer = Trainer(load_recipe(recipe_name, changes), CPU)
    trainer.load_weights(load_weights(model).tensors)
    rainy = torch.rand(2, 3, 32, 32)
    with torch.no_grad():
        expected = load_network(model)(rainy).clean
    metrics = trainer.step((rainy, expected), 0, 0)
    assert metrics[{"phmnet": "refined", "damnet": "mse"}.get(model, "l1")] < 1e-5


def test_finetuning_inherits_the_loss_weights_unless_they_are_set():
    loss = load_recipe("finetune", [("start_from", "damnet"), ("loss.head_ssim", 0)]).loss
    assert (loss["mse"], loss["head_ssim"]) == (10, 0)


def test_untrained_unet_still_bypasses_its_gate():
    network, batch = load_network("fast"), ImageBatch(*torch.rand(2, 1, 3, 32, 32))
    task = create_task({"name": "unet"})
    assert task.compute_losses(network, batch, 0)["l1"] != task.compute_losses(network, batch, 1500)["l1"]


def test_too_few_pairs_are_reported_and_regression_is_flagged(derain):
    write_pairs("set", count=MIN_PAIRS - 1)
    options = make_short_options(3, learning_rate=0.05, warmup_steps=0)
    stderr = derain("train", "finetune", "--from", "fast", "--data", "set", *options).err
    before, after = read_comparison(stderr, "training-pairs")
    assert "too few pairs" in stderr and after < before and "made the model worse" in stderr


@given(st.integers(1, 120), st.integers(1, 14), st.integers(0, 3))
def test_split_separates_targets(target_count, copies, rain_free_count):
    pairs = [
        Pair(f"{target}-{copy}", str(target)) for target in range(target_count) for copy in range(copies)
    ]
    rain_free = [Pair(f"dry{index}", f"dry{index}") for index in range(rain_free_count)]
    training, held_out = split_pairs(pairs + rain_free)
    assert bool(held_out) == (len(pairs) >= MIN_PAIRS) and len(held_out) == len(set(held_out)) <= 16
    assert set(rain_free) <= set(training) and len(training) >= 0.75 * len(pairs)
    assert not set(training) & set(held_out)
    if target_count >= MIN_PAIRS:
        assert not {pair.clean for pair in training} & {pair.clean for pair in held_out}


@pytest.mark.parametrize(("size", "expected_count"), [(64, 3), (1500, 2), (2600, 1)])
def test_validation_pairs_are_limited_by_total_size(size, expected_count):
    path = str(save_image("a.png", np.zeros((size, size, 3), np.uint8)))
    assert len(limit_pixels([Pair(path, path)] * 3)) == expected_count


def test_training_inputs_pass_through_the_inherited_raindrop_stage():
    for directory, image in zip(("input", "target"), render_raindrops(), strict=True):
        save_image(f"set/{directory}/a.png", image)

    def compute_input_error(raindrop_network):
        task = create_task({"name": "unet"}, data={"source": "pairs", "folders": ["set"]})
        task.raindrop_network = raindrop_network
        task.open_data()
        return compute_distance(
            *(images.numpy() for images in next(task.load_batches(iter([(0, 176)]))))
        ).mean()

    stage = restore_raindrop_stage(read_raindrop_stage("best"), "best")[1]
    assert compute_input_error(stage) < 0.8 * compute_input_error(None)


def test_raindrop_stage_survives_a_chain_of_runs_and_a_deleted_source(derain):
    write_pairs("set")
    shutil.copy(locate_model("best"), "source.onnx")
    options = ["--data", "set", *make_short_options(1)]
    derain("train", "finetune", "--from", "source.onnx", "-o", "first", *options)
    Path("source.onnx").unlink()
    derain("train", "finetune", "--from", "first", "-o", "second", *options)
    shutil.rmtree("first")
    derain("train", "finetune", "--from", "first", "-o", "second", *options, "--resume")
    assert load_weights("second").raindrop_stage == read_raindrop_stage("best")


def test_unfinished_run_of_format_1_resumes_on_all_its_pairs(derain):
    write_pairs("set", count=6)
    arguments = ["train", "finetune", "--data", "set", *make_short_options(2)]
    derain(*arguments)
    path = Path("runs/finetune", FILE_NAME)
    with safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["derain"]) | {"format": 1}
    header["recipe"]["loss"] = load_recipe("demo", [("loss", {})]).loss  # the defaults, as then
    header["progress"] = {"step": 1, "seconds": 1.0, "validations": 0, "hardware": "", "backgrounds": ""}
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items() if "raindrop" not in name}
    save_file(tensors, path, {"derain": json.dumps(header)})
    assert "held-out" not in derain(*arguments, "--resume").err
    assert load_checkpoint(path).progress.step == 2
    assert load_weights("runs/finetune").raindrop_stage == read_raindrop_stage("best")
