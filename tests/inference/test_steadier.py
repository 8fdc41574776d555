import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rainy_clips import add_rain, create_pan
from samples import compute_distance, create_steadier, load_derainer, make_noise, make_rainy_image

from derain import DerainError, Steadier
from derain.backends.devices import open_runner
from derain.backends.torch import TorchRunner
from derain.catalog import locate_model
from derain.inference import temporal


def derain_causally(frames, **options):
    return list(map(create_steadier(**options), frames))


def derain_with_look_ahead(frames, **options):
    return list(create_steadier(**options).map(frames))


both_modes = pytest.mark.parametrize("derain_clip", [derain_causally, derain_with_look_ahead])


@both_modes
@given(
    st.tuples(st.integers(1, 50), st.integers(1, 50)),
    st.sampled_from([(), (2,), (3,), (4,)]),
    st.sampled_from([np.uint8, np.uint16, np.float32]),
)
def test_shape_dtype_and_alpha_are_kept_and_strength_0_is_identity(derain_clip, size, channels, dtype):
    frames = [make_noise((*size, *channels), dtype, seed) for seed in range(2)]
    result = derain_clip(frames)[-1]
    assert (result.shape, result.dtype) == (frames[1].shape, dtype)
    if channels in ((2,), (4,)):
        assert np.array_equal(result[..., -1], frames[1][..., -1])
    assert np.array_equal(derain_clip(frames, strength=0), frames)


def test_strength_scales_residual_and_rain_layer_is_the_light_removed():
    frames = add_rain(create_pan(count=3))
    full, half = derain_causally(frames)[-1], derain_causally(frames, strength=0.5)[-1]
    assert compute_distance(half, full / 2 + frames[-1] / 2).max() <= 1
    steadier, rain = Steadier(load_derainer("fast")), np.empty_like(full)
    for frame in map(np.copy, frames):
        steadier.in_place(frame, rain)
    assert np.array_equal(frame, full)
    assert compute_distance(rain, (frames[-1].astype(int) - full).clip(0)).max() <= 1


@both_modes
def test_frame_without_neighbor_of_its_size_is_derained_alone(derain_clip):
    frames = [make_rainy_image(48, 64), make_rainy_image(64, 48)]
    assert all(map(np.array_equal, derain_clip(frames), map(load_derainer("fast"), frames)))


def test_tiled_equals_untiled(monkeypatch):
    frames = [np.tile(frame, (3, 3, 1))[1:, 1:] for frame in add_rain(create_pan(count=2))]
    expected = derain_causally(frames)[-1]
    monkeypatch.setattr(temporal, "_TILE_SIZE", 256)
    assert compute_distance(derain_causally(frames)[-1], expected).max() <= 1


def test_map_holds_at_most_three_frames_and_copies_a_reused_buffer():
    frames, buffer, consumed = add_rain(create_pan(count=8)), np.empty((160, 200, 3), np.uint8), []

    def reuse_buffer():
        for frame in frames:
            buffer[...] = frame
            consumed.append(frame)
            yield buffer

    expected = derain_with_look_ahead(frames, threads=1)
    for index, result in enumerate(Steadier(load_derainer("fast")).map(reuse_buffer())):
        assert len(consumed) <= index + 4 and np.array_equal(result, expected[index])


def test_pytorch_runner_equals_onnx_runtime():
    inputs = {
        "lumas": make_noise((1, 4, 64, 96), np.float32) / 4,
        "chromas": make_noise((1, 8, 32, 48), np.float32) / 8,
        "has_next": np.ones((1, 1), np.float32),
    }
    runners = open_runner("steadier", "cpu", 1, int8=False)[1], TorchRunner(locate_model("steadier"), "cpu")
    for expected, actual in zip(*(runner.run(inputs, ["luma", "chroma"]) for runner in runners), strict=True):
        assert compute_distance(expected, actual).max() < 1e-4


def test_invalid_arguments_are_rejected():
    with pytest.raises(DerainError, match="NumPy array"):
        Steadier(load_derainer("fast"))("frame.png")
    with pytest.raises(DerainError, match="must be a Derainer"):
        Steadier("fast")
    with pytest.raises(DerainError, match="not a temporal model"):
        Steadier(load_derainer("fast"), "best")
