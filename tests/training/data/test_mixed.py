"""Batches that mix rendered rain with real pairs."""

import numpy as np
import pytest
import torch
from PIL import Image
from training_support import create_task

from derain.errors import UsageError


@pytest.fixture(autouse=True)
def write_constant_pair(tmp_path):
    for directory, value in (("input", 150), ("target", 100)):
        (tmp_path / "pairs" / directory).mkdir(parents=True)
        Image.fromarray(np.full((40, 40, 3), value, np.uint8)).save(tmp_path / f"pairs/{directory}/a.png")


def open_task(fraction, **data):
    data = {"source": "drawn", "pairs": ["pairs"], "pair_fraction": fraction, "rain": {"none": 1}} | data
    task = create_task({"name": "unet"}, data=data, training={"steps": 1, "batch": 4, "crops": [16]})
    task.open_data()
    return task


@pytest.mark.parametrize(("fraction", "pair_count"), [(0.25, 1), (0.5, 2), (0.7, 3)])
def test_batch_contains_fraction_of_real_pairs(fraction, pair_count):
    task = open_task(fraction)
    rainy, clean = task.batches.get_batch(3, 16)
    assert ((rainy - clean).mean((1, 2, 3)) * 255).round().tolist() == [0] * (4 - pair_count) + [
        50
    ] * pair_count
    assert torch.equal(rainy, task.batches.get_batch(3, 16)[0])
    assert task.compute_training_hashes()


@pytest.mark.parametrize("fraction", [0, 0.1, 0.9, 1])
def test_fraction_that_excludes_a_source_is_rejected(fraction):
    with pytest.raises(UsageError, match=r"data\.pair_fraction"):
        open_task(fraction)


def test_paired_source_rejects_additional_pairs():
    with pytest.raises(UsageError, match=r"data\.pairs must be empty"):
        open_task(0.5, source="pairs")
