import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from samples import COMMAND, list_files, save_image, write_pairs
from training_support import CPU, are_equal, make_short_options, read_events

from derain.catalog import DERAINERS, SHIPPED
from derain.training.checkpoint import load_checkpoint
from derain.training.data.batches import PairedBatches, RenderedBatches
from derain.training.optim.soap import Soap
from derain.training.recipe_files import BUILT_IN, load_recipe
from derain.training.trainer import Trainer
from derain.training.weights import load_weights


def test_demo_improves_and_logs_to_tensorboard(derain):
    result = derain("train", "demo", *make_short_options(300, batch=8, validations=15))
    assert result.out == f"{Path('runs/demo')}\n"
    logged = read_events("runs/demo")
    scores = [event.value for event in logged.Scalars("psnr/crops")]
    assert len(scores) == 15 and scores[-1] > scores[0] + 1
    assert logged.Scalars("training/loss") and logged.Tags()["images"]
    checkpoint = load_checkpoint(Path("runs/demo"))
    assert not are_equal(checkpoint.get_group("average"), checkpoint.get_group("network"))


def test_workers_render_identical_batches(derain):
    changes = make_short_options(6, crops=[32, 48])
    derain("train", "demo", *changes, "-o", "inline")
    derain("train", "demo", *changes, "-o", "prefetched", "--set", "data.workers=2")
    inline, prefetched = (load_weights(run)[1] for run in ("inline", "prefetched"))
    assert all(torch.allclose(inline[name], prefetched[name], atol=1e-5) for name in inline)
    assert 0 < read_events("prefetched").Scalars("training/share_waiting_for_data")[0].value < 1


def test_gpu_recipes_fit_time_limits():
    minutes = {name: load_recipe(name).training.minutes for name in BUILT_IN if name.startswith("gpu-")}
    assert set(minutes) == {f"gpu-{model}" for model in (*SHIPPED, "wiper")}
    with_start_up = {name: budget + 0.75 for name, budget in minutes.items()}
    assert max(with_start_up.values()) < 10
    del with_start_up["gpu-steadier"], with_start_up["gpu-rain-classifier"]
    # The image models train in one loop, as docs/training.md shows
    assert sum(with_start_up.values()) <= 25


def test_time_budget(derain):
    derain("train", "demo", "--set", "training.minutes=0.01", "--set", "training.validations=1")
    progress = load_checkpoint(Path("runs/demo")).progress
    assert progress.seconds >= 0.6 and progress.step > 0


@pytest.mark.parametrize("name", [name for name in BUILT_IN if name not in ("demo", "finetune")])
def test_built_in_recipe_runs(derain, name):
    write_pairs("set")
    recipe = load_recipe(name)
    data = "set" if recipe.data.source in ("pairs", "unpaired") else "set/target"
    options = make_short_options(2, crops=16, compile="false")
    if name in ("gpu-fast", "gpu-steadier"):  # only these, since a worker takes seconds to start
        options.append("--set=data.workers=1")
    else:
        options += ["--set=data.workers=0", "--set=data.pool=0"]
    if recipe.network["name"] in ("damnet", "phmnet") and not recipe.start_from:
        options.append(f"--set=network.width={min(16, recipe.network['width'])}")
    derain("train", name, "--data", data, *options)
    assert load_checkpoint(Path("runs", name)).progress.step == 2


@pytest.mark.parametrize("model", DERAINERS)
def test_finetune_accepts_shipped_model(derain, model):
    write_pairs("set")
    derain("train", "finetune", "--from", model, "--data", "set", "--validate", "set", *make_short_options(2))
    before, after = load_weights(model)[1], load_weights("runs/finetune")[1]
    assert 0 < max((before[name] - after[name]).abs().max() for name in before) < 1e-3
    assert read_events("runs/finetune").Scalars("psnr/set")


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_precision_trains(derain, precision):
    derain("train", "demo", *make_short_options(6, precision=precision))
    assert load_weights("runs/demo")[1]["head.weight"].abs().max() > 0


def test_epoch_visits_each_pair_once(derain):
    write_pairs("set", count=6)
    recipe = load_recipe("finetune", [("data.folders", "set"), ("training.batch", 2)])
    batches = PairedBatches(recipe, CPU)
    rainy, clean = (
        torch.cat(crops) for crops in zip(*(batches.get_batch(step, 48) for step in range(3)), strict=True)
    )
    assert len({round(crop.double().sum().item(), 2) for crop in clean}) == 6
    assert (rainy >= clean).all()
    derain(
        "train", "finetune", "--data=set", "--validate=set", *make_short_options(1), "--set=training.epochs=2"
    )
    assert load_checkpoint(Path("runs/finetune")).progress.step == 6


def test_small_images_are_upsampled_to_crop_size():
    save_image("photos/a.png")
    batches = RenderedBatches(load_recipe("fast", [("data.folders", "photos")]), CPU)
    assert batches.get_batch(0, 128)[0].shape == (8, 3, 128, 128)


@pytest.mark.parametrize(("probability", "minimum", "maximum"), [(0, 0, 0), (1, 10, 16)])
def test_sheltered_crops_have_rain_free_border(probability, minimum, maximum):
    recipe = load_recipe(
        "demo", [("data.rain", {"heavy": 1}), ("data.sheltered", probability), ("training.batch", 16)]
    )
    rainy, clean = RenderedBatches(recipe, CPU).get_batch(0, 64)
    is_rain_free = (rainy == clean).all(1)
    sides = torch.stack(
        [is_rain_free[:, :, 0], is_rain_free[:, :, -1], is_rain_free[:, 0], is_rain_free[:, -1]], dim=1
    )
    assert minimum <= sides.all(2).any(1).sum() <= maximum and not is_rain_free.flatten(1).all(1).any()


def test_existing_run_is_not_overwritten(derain):
    derain("train", "demo", *make_short_options(1))
    before = Path("runs/demo/checkpoint.safetensors").read_bytes()
    assert "--resume" in derain("train", "demo", *make_short_options(1), status=2).err
    assert (
        "another training.batch"
        in derain("train", "demo", *make_short_options(1, batch=4), "--resume", status=2).err
    )
    assert Path("runs/demo/checkpoint.safetensors").read_bytes() == before


@pytest.mark.parametrize(("optimiser", "kill_step"), [("adam", 3), ("soap", 22)])
def test_run_killed_during_save_resumes_to_identical_weights(derain, optimiser, kill_step):
    steps = kill_step + 24
    arguments = ["train", "demo", *make_short_options(steps, save_seconds=0, optimiser=optimiser)]
    derain(*arguments, "-o", "uninterrupted")
    environment = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    run = Path("killed")
    with subprocess.Popen([*COMMAND, *arguments, "-o", run], env=environment) as process:
        while not list(run.glob("*.safetensors")) or load_checkpoint(run).progress.step < kill_step:
            assert process.poll() is None
            time.sleep(0.01)
        while not list(run.glob(".*.part")):
            assert process.poll() is None
        process.kill()
    assert kill_step <= load_checkpoint(run).progress.step < steps
    derain(*arguments, "-o", run, "--resume")
    assert are_equal(load_checkpoint(run).tensors, load_checkpoint(Path("uninterrupted")).tensors)
    assert not list(run.glob(".*"))


def test_non_finite_loss_stops_run(derain, monkeypatch):
    step = Trainer.step

    def step_with_nan(self, batch, index, fraction):
        return step(self, (batch[0] * torch.nan, batch[1]) if index == 3 else batch, index, fraction)

    monkeypatch.setattr(Trainer, "step", step_with_nan)
    assert (
        "step 4: the loss is not finite"
        in derain("train", "demo", *make_short_options(9, save_seconds=0), status=1).err
    )
    checkpoint = load_checkpoint(Path("runs/demo"))
    assert checkpoint.progress.step == 3 and all(
        tensor.isfinite().all() for tensor in checkpoint.tensors.values()
    )


SPY = """
import os
from safetensors.torch import save_file
from derain.cli import main
from derain.training.trainer import Trainer

step = Trainer.step

def record_step(self, batch, *rest):
    metrics = step(self, batch, *rest)
    seen = {"batch": batch[0], **self.network.state_dict()}
    save_file({name: seen[name].contiguous() for name in seen}, os.environ["RANK"] + ".safetensors")
    return metrics

Trainer.step = record_step
main()
"""


def test_two_processes_get_different_samples_and_equal_weights(derain):
    Path("spy.py").write_text(SPY)
    arguments = ["train", "demo", *make_short_options(5, batch=4, optimiser="adam", precision="float32")]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    subprocess.run([*torchrun, "--local-addr=127.0.0.1", "spy.py", *arguments], check=True, env=loopback)
    first, second = load_file("0.safetensors"), load_file("1.safetensors")
    assert not torch.equal(first.pop("batch"), second.pop("batch"))
    assert are_equal(first, second) and len(list_files("runs/demo")) == 2
    derain(*arguments, "-o", "alone")
    alone = load_checkpoint(Path("alone")).get_group("network")
    assert torch.allclose(first["head.weight"], alone["head.weight"], atol=1e-5)


def test_soap_beats_adam_on_correlated_inputs():
    def compute_final_error(optimiser):
        torch.manual_seed(0)
        inputs = torch.randn(256, 16, 1, 1).cumsum(1).cumsum(1)
        expected, conv = torch.nn.Conv2d(16, 4, 1)(inputs).detach(), torch.nn.Conv2d(16, 4, 1)
        optimiser = optimiser(conv.parameters(), lr=0.01)
        for _ in range(1200):
            optimiser.zero_grad()
            error = (conv(inputs) - expected).square().mean()
            error.backward()
            optimiser.step()
        return error

    assert compute_final_error(Soap) < compute_final_error(torch.optim.Adam) / 10
