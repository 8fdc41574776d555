"""The training loop."""

import math
import time
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path
from typing import Any

from derain.datasets.leakage import merge_hashes
from derain.errors import UsageError
from derain.networks import restore_network
from derain.training.checkpoint import Checkpoint, Progress, load_checkpoint, save_checkpoint
from derain.training.distributed import DistributedContext
from derain.training.monitor import Monitor
from derain.training.recipe import Recipe, Training
from derain.training.trainer import Trainer
from derain.training.weights import load_weights, restore_raindrop_stage


def train(recipe: Recipe, run: Path, context: DistributedContext, *, resume: bool = False) -> Progress:
    """Train until the recipe's budget is spent, with a checkpoint in the directory `run`."""
    saved = _open_run(recipe, run, context, resume)
    trainer = Trainer(recipe, context)
    training, task, inherited, stage = recipe.training, trainer.task, "", b""
    progress = saved.progress if saved else Progress(holds_out_pairs=bool(recipe.start_from))
    if saved:
        trainer.restore(saved, run)
        stage = saved.raindrop_stage
    elif recipe.start_from:
        config, weights, inherited, stage, _ = load_weights(recipe.start_from)
        source = restore_network(config, weights, recipe.start_from)
        if key := _find_difference(config | asdict(source.settings), recipe.network):
            raise UsageError(f"start_from: {recipe.start_from} has another network.{key} than the recipe")
        trainer.load_weights(source.state_dict())
    if stage:
        task.raindrop_network = restore_raindrop_stage(stage, recipe.start_from or run)[1].to(context.device)
    task.holds_out_pairs = progress.holds_out_pairs
    epoch_size = task.open_data()
    progress.hardware = context.describe()
    if context.is_main_process and not progress.backgrounds:
        hashes = merge_hashes(b64decode(inherited), task.compute_training_hashes())
        progress.backgrounds = b64encode(hashes).decode()
    if context.is_main_process and not saved and (recipe.start_from or recipe.data.validation):
        progress.initial_metrics = task.validate(trainer.ema_model).metrics

    with ExitStack() as stack:
        monitor = None
        if context.is_main_process:
            save_checkpoint(run, trainer.create_checkpoint(progress, stage))
            monitor = stack.enter_context(closing(Monitor(run, progress.step)))
            monitor.log_start(task.validation_notice, progress.initial_metrics)
        saved_at = time.monotonic()
        fraction = _get_progress_fraction(training, progress, epoch_size)
        requests = _plan_batches(training, progress, epoch_size)
        batches = stack.enter_context(closing(task.load_batches(requests)))
        while fraction < 1:
            started = time.monotonic()
            batch = next(batches)
            waited = time.monotonic() - started
            metrics = trainer.step(batch, progress.step, fraction)
            metrics["share_waiting_for_data"] = waited / max(1e-9, time.monotonic() - started)
            progress.step += 1
            progress.seconds += context.broadcast_from_main(time.monotonic() - started)
            fraction = _get_progress_fraction(training, progress, epoch_size)
            if not monitor:
                continue
            monitor.log_step(progress.step, fraction, metrics)
            if (due := int(fraction * training.validations)) > progress.validations:
                scores, preview = task.validate(trainer.ema_model)
                monitor.log_validation(progress.step, scores, preview)
                if fraction >= 1:
                    monitor.log_comparison(progress.initial_metrics, scores)
                progress.validations = due
            if fraction >= 1 or time.monotonic() - saved_at >= training.save_seconds:
                save_checkpoint(run, trainer.create_checkpoint(progress, stage))
                saved_at = time.monotonic()
    return progress


def _plan_batches(training: Training, progress: Progress, epoch_size: int) -> Iterator[tuple[int, int]]:
    """Yield each (step, crop size). Workers prefetch, so a time budget uses the time of the request."""
    for step in count(progress.step):
        fraction = _get_progress_fraction(training, replace(progress, step=step), epoch_size)
        yield step, training.crops[min(len(training.crops) - 1, int(fraction * len(training.crops)))]


def _get_progress_fraction(training: Training, progress: Progress, epoch_size: int) -> float:
    if training.minutes:
        return min(1, progress.seconds / (60 * training.minutes))
    return progress.step / (training.steps or math.ceil((training.epochs or 0) * epoch_size / training.batch))


def _open_run(recipe: Recipe, run: Path, context: DistributedContext, resume: bool) -> Checkpoint | None:
    """Return the checkpoint to resume from, or None for a new run."""
    if not context.broadcast_from_main(run.is_file() or any(run.glob("[!.]*"))):
        return None
    if not resume:
        raise UsageError(f"{run}: is not empty; pass --resume to continue that run, or -o for a new one")
    saved = load_checkpoint(run)
    if key := _find_difference(saved.recipe, asdict(recipe)):
        raise UsageError(f"{run}: was started with another {key}; to keep it: derain train {run} --resume")
    return saved


def _find_difference(old: dict[str, Any], new: dict[str, Any]) -> str | None:
    """Return the first dotted key whose values differ."""
    for key in old | new:
        before, after = (tuple(x) if isinstance(x, list) else x for x in (old.get(key), new.get(key)))
        if isinstance(before, dict) and isinstance(after, dict):
            if inner := _find_difference(before, after):
                return f"{key}.{inner}"
        elif before != after:
            return key
    return None
