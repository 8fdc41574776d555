"""What the shipped temporal weights remove and keep, with and without the next frame."""

import numpy as np
import pytest
from PIL import Image, ImageDraw
from rainy_clips import add_rain, compute_luma_psnr, create_pan
from samples import compute_distance, create_steadier, load_derainer, render_pedestrians
from skimage.data import astronaut, coffee

from derain.inference import temporal as temporal_stage


@pytest.fixture(params=["causal", "look-ahead"])
def derain_frame(request):
    """Return the result for the last frame but one."""

    def run(frames, model="fast"):
        steadier = create_steadier(model)
        return list(map(steadier, frames[:-1]) if run.is_causal else steadier.map(frames))[len(frames) - 2]

    run.is_causal = request.param == "causal"
    return run


def compute_gain(derain_frame, frames, scenes, model="fast"):
    results = derain_frame(frames, model), load_derainer(model)(frames[-2])
    temporal, single = (compute_luma_psnr(result, scenes[-2]) for result in results)
    return temporal - single


def compute_added_error(derain_frame, frames, scenes, model):
    results = derain_frame(frames, model), load_derainer(model)(frames[-2])
    return compute_distance(results[0], scenes[-2]) - compute_distance(results[1], scenes[-2])


@pytest.mark.parametrize("model", ["best", "fast"])
@pytest.mark.parametrize("speed", [0, 3, 11])
def test_neighbors_remove_more_rain(derain_frame, model, speed):
    scenes = create_pan(speed, 6)
    # `best` leaves little of this rain, and a fixed camera gives it the smallest gain.
    min_gain = 0.75 if derain_frame.is_causal and (model, speed) == ("best", 0) else 1.25
    assert compute_gain(derain_frame, add_rain(scenes), scenes, model) > min_gain


def test_next_frame_removes_more_than_previous_frame_alone():
    scenes = create_pan(count=6)
    frames, steadier = add_rain(scenes), create_steadier("fast")
    causal, look_ahead = list(map(steadier, frames))[-2], list(steadier.map(frames))[-2]
    assert compute_luma_psnr(look_ahead, scenes[-2]) > compute_luma_psnr(causal, scenes[-2]) + 0.5


def test_chroma_is_corrected(derain_frame):
    scenes = create_pan(0, 6)
    frames = add_rain(scenes, "near")
    clean, temporal, single = (
        np.array(Image.fromarray(image).convert("YCbCr"))[..., 1:]
        for image in (scenes[-2], derain_frame(frames), load_derainer("fast")(frames[-2]))
    )
    assert (
        np.square(compute_distance(temporal, clean)).mean()
        < 0.8 * np.square(compute_distance(single, clean)).mean()
    )


@pytest.mark.parametrize("kind", ["drips", "light", "threads"])
def test_nearly_horizontal_rain_is_removed(derain_frame, kind):
    scenes = create_pan(count=6)
    frames = add_rain(scenes, kind, rotation=80)
    gain = compute_luma_psnr(derain_frame(frames, "best"), scenes[-2]) - compute_luma_psnr(
        frames[-2], scenes[-2]
    )
    assert gain > 4


def test_rain_free_clip_is_preserved(derain_frame):
    scenes = create_pan(count=6)
    assert compute_luma_psnr(derain_frame(scenes), scenes[-2]) > 50


def test_sensor_noise_of_rain_free_fixed_camera_is_preserved(derain_frame):
    (scene,), noise = create_pan(count=1), np.random.default_rng(0).normal(0, 3, (8, 160, 200, 1))
    frames = list((scene + noise).round().clip(0, 255).astype(np.uint8))
    assert compute_luma_psnr(derain_frame(frames), frames[-2]) > 50


@pytest.mark.parametrize("speed", [0.25, 0.5])
def test_averaging_does_not_smear_slow_pan(monkeypatch, speed):
    image = Image.fromarray(coffee())
    boxes = [(100 + speed * index, 100, 300 + speed * index, 260) for index in range(16)]
    scenes = [np.array(image.resize((200, 160), Image.Resampling.LANCZOS, box)) for box in boxes]
    frames = add_rain(scenes)

    def compute_score():
        return compute_luma_psnr(list(create_steadier("fast").map(frames))[-2], scenes[-2])

    with_averaging = compute_score()
    monkeypatch.setattr(temporal_stage, "average_static_regions", lambda luma, *_: luma)
    assert with_averaging > compute_score() - 0.1


@pytest.mark.parametrize("speed", [0, 3])
def test_rain_that_moves_with_the_scene_is_still_removed(derain_frame, speed):
    (image,) = add_rain([coffee()])
    assert compute_gain(derain_frame, create_pan(speed, 6, image), create_pan(speed, 6)) > -0.3


@pytest.mark.parametrize("kind", ["none", "light", "drips"])
@pytest.mark.parametrize("cut", [3, 4])
def test_cut_leaves_no_ghost(derain_frame, kind, cut):
    scenes = create_pan(count=cut, image=astronaut()) + create_pan(count=5 - cut)
    frames = add_rain(scenes, kind)
    expected = compute_luma_psnr(load_derainer("fast")(frames[-2]), scenes[-2]) - 0.3
    assert compute_luma_psnr(derain_frame(frames), scenes[-2]) > expected


@pytest.mark.parametrize("kind", ["none", "light"])
def test_flash_keeps_its_brightness(derain_frame, kind):
    scenes = [scene // 2 for scene in create_pan()]
    scenes[-2] += 60
    assert compute_gain(derain_frame, add_rain(scenes, kind), scenes) > -0.3


def test_repeated_frames_lose_nothing(derain_frame):
    scenes = create_pan(count=3)
    frames, scenes = ([image for image in images for _ in range(2)] for images in (add_rain(scenes), scenes))
    assert compute_gain(derain_frame, frames, scenes) > 0
    assert compute_gain(derain_frame, frames[:-1], scenes[:-1]) > 0


@pytest.mark.parametrize("kind", ["none", "light", "drips"])
def test_timestamp_changes_on_time(derain_frame, kind):
    def add_text(frame, text):
        image = Image.fromarray(frame)
        ImageDraw.Draw(image).text((8, 20), text, fill="white", font_size=20)
        return np.array(image)

    scenes, times = [scene // 2 for scene in create_pan(0)], ["20:30:00"] * 3 + ["21:31:11"] * 2
    frames, scenes = (list(map(add_text, images, times)) for images in (add_rain(scenes, kind), scenes))
    changed = compute_distance(scenes[2], scenes[3]) > 60
    assert compute_added_error(derain_frame, frames, scenes, "best")[changed].mean() < 3


@pytest.mark.parametrize("kind", ["none", "light", "drips"])
@pytest.mark.parametrize(("radius", "level"), [(3, 240), (8, 240), (3, 10)])
def test_fast_ball_is_kept_without_trail(derain_frame, kind, radius, level):
    y, x = np.mgrid[:160, :200]
    balls = [np.hypot(x - 30 - 40 * index, y - 60 - 9 * index) <= radius for index in range(5)]
    lawn = create_pan(count=1)[0] // 4 + 90
    scenes = [np.where(ball[..., None], np.uint8(level), lawn) for ball in balls]
    added = compute_added_error(derain_frame, add_rain(scenes, kind), scenes, "best")
    assert max(added[ball].mean() for ball in balls[-3:]) < 5


@pytest.mark.parametrize("kind", ["none", "light"])
def test_wiper_blade_is_kept_without_trail(derain_frame, kind):
    y, x = np.mgrid[:160, :200]
    blades = [abs(x - y / 3 - 40 * index) < 6 for index in range(5)]
    scenes = create_pan()
    frames, scenes = (
        [np.where(blade[..., None], np.uint8(15), image) for blade, image in zip(blades, images, strict=True)]
        for images in (add_rain(scenes, kind), scenes)
    )
    added = compute_added_error(derain_frame, frames, scenes, "fast")
    assert max(added[blade].mean() for blade in blades[-3:]) < 3


@pytest.mark.parametrize("kind", ["none", "light", "shower", "drizzle"])
def test_gap_between_legs_is_not_filled(derain_frame, kind):
    scenes = [render_pedestrians(stride) for stride in (3, 3, 5, 7)]
    gaps = scenes[2][..., 0] - 60.0 > scenes[1][..., 0]
    # The gap's contrast is 150 levels. Without the next frame, it can't be told from a streak by persistence.
    max_error = 25 if derain_frame.is_causal and kind != "none" else 10
    assert compute_added_error(derain_frame, add_rain(scenes, kind), scenes, "best")[gaps].mean() < max_error


def test_recurrence_does_not_drift_on_static_input(derain_frame):
    (scene,) = create_pan(count=1)
    (still,) = add_rain([scene])
    assert compute_luma_psnr(derain_frame([scene] + [still] * 31), derain_frame([still] * 3)) > 45
