import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from derain.imaging.averaging import average_static_regions

SHAPE = 48, 64
NO_FLOW = np.zeros((6, 8, 2), np.float32)


def create_noisy_frames(count, seed=0):
    """Return gray frames with noise of 2 levels."""
    return list(np.random.default_rng(seed).normal(0.5, 2 / 255, (count, *SHAPE)).astype(np.float32))


def average_clip(frames, correction=4, flow=NO_FLOW):
    result = frames[0]
    for count, frame in enumerate(frames[1:], 1):
        result = average_static_regions(frame, frame + correction / 255, result, count, flow)
    return result


def test_residual_is_halved_in_rain():
    assert average_clip(create_noisy_frames(12)).std() < 1 / 255


@pytest.mark.parametrize(("correction", "motion"), [(0.9, 0), (4, 0.15), (4, 1)])
def test_rain_free_or_moving_clip_is_unchanged(correction, motion):
    frames = create_noisy_frames(3)
    assert np.array_equal(average_clip(frames, correction, NO_FLOW + motion), frames[-1])


def test_moving_region_of_fixed_camera_is_unchanged():
    frames, flow = create_noisy_frames(3), NO_FLOW.copy()
    flow[:, :3] = 2
    is_unchanged = average_clip(frames, flow=flow) == frames[-1]
    assert is_unchanged[:, :20].all() and not is_unchanged[:, 30:].any()


@given(st.sampled_from([(1, 70), (3, 24), (8, 10), (24, 7)]), st.sampled_from([-1, 1]), st.integers(0, 99))
def test_object_that_the_flow_misses_is_kept_without_trail(size_and_contrast, sign, seed):
    (size, contrast), frames = size_and_contrast, create_noisy_frames(6, seed)
    windows = [np.s_[10 : 10 + size, left : left + size] for left in (4, 34)]
    for frame, window in zip(frames[-2:], windows, strict=True):
        frame[window] += sign * contrast / 255
    change = 255 * (average_clip(frames) - frames[-1])
    assert all(abs(change[window].mean()) < 1 for window in windows)


@given(st.floats(-6, 6))
def test_fade_lags_by_less_than_four_levels(step):
    frames = [np.full(SHAPE, 0.5 + index * step / 255, np.float32) for index in range(20)]
    assert np.abs(average_clip(frames) - frames[-1]).max() < 4 / 255
