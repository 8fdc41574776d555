"""Wet ground and its ripples."""

from dataclasses import replace
from random import Random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import load_derainer, load_image, save_image
from skimage.data import coffee

from derain.evaluation.metrics import compute_psnr, compute_studio_luma
from derain.rain import Storm, draw_storm, render, render_image
from derain.rain.movement import resample_storm
from derain.rain.ripple_texture import render_ripple_texture

seeds = st.integers(0, 2**48)
GRAY = torch.full((1, 3, 96, 96), 0.5)


def make_level_ground(seed, **overrides):
    ground = draw_storm("splashes", seed).ground
    return replace(
        ground, **{"edge": 0.5, "edge_slope": 0, "edge_noise": 0, "color": (0.5,) * 3, **overrides}
    )


@given(seeds)
def test_ground_preserves_scene_above_its_edge(seed):
    rainy, clean = render(GRAY * 0.4, [Storm(ground=make_level_ground(seed))])
    assert (torch.cat([rainy, clean])[:, :, :48] == 0.2).all()
    assert clean[:, :, 50:].mean() > 0.24 and not torch.equal(rainy, clean)


@given(seeds)
def test_target_retains_more_of_strong_ripples(seed):
    def get_retained_fraction(ripple_amplitude):
        grounds = [
            make_level_ground(seed, edge=-1, ripple_amplitude=value) for value in (ripple_amplitude, 0)
        ]
        (rainy, smooth), (clean, _) = render(
            GRAY.expand(2, -1, -1, -1), [Storm(ground=ground) for ground in grounds]
        )
        return (clean - smooth).std() / (rainy - smooth).std()

    assert 0.33 < get_retained_fraction(0.015) < 0.55 < get_retained_fraction(0.08) < 1


@given(seeds, st.integers(1, 20))
def test_narrow_image_is_reflected(seed, width):
    ramp = torch.linspace(0.1, 0.9, 96)[:, None].expand(1, 3, 96, width)
    ground = make_level_ground(seed, gloss=1, texture_contrast=0, ripple_amplitude=0, reflection_blur=4)
    reflection = render(ramp, [Storm(ground=ground)])[1][0, 0, :, 0]
    assert reflection[56] - reflection[88] > 0.2


@given(seeds)
def test_puddle_ripples_stay_in_target(seed):
    assert torch.equal(*render(GRAY, [Storm(ground=draw_storm("puddles", seed).ground)]))


@given(seeds)
def test_ripple_texture_is_normalized_and_horizontal(seed):
    texture = render_ripple_texture(
        replace(make_level_ground(seed).ripples, aspect_ratio=2.5), torch.device("cpu")
    )[0]
    assert abs(texture.mean()) < 0.01 and texture.std().item() == pytest.approx(1, abs=0.02)
    assert texture.diff(dim=1).std() < texture.diff(dim=0).std()


def test_ground_attenuates_streaks():
    storm = replace(draw_storm("light", 1), opacity=0)
    near, far = (
        torch.sub(
            *render(
                GRAY / 2,
                [replace(storm, ground=make_level_ground(1, splash_fraction=0, streak_attenuation=value))],
            )
        )[0]
        for value in (0.75, 0)
    )
    assert torch.equal(near[:, :48], far[:, :48])
    assert (near[:, 50:].sum() / far[:, 50:].sum()).item() == pytest.approx(0.25, abs=0.05)


def test_previous_frame_resamples_ripples_only():
    storm = Storm(ground=make_level_ground(1))
    now, before = render(GRAY.expand(2, -1, -1, -1), [storm, resample_storm(storm, Random(0))])[0]
    assert not torch.equal(now, before) and abs(now.mean() - before.mean()) < 1 / 255


def test_synth_renders_ground_only_on_request(derain):
    save_image("red.png", np.full((40, 40, 3), (200, 0, 0), np.uint8))
    derain("synth", "red.png", "-o", "any", "--copies", 60)
    derain("synth", "red.png", "-o", "rainy", "--kind", "splashes")
    assert all(load_image(f"any/target/red-{copy}.png")[-1, :, 0].mean() > 170 for copy in range(1, 61))
    assert load_image("rainy/target/red.png")[-1, :, 1].mean() > 30


def render_on_ground(storm, **overrides):
    ground = replace(storm.ground, ripple_amplitude=0.025, **overrides)
    return render_image(coffee()[:192, 200:456], replace(storm, ground=ground))


def test_best_preserves_ground_texture_in_rain():
    def get_psnr_margin(storm):
        (rainy, smooth), (_, splashed) = render_on_ground(storm), render_on_ground(storm, splash_fraction=0)
        result = compute_studio_luma(load_derainer("best")(rainy))
        return compute_psnr(result, compute_studio_luma(smooth)) - compute_psnr(
            result, compute_studio_luma(splashed)
        )

    assert np.mean([get_psnr_margin(draw_storm("splashes", seed)) for seed in range(6)]) < -2


@pytest.mark.parametrize("model", ["best", "fast"])
@pytest.mark.parametrize("seed", range(6))
def test_shipped_model_preserves_ripples_without_rain(model, seed):
    rain_free, _ = render_on_ground(Storm(ground=draw_storm("splashes", seed).ground))
    assert (
        compute_psnr(compute_studio_luma(load_derainer(model)(rain_free)), compute_studio_luma(rain_free))
        > 50
    )
