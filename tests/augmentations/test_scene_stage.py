"""The augmentations of the scene stage."""

import runpy
from dataclasses import asdict, replace
from random import Random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import make_noise

from derain.augmentations import AUGMENTATIONS, Augmentation
from derain.augmentations.geometry import apply_random_rotation
from derain.augmentations.paving import add_paving
from derain.training.data import settings
from derain.training.data.loader import open_batches
from derain.training.distributed import DistributedContext
from derain.training.recipe_files import load_recipe
from derain.utils.config import parse_config

seeds = st.integers(0, 2**48)
TRANSFORMS = {key: entry.transform for key, entry in AUGMENTATIONS.items() if entry.stage == "scene"}


@given(st.sampled_from(list(TRANSFORMS.values())), seeds, st.integers(1, 130))
def test_transform_is_deterministic_and_in_range(transform, seed, size):
    first, second = (
        transform(torch.tensor(make_noise((3, size, size), "f4")), Random(seed)) for _ in range(2)
    )
    assert first.shape == (3, size, size) and torch.equal(first, second)
    assert first.min() >= 0 and first.max() <= 1


@given(seeds)
def test_rotation_leaves_no_dark_corners(seed):
    assert torch.allclose(
        apply_random_rotation(torch.full((3, 40, 40), 0.6), Random(seed)), torch.tensor(0.6), atol=1e-4
    )


def test_paving_joints_are_brighter_than_stones():
    def get_skewness(seed):
        paving = add_paving(torch.full((3, 96, 96), 0.3), Random(seed)).mean(0)[48:]
        return ((paving - paving.mean()) / paving.std()).pow(3).mean()

    assert np.median([get_skewness(seed) for seed in range(20)]) > 0.5


@pytest.mark.parametrize("key", TRANSFORMS)
def test_transform_applies_to_target(key):
    def get_rain_free_batch(probability):
        overrides = [("data.source", "drawn"), ("data.rain", {"none": 1}), (f"data.{key}", probability)]
        return open_batches(
            load_recipe("demo", overrides), DistributedContext(torch.device("cpu"))
        ).get_batch(0, 32)

    rainy, clean = get_rain_free_batch(1)
    assert torch.equal(rainy, clean) and not torch.equal(clean, get_rain_free_batch(0)[1])


def test_registering_an_augmentation_adds_its_recipe_key(monkeypatch):
    recipe = load_recipe("demo", [("data.rain", {"none": 1})])
    monkeypatch.setitem(AUGMENTATIONS, "blackout", Augmentation(lambda pair, _: pair * 0, "pair"))
    data_class = runpy.run_path(settings.__file__)["Data"]
    assert data_class().blackout == 0
    data = parse_config(data_class, asdict(recipe.data) | {"blackout": 1})
    batches = open_batches(replace(recipe, data=data), DistributedContext(torch.device("cpu")))
    assert torch.cat(batches.get_batch(0, 16)).max() == 0
