"""Streak textures, which are rendered in groups of nearby streaks."""

from dataclasses import replace
from random import Random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from derain.rain import streak_texture
from derain.rain.presets.streaks import STREAK_PRESETS, sample_merged

CPU = torch.device("cpu")
PRESETS = [STREAK_PRESETS[key][0] for key in ("long", "specular", "drips", "distant")]


def render_uncached(streaks):
    return streak_texture.render_streak_texture.__wrapped__(streaks, CPU)[0, :-1, :-1]


@given(st.sampled_from(PRESETS), st.integers(0, 10**6))
def test_grouped_rendering_matches_ungrouped(preset, seed):
    streaks = preset(Random(seed))
    streaks = replace(streaks, coverage=min(streaks.coverage, 0.15))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streak_texture, "_GROUP_SIZE", 30)
        grouped = render_uncached(streaks)
        patch.setattr(streak_texture, "_GROUP_SIZE", 10**9)
        patch.setattr(streak_texture, "_find_support", lambda count, *_: torch.arange(count))
        assert (grouped - render_uncached(streaks)).abs().max() < 1e-5


def test_dense_texture_has_no_seam():
    texture = render_uncached(sample_merged(Random(0)))
    for seam in (texture[[0, -1]], texture[:, [0, -1]]):
        assert seam.mean().item() == pytest.approx(texture.mean().item(), rel=0.12)
