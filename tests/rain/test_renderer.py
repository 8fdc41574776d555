"""The rain renderer and its presets."""

import io
from dataclasses import replace
from random import Random

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image
from samples import compute_distance, load_image
from samples import make_rainy_image as make_image

from derain.rain import RAIN_PRESETS, Camera, Storm, draw_storm, render
from derain.rain.movement import resample_storm
from derain.training.validation import to_uint8_image

kinds, seeds = st.sampled_from(list(RAIN_PRESETS)), st.integers(0, 2**48)


def render_rain_layer(storm, size=128):
    rainy, clean = render(torch.full((1, 3, size, size), 0.1), [storm])
    return (rainy - clean)[0, 1]


@given(kinds, seeds, st.integers(1, 70), st.integers(1, 70))
@example("streamed", 1, 5, 1)
def test_rendering_is_deterministic_and_batch_independent(kind, seed, height, width):
    scene = torch.tensor(make_image(height, width)).permute(2, 0, 1)[None] / 255
    storm = draw_storm(kind, seed)
    assert storm == draw_storm(kind, seed)
    single = torch.cat(render(scene, [storm]))
    batched = torch.stack(render(torch.cat([scene, scene]), [draw_storm("fine", 1), storm]))[:, 1]
    assert torch.equal(single, torch.cat(render(scene, [storm])))
    assert (single - batched).abs().mean() < 0.5 / 255
    assert single.shape == (2, 3, height, width) and 0 <= single.min() <= single.max() <= 1
    if storm.camera is None and storm.ground is None:  # storms with a veil all have a camera
        assert torch.equal(single[1], scene[0])


@given(seeds)
def test_rain_free_input_equals_target(seed):
    assert torch.equal(*render(torch.rand(1, 3, 20, 20), [draw_storm("none", seed)]))


def test_presets_span_drizzle_to_occlusion():
    def get_mean_brightness(kind):
        return [render_rain_layer(draw_storm(kind, seed)).mean() for seed in range(20)]

    assert (
        0
        < np.median(get_mean_brightness("drizzle"))
        < 0.04
        < np.median(get_mean_brightness("fine"))
        < np.median(get_mean_brightness("heavy"))
    )
    assert max(get_mean_brightness("heavy")) > 0.3


def test_layer_veil_stays_in_target():
    layer = replace(draw_storm("curtain", 0).layers[0], veil=1, scale=1, patchiness=0)
    rainy, clean = render(torch.zeros(1, 3, 256, 256), [Storm((layer,))])
    assert clean.std() < 1e-6 and clean.mean().item() == pytest.approx(rainy.mean().item(), rel=0.1)


@given(seeds)
def test_veil_lowers_contrast_of_input_only(seed):
    scene = torch.tensor(make_image(40, 40)).permute(2, 0, 1)[None] / 255
    veil = replace(draw_storm("veil", seed).veil, slope=0)
    rainy, clean = render(scene, [Storm(veil=veil)])
    assert torch.equal(clean, scene)
    assert (rainy[0, 1].std() / scene[0, 1].std()).item() == pytest.approx(veil.transmission, abs=0.01)


@given(seeds)
def test_grain_has_near_zero_mean(seed):
    storm = draw_storm("grain", seed)
    storm = replace(storm, layers=storm.layers[:2], camera=None)
    rainy, clean = render(torch.full((1, 3, 96, 96), 0.3), [storm])
    assert (rainy - clean).mean().abs() < 0.25 * (rainy - clean).std()


@pytest.mark.parametrize("camera", [Camera(video_step=20), Camera(upscale_factor=1.8)])
def test_codec_and_resampling_suppress_noise(camera):
    scene = (
        0.5 + torch.randn(1, 1, 64, 64, generator=torch.Generator().manual_seed(0)).expand(1, 3, -1, -1) / 60
    )
    rainy, clean = render(scene, [Storm(camera=camera)])
    assert torch.equal(rainy, clean) and clean.std() < scene.std() / 2
    assert abs(clean.mean() - scene.mean()) < 1 / 255


@pytest.mark.parametrize("angle", [-30, 0, 20])
def test_streak_orientation_matches_angle(angle):
    rain = render_rain_layer(Storm((replace(draw_storm("heavy", 0).layers[0], angle=angle, scale=2),)))
    dy, dx = torch.gradient(rain)
    measured = 0.5 * torch.atan2(-2 * (dy * dx).sum(), (dx**2 - dy**2).sum())
    assert measured.rad2deg() == pytest.approx(angle, abs=3)


def test_gale_covers_all_angles():
    angles = [draw_storm("gale", seed).layers[0].angle for seed in range(100)]
    assert np.histogram(angles, range(-90, 91, 30))[0].min() >= 3


@pytest.mark.parametrize("quality", [55, 75, 95])
def test_compression_error_matches_jpeg(quality):
    image, encoded = np.roll(make_image(96, 96), 3, axis=(0, 1)), io.BytesIO()
    Image.fromarray(image).save(encoded, "JPEG", quality=quality)
    scene = torch.tensor(image).permute(2, 0, 1)[None] / 255
    actual = to_uint8_image(render(scene, [Storm(camera=Camera(jpeg_quality=quality))])[0][0])
    assert compute_distance(actual, image).mean() == pytest.approx(
        compute_distance(load_image(encoded), image).mean(), rel=0.3
    )


def test_halos_add_dark_luma_outline():
    scene = torch.tensor([0.2, 0.4, 0.3])[:, None, None].repeat(1, 16, 17)
    scene[:, :, 8] += 0.2
    output = render(scene[None], [Storm(camera=Camera(halos=1))])[0][0]
    change = (output - scene)[:, 8]
    assert (change[:, 8] > 0.1).all() and (change[:, [6, 7, 9, 10]] < -0.01).all()
    assert (change - change[0]).abs().max() < 1.01 / 255 and change[:, :4].abs().max() < 0.6 / 255


@given(seeds)
def test_resampling_changes_only_layer_offsets(seed):
    storm = draw_storm("shower", seed)
    for layer, resampled in zip(storm.layers, resample_storm(storm, Random(seed)).layers, strict=True):
        assert resampled != layer == replace(resampled, offset=layer.offset)
