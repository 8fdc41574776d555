"""The replay buffer of rendered pairs."""

import threading
from itertools import count, islice, repeat
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from derain.training.checkpoint import load_checkpoint
from derain.training.data.loader import load_batches, open_batches
from derain.training.data.replay_buffer import ReplayBuffer, sample_from_buffer
from derain.training.distributed import DistributedContext
from derain.training.recipe_files import load_recipe

CPU = torch.device("cpu")


def make_indexed_pairs(first, pair_count):
    """Fill each rainy image with its index, and its target with the index plus 100."""
    rainy = torch.arange(first, first + pair_count, dtype=torch.uint8)[:, None, None, None].expand(
        -1, 3, 4, 4
    )
    return torch.stack([rainy, rainy + 100])


@given(st.integers(1, 9), st.lists(st.integers(1, 12), min_size=1, max_size=6))
def test_buffer_holds_newest_pairs(size, batch_sizes):
    buffer, added = ReplayBuffer(size, 4, CPU, seed=0), 0
    for pair_count in batch_sizes:
        buffer.add(make_indexed_pairs(added, pair_count))
        added += pair_count
    rainy, clean = buffer.sample(400, 2, flip=True)
    assert rainy.shape == (400, 3, 2, 2) and torch.equal(rainy + 100, clean)
    assert rainy.unique().tolist() == list(range(added))[-size:]


@pytest.mark.parametrize("flip", [False, True])
def test_flip_applies_to_both_images(flip):
    buffer = ReplayBuffer(1, 4, CPU, seed=0)
    buffer.add(torch.arange(4, dtype=torch.uint8).expand(2, 1, 3, 4, 4))
    for _ in range(2):
        rainy, clean = buffer.sample(6, 4, flip)
        assert torch.equal(rainy, clean) and (rainy[:, 0, 0, 0] == 3).sum() == 3 * flip


def test_sampling_does_not_block_on_renderer():
    resume = threading.Event()

    def render_batches():
        yield make_indexed_pairs(0, 2)
        assert resume.wait(60)
        yield from repeat(make_indexed_pairs(7, 2))

    batches = sample_from_buffer(render_batches(), ReplayBuffer(2, 4, CPU, seed=0), repeat(4), 2, flip=False)
    assert all(batch[0].max() < 2 for batch in islice(batches, 50))
    resume.set()
    assert any(batch[0].min() >= 7 for batch in batches)
    batches.close()


def test_renderer_error_propagates():
    def render_batches():
        yield make_indexed_pairs(0, 2)
        raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        list(sample_from_buffer(render_batches(), ReplayBuffer(2, 4, CPU, seed=0), repeat(4), 2, flip=False))


def test_resumed_run_gets_new_samples():
    def get_first_batch(step):
        recipe = load_recipe("demo", [("data.workers", 1), ("data.pool", 64), ("data.flip", False)])
        requests = zip(count(step), repeat(max(recipe.training.crops)))
        rainy, _ = next(
            load_batches(
                open_batches(recipe, DistributedContext(CPU)), requests, recipe, DistributedContext(CPU)
            )
        )
        return {image.numpy().tobytes() for image in rainy}

    assert not get_first_batch(0) & get_first_batch(1)


def test_training_samples_buffer_at_each_crop_size(derain):
    overrides = ["data.workers=1", "data.pool=24", "training.batch=12", "training.crops=[16, 32]"]
    derain("train", "demo", "--set=training.steps=6", *(f"--set={override}" for override in overrides))
    assert load_checkpoint(Path("runs/demo")).progress.step == 6


@pytest.mark.parametrize(("workers", "cause"), [(0, "data.workers"), (1, "training.batch")])
def test_invalid_buffer_settings_are_rejected(derain, workers, cause):
    assert (
        cause in derain("train", "demo", "--set=data.pool=1", f"--set=data.workers={workers}", status=2).err
    )
