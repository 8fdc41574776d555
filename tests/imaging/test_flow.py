from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from samples import compute_distance, load_derainer, make_noise
from skimage.data import astronaut, coffee

from derain.evaluation.metrics import compute_studio_luma
from derain.imaging.flow import create_flow_guide, estimate_flow, invert_flow, is_cut, warp_planes
from derain.imaging.ycbcr import Planes, add_plane_difference, compute_ycbcr_matrix, convert_to_planes
from derain.rain import draw_storm, render_image
from derain.rain.movement import resample_storm


def create_texture(seed=0):
    sizes = (6, 12, 24, 48, 96)
    layers = (Image.fromarray(make_noise((size, size), np.float32, seed + size)) for size in sizes)
    return sum(np.array(layer.resize((320, 320), Image.Resampling.BICUBIC)) for layer in layers) / len(sizes)


def crop_view(plane, y, x, zoom=1):
    corner = 32 + 128 * (1 - zoom)
    box = (corner + x, corner + y, corner + x + 256 * zoom, corner + y + 256 * zoom)
    return np.array(Image.fromarray(plane).resize((256, 256), Image.Resampling.LANCZOS, box))


def compute_flow(luma, neighbor, factor=1):
    return estimate_flow(create_flow_guide(luma, factor), create_flow_guide(neighbor, factor), luma.shape)


def warp_luma(luma, flow):
    planes = Planes(luma, np.stack([luma[::2, ::2]] * 2))
    output = Planes(*map(np.empty_like, planes))
    warp_planes(planes, flow, output)
    return output


@given(
    st.floats(-12, 12),
    st.floats(-12, 12),
    st.integers(0, 99),
    st.sampled_from([0, 0.05]),
    st.sampled_from([1, 2]),
)
def test_translation_is_subpixel_accurate_under_exposure_change(y, x, seed, offset, factor):
    scene = create_texture(seed)
    flow = compute_flow(crop_view(scene, y, x) + offset, crop_view(scene, 0, 0), factor)
    assert np.abs(flow[4:-4, 4:-4] - [x, y]).mean() < 0.1


@pytest.mark.parametrize(("zoom", "max_error_fraction"), [(0.96, 0.125), (0.88, 0.25)])
def test_warp_compensates_zoom(zoom, max_error_fraction):
    previous, current = crop_view(create_texture(), 0, 0), crop_view(create_texture(), 0, 0, zoom)
    luma, chroma = warp_luma(previous, compute_flow(current, previous))
    max_error = max_error_fraction * compute_distance(previous, current).mean()
    assert compute_distance(luma, current).mean() < max_error
    assert compute_distance(chroma[1], current[::2, ::2]).mean() < 2 * max_error


@given(st.floats(0.9, 1.1), st.floats(-12, 12))
def test_inverse_of_zoom_and_shift_is_accurate(zoom, shift):
    positions = np.dstack(np.meshgrid(np.arange(-156, 160, 8), np.arange(-116, 120, 8))).astype(np.float32)
    inverse = invert_flow(positions * (zoom - 1) + shift, (240, 320))
    assert np.abs(inverse - ((positions - shift) / zoom - positions))[4:-4, 4:-4].max() < 0.1


def test_cut_is_told_from_motion_and_exposure():
    first, second = (
        create_flow_guide(compute_studio_luma(image)[:300, :300] / 255, 1)
        for image in (coffee(), astronaut())
    )
    for neighbor, expected in ((np.roll(first, 9, 1) + 15, False), (second, True)):
        assert is_cut(first, neighbor, estimate_flow(first, neighbor, (300, 300)), (300, 300)) == expected


@pytest.mark.parametrize("kind", ["light", "drips", "shower"])
def test_rain_barely_affects_flow_of_static_scene(kind):
    rng, storm, scene = Random(0), draw_storm(kind, 1), coffee()[:256, :384]
    frames = [load_derainer("fast")(render_image(scene, resample_storm(storm, rng))[0]) for _ in range(2)]
    flow = compute_flow(*(compute_studio_luma(frame) / 255 for frame in frames))
    assert np.median(np.abs(flow)) < 0.15  # flat regions have arbitrary flow, which does no harm


@given(st.integers(1, 70), st.integers(1, 70), st.integers(0, 99))
def test_identical_frames_of_any_size_warp_to_themselves(height, width, seed):
    plane = make_noise((height, width), np.float32, seed)
    assert compute_distance(warp_luma(plane, compute_flow(plane, plane)).luma, plane).max() < 1e-5


@given(st.integers(1, 9), st.integers(1, 9), st.tuples(*[st.integers(0, 255)] * 3))
def test_plane_difference_converts_between_uniform_colors(height, width, color):
    image, target = np.full((height, width, 3), 100, np.uint8), np.full((height, width, 3), color, np.uint8)
    planes = [convert_to_planes(pixels, compute_ycbcr_matrix() / 255) for pixels in (image, target)]
    add_plane_difference(image, *planes)
    assert np.array_equal(image, target)
