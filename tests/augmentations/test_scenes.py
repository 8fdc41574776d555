"""Scene jitter, distractors and occluders."""

from random import Random

import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import make_rainy_image

from derain.augmentations import distractors
from derain.augmentations.foliage import add_foliage
from derain.augmentations.occluders import add_occluder
from derain.augmentations.pedestrians import add_moving_pedestrians
from derain.augmentations.scenes import apply_scene_jitter

seeds = st.integers(0, 2**48)


@given(seeds, st.integers(16, 80))
def test_scene_transforms_are_deterministic(seed, size):
    scene = torch.tensor(make_rainy_image(size, size)).permute(2, 0, 1) / 255
    for transform in (
        distractors.add_poles,
        distractors.add_strands,
        distractors.add_text,
        distractors.add_bokeh,
        distractors.add_night_lights,
        distractors.add_round_objects,
        apply_scene_jitter,
        add_foliage,
    ):
        first, second = (transform(scene.clone(), Random(seed)) for _ in range(2))
        assert first.shape == scene.shape and first.isfinite().all() and torch.equal(first, second)


@given(seeds)
def test_foliage_adds_green_texture(seed):
    scene = add_foliage(torch.zeros(3, 70, 200), Random(seed))
    red, green, blue = scene.mean((1, 2))
    assert scene.min() >= 0 and scene.max() <= 1 and green > max(red, blue)
    assert scene[1].diff().abs().mean() > 0.01


@given(seeds)
def test_occluder_hides_rain_in_part_of_image(seed):
    views = torch.stack([torch.ones(3, 96, 96), torch.zeros(3, 96, 96)])
    alpha = 1 - torch.sub(*add_occluder(views, Random(seed), torch.full((3, 96, 96), 0.2)))
    assert alpha.min() == 0 and alpha.max() == 1 and alpha.mean() < 0.6


@given(seeds)
def test_pedestrians_move_over_static_scene(seed):
    before, now = add_moving_pedestrians(torch.full((2, 3, 400, 400), 0.5), Random(seed))
    assert 0 < (before != now).float().mean() < 0.3
