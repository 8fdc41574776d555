"""Raindrops on glass."""

import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from derain.rain import Drops, Storm, draw_storm, render
from derain.rain.camera import apply_defocus
from derain.rain.drops import render_drops

seeds = st.integers(0, 2**32)
ONE_DROP = Drops(radius=0.05, coverage=0, defocus=0, view=0.8, sky=0, glints=0, seed=1)
GRAY, BLACK = torch.full((3, 200, 200), 0.2), torch.zeros(3, 200, 200)


def test_drop_shows_inverted_scene():
    scene = torch.zeros(1, 3, 200, 200)
    scene[:, 0, :100], scene[:, 2, 100:] = 0.8, 0.8
    rainy, clean = (batch[0] for batch in render(scene, [Storm(drops=ONE_DROP)]))
    assert torch.equal(clean, scene[0])
    rows, columns = ((rainy - clean).abs().amax(0) > 0.05).nonzero().T
    redness = (rainy[0] - rainy[2])[rows, columns]
    assert torch.corrcoef(torch.stack([rows.float(), redness]))[0, 1] > 0.2


def test_defocus_softens_drop_edges():
    scene, drops = torch.full((1, 3, 120, 120), 0.2), draw_storm("drops", 0).drops
    sharp, soft = (render(scene, [Storm(drops=replace(drops, defocus=radius))])[0] for radius in (0, 0.06))
    assert 0 < soft.diff().abs().max() < sharp.diff().abs().max() / 2


@given(st.sampled_from([5, 6, 7, 8]), st.floats(0, 7))
def test_point_light_takes_aperture_shape(blades, angle):
    point = torch.zeros(1, 90, 90)
    point[0, 45, 45] = 1
    spread = apply_defocus(point, 30, blades, angle)
    assert spread.sum().item() == pytest.approx(1, abs=1e-4)
    assert 1 / spread.max().item() == pytest.approx(blades * 30**2 * math.tan(math.pi / blades), rel=0.01)


@given(seeds, st.floats(0.03, 0.08))
def test_glint_brightness_is_independent_of_defocus(seed, defocus):
    def get_peak(defocus):
        drop = replace(ONE_DROP, seed=seed, glints=1, glare=(0.1, 0.1, 0), defocus=defocus)
        return render_drops(BLACK, drop).amax((1, 2)).tolist()

    assert get_peak(defocus) == pytest.approx(get_peak(0.05), abs=0.01)


@given(st.floats(0.05, 0.3))
def test_tone_curve_toe_dims_only_the_drop(toe):
    plain, clipped = (
        render_drops(GRAY / 4, replace(ONE_DROP, sky=1, defocus=0.1, toe=value)) for value in (0, toe)
    )
    assert 0.06 < clipped.max() < plain.max()
    assert clipped.median().item() == pytest.approx(0.05, abs=1e-4)


def test_glint_has_glare_color():
    drop = replace(ONE_DROP, glints=1, glare=(0.2, 0.05, 0), defocus=0.05)
    red, green, blue = render_drops(BLACK, drop).amax((1, 2))
    assert red > green > 0.1 > blue


@given(seeds)
def test_trickles_are_vertical_and_mist_is_fine(seed):
    def measure_edges(**changes):
        mask = (render_drops(GRAY, replace(ONE_DROP, seed=seed, sky=1, **changes)) - GRAY)[0].abs() > 1e-3
        return [(mask.diff(dim=axis).sum() / mask.sum()).item() for axis in (0, 1)]

    horizontal, vertical = measure_edges(trickles=0.2)
    assert vertical > 1.3 * horizontal
    assert sum(measure_edges(mist=0.1)) > 1.5 * sum(measure_edges(coverage=0.1))
