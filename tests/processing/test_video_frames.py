import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from samples import (
    compute_distance,
    list_files,
    load_image,
    make_noise,
    make_rainy_image,
    save_image,
    write_clip,
)
from video_files import PASS_THROUGH, RecurrentTransform, read_frames, read_times

from derain.media.video.numbering import group_numbered_frames
from derain.processing import video_frames


@pytest.fixture
def recurrent(monkeypatch):
    monkeypatch.setattr(video_frames, "create_transform", lambda *_, **__: RecurrentTransform(None))


def write_frames(count=11, shape=(24, 32, 3), dtype=np.uint8):
    images = [make_noise(shape, dtype, seed) for seed in range(count)]
    for number, image in enumerate(images, 1):
        save_image(f"frames/f{number}.png", image)
    return images


def test_sequences_are_grouped_by_name_and_sorted_by_number():
    names = [
        "a/rfc-10.jpg",
        "a/rfc-9.jpg",
        "a/cam2_1.png",
        "a/cam2_2.png",
        "a/cam3_1.png",
        "b/rfc-1.jpg",
        "1.mp4",
        "2.mp4",
    ]
    groups = group_numbered_frames(map(Path, names))
    assert [[path.name for path in group] for group in groups] == [
        ["cam2_1.png", "cam2_2.png"],
        ["rfc-9.jpg", "rfc-10.jpg"],
    ]


@pytest.mark.parametrize(
    ("shape", "dtype", "channel"), [((24, 32, 4), np.uint8, 1), ((24, 32), np.uint16, 0)]
)
def test_numbered_frames_are_one_clip_in_numeric_order(derain, recurrent, shape, dtype, channel):
    before = np.array([np.atleast_3d(image) for image in write_frames(shape=shape, dtype=dtype)])
    derain("run", "frames", "-o", "clean", "--steady")
    after = np.array([np.atleast_3d(load_image(f"clean/f{number}.png")) for number in range(1, 12)])
    expected = before.copy()
    expected[1:, ..., channel] = before[1:, ..., channel] // 4 + after[:-1, ..., channel] // 4 * 3
    assert np.array_equal(after, expected)


def test_second_run_writes_only_missing_frames_with_same_result(derain, recurrent):
    write_frames()
    derain("run", "frames", "-o", "clean", "--steady")
    expected = load_image("clean/f9.png")
    Path("clean/f9.png").unlink()
    assert derain("run", "frames", "-o", "clean", "--steady").out.split() == [str(Path("clean/f9.png"))]
    assert np.array_equal(load_image("clean/f9.png"), expected)


def test_bad_frame_other_size_and_lone_image_are_handled_separately(derain, recurrent):
    write_frames(5)
    Path("frames/f2.png").write_bytes(b"\x89PNG")
    save_image("frames/f5.png", make_rainy_image())
    save_image("frames/cover.png")
    output = derain("run", "frames", "--steady", "--json", "-m", "fast", status=1).out
    reports = [json.loads(line) for line in output.splitlines()]
    assert [report["status"] for report in reports] == ["done", "failed", "done", "done", "done", "done"]
    assert "--steady does not apply" in reports[-1]["notices"][0]
    assert np.array_equal(load_image("frames/f5.derained.png"), make_rainy_image())


def test_shipped_model_derains_frames_and_keeps_metadata(derain):
    exif = Image.Exif()
    exif[0x010F] = "Acme"
    for number in range(3):
        save_image(f"frames/{number}.png", np.roll(make_rainy_image(96, 96), 9 * number, 0), exif=exif)
    derain("run", "frames", "-o", "clean", "--steady", "--compare", "--rain-layer")
    before, after = np.hsplit(load_image("clean/1.png"), 2)
    assert np.array_equal(before, load_image("frames/1.png"))
    assert compute_distance(before, after).mean() > 1
    assert load_image("clean/1.rain.png").mean() > 1
    with Image.open("clean/1.png") as image:
        assert image.getexif()[0x010F] == "Acme"


def test_frames_are_written_as_a_video(derain):
    for number in range(1, 12):
        save_image(f"frames/{number}.png", np.roll(make_rainy_image(), number, 1))
    assert "--steady" in derain("run", "frames", "-o", "a.mp4", status=2).err
    derain("run", "frames", "-o", "a.mp4", "--steady", "--strength", 0)
    assert [time * 25 for time in read_times("a.mp4")] == list(range(11))
    assert (
        compute_distance(
            read_frames("a.mp4")[9].to_ndarray(format="rgb24"), load_image("frames/10.png")
        ).mean()
        < 4
    )


def test_video_is_written_as_upright_frames(derain):
    source = write_clip("a.mp4", rotation=90)
    assert "%06d.png" in derain("run", source, "-o", "b.png", status=1).err
    derain("run", source, "-o", "clean/%03d.png", *PASS_THROUGH)
    assert list_files("clean") == [f"{number:03}.png" for number in range(1, 9)]
    assert np.array_equal(
        load_image("clean/003.png"), np.rot90(read_frames(source)[2].to_ndarray(format="rgb24"))
    )
    assert "8 frames already existed" in derain("run", source, "-o", "clean/%03d.png", *PASS_THROUGH).err
