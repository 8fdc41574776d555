"""Streaks close to the lens."""

from dataclasses import replace
from random import Random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from derain.rain import draw_storm, near_streaks, render
from derain.rain.movement import resample_storm
from derain.rain.near_streaks import render_near_streaks
from derain.rain.parameters import NearStreaks

STRAIGHT = NearStreaks(
    length=40, width=4, coverage=0.05, opacity=0.5, angle=0, angle_spread=0, roughness=0,
    curvature=0, wobble=0, defocus=0, max_blur=1, rim_probability=0, chain_length=1, seed=0,
)  # fmt: skip


@given(st.integers(0, 2**32), st.sampled_from([-45, 0, 45]))
def test_streaks_follow_their_angle(seed, angle):
    opacity = render_near_streaks(replace(STRAIGHT, seed=seed, angle=angle, coverage=0.2), 96, 96)
    differences = {
        45 * shift: (opacity[2:, 2:-2] - opacity.roll(2 * shift, 1)[:-2, 2:-2]).abs().mean()
        for shift in (-1, 0, 1)
    }
    assert min(differences, key=differences.get) == angle


@pytest.mark.parametrize("group_area", [2**17, 2**9])
def test_coverage_is_uniform_in_any_number_of_groups(monkeypatch, group_area):
    monkeypatch.setattr(near_streaks, "_MAX_GROUP_AREA", group_area)
    is_covered = (render_near_streaks(replace(STRAIGHT, angle=30), 600, 800) > 0.2).float()
    quadrants = torch.nn.functional.avg_pool2d(is_covered[None], (300, 400))
    assert 0.6 < (quadrants / STRAIGHT.coverage).min() <= (quadrants / STRAIGHT.coverage).max() < 1.4


def test_each_frame_gets_new_streaks():
    storm = replace(draw_storm("night", 0), layers=(), camera=None)
    rainy, clean = render(torch.zeros(2, 3, 96, 96), [storm, resample_storm(storm, Random(0))])
    assert storm.has_streaks and not clean.any()
    assert rainy.flatten(1).any(1).all() and not torch.equal(*rainy)
