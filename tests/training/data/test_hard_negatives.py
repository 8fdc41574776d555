"""Hard negative mining."""

from random import Random

import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage import data

from derain.rain import draw_storm, render
from derain.training.data.hard_negatives import is_ambiguous, mine_hard_negatives
from derain.training.data.loader import open_batches
from derain.training.distributed import DistributedContext
from derain.training.recipe_files import load_recipe

CPU = torch.device("cpu")


def test_hard_negatives_come_from_most_rain_like_scene():
    plain = torch.full((3, 64, 64), 90, dtype=torch.uint8)
    speckled = render(plain[None] / 255, [draw_storm("heavy", 1)])[0][0].mul(255).byte()
    negatives = mine_hard_negatives([plain, speckled, plain], 48, CPU, torch.float32)
    assert negatives.shape == (7, 3, 48, 48) and negatives.dtype == torch.uint8
    assert negatives.float().std((2, 3)).min() > 10


@given(st.integers(0, 2**32))
def test_only_faint_vertical_texture_is_ambiguous(seed):
    columns = torch.rand(64, generator=torch.Generator().manual_seed(seed)).expand(3, 64, 64)
    faint = 0.4 + Random(seed).uniform(0.02, 0.1) * columns
    gravel = torch.tensor(data.gravel()[:64, :64]).expand(3, 64, 64) / 255
    views = torch.stack([faint, faint.transpose(1, 2), columns, gravel, torch.zeros(3, 64, 64)])
    assert is_ambiguous(views).tolist() == [True, False, False, False, False]


def test_hard_negatives_stay_in_target_and_are_deterministic():
    def get_rain_free_batches(probability):
        overrides = [("data.rain", {"none": 1}), ("training.crops", [16, 24]), ("data.decoys", probability)]
        batches = open_batches(load_recipe("demo", overrides), DistributedContext(CPU))
        return [batches.get_batch(0, crop) for crop in (16, 24)]

    for (rainy, clean), repeated, plain in zip(
        get_rain_free_batches(1), get_rain_free_batches(1), get_rain_free_batches(0), strict=True
    ):
        assert torch.equal(rainy, clean) and torch.equal(clean, repeated[1])
        assert clean.shape == plain[1].shape and not torch.equal(clean, plain[1])


def test_hard_negatives_are_degraded():
    def measure_detail(flawed):
        overrides = [("data.rain", {"none": 1}), ("training.crops", [24]), ("data.decoys", 1)]
        batches = open_batches(
            load_recipe("demo", [*overrides, ("data.flawed", flawed)]), DistributedContext(CPU)
        )
        return torch.cat([batches.get_batch(step, 24)[1] for step in range(6)]).diff(dim=2).square().mean()

    assert measure_detail(1) < 0.8 * measure_detail(0)


def test_raindrop_network_rejects_hard_negatives(derain):
    assert "data.decoys must be 0" in derain("train", "wiper", "--set", "data.decoys=0.1", status=2).err
