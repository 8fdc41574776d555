"""The frame loop: transforms, fields, masks, parts and resuming."""

import errno
from pathlib import Path

import av
import numpy as np
import pytest
from av.codec.context import Flags
from samples import (
    compute_distance,
    list_files,
    load_derainer,
    make_noise,
    make_rainy_image,
    save_image,
    write_clip,
)
from video_files import (
    PASS_THROUGH,
    RecurrentTransform,
    apply_filter,
    read_audio,
    read_frames,
    read_packets,
    read_pixels,
    read_times,
    write_video,
)

from derain.errors import DerainError, UsageError
from derain.media.formats import get_format_by_extension
from derain.media.video import writer
from derain.processing import video
from derain.processing.options import Options
from derain.processing.video import derain_video


@pytest.fixture
def transforms(monkeypatch):
    created = []

    def create_transform(_, state, **options):
        created.append(RecurrentTransform(state))
        return created[-1]

    monkeypatch.setattr(video, "create_transform", create_transform)
    return created


def run_video(source, output, progress=None, rain_output=None, **options):
    container, options = get_format_by_extension(Path(output)), Options(**options)
    return derain_video(
        Path(source),
        Path(output),
        load_derainer("fast"),
        options,
        container=container,
        rain_output=rain_output,
        progress=progress,
    )


def list_entries():
    return sorted(path.name for path in Path().iterdir())


def interrupt_at(frame_number):
    def progress(done, _):
        if done == frame_number:
            raise KeyboardInterrupt

    return progress


def test_delayed_results_match_their_frames(transforms):
    source, calls = write_video("a.mkv", "ffv1", times=[0, 1, 2, 5, 6, 9]), []
    result = run_video(source, "b.mkv", lambda *call: calls.append(call), Path("rain.mkv"), codec="ffv1")
    before, after = (read_pixels(name)[:, :48] for name in (source, "b.mkv"))
    assert np.array_equal(after[1:], before[1:] // 4 + after[:-1] // 4 * 3)
    assert read_times("b.mkv") == read_times("rain.mkv") == read_times(source)
    assert result.mean_change == pytest.approx(compute_distance(before, after).mean())
    assert [done for done, _ in calls] == [1, 2, 3, 4, 5, 6]
    rain = read_pixels("rain.mkv")[-1, :48] - 16.0
    assert np.corrcoef(rain.ravel(), (before[-1] - after[-1].astype(float)).clip(0).ravel())[0, 1] > 0.9


def test_progress_callback_cancels_and_leaves_no_file(transforms):
    with pytest.raises(KeyboardInterrupt):
        run_video(write_video("a.mp4"), "b.mp4", interrupt_at(5))
    assert list_entries() == ["a.mp4"]


@pytest.mark.parametrize("field_order", ["tff", "bff"])
@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.ts", "mpeg2video"), ("a.mkv", "ffv1")])
def test_interlaced_fields_have_own_transforms_and_keep_order(transforms, name, codec, field_order):
    flags = (
        {}
        if codec == "ffv1"
        else {"flags": Flags.interlaced_dct | Flags.interlaced_me | Flags.global_header * (name == "a.mp4")}
    )
    source = write_video(name, codec, frame_count=6, field_order=field_order, **flags)
    output = f"b{source.suffix}"
    run_video(source, output)
    luma = read_pixels(source)[:, :48]
    assert [
        np.array_equal(transform.frames, luma[:, parity::2]) for parity, transform in enumerate(transforms)
    ] == [True, True]
    for frame in read_frames(output):
        assert apply_filter(
            frame, "select", f"eq(interlace_type,{'TOP' if field_order == 'tff' else 'BOTTOM'}FIRST)"
        )
    with av.open(output) as written:
        assert written.streams[0].codec_context.field_order == {"tff": 2, "bff": 3}[field_order]


@pytest.mark.parametrize("rotation", [0, 90, 180])
def test_fields_are_woven_back_exactly(derain, rotation):
    source = write_clip("a.mkv", "ffv1", image=make_noise((64, 96, 3)), rotation=rotation, field_order=2)
    derain("run", source, "--codec", "ffv1", "--rain-layer", *PASS_THROUGH)
    assert read_frames("a.derained.mkv")[0].interlaced_frame
    assert np.array_equal(read_pixels("a.derained.mkv"), read_pixels(source))


def test_mask_keeps_black_pixels_exactly(derain):
    source, mask = (
        write_video("a.mkv", "ffv1", images=[make_rainy_image(96, 96)] * 2),
        np.zeros((96, 96), np.uint8),
    )
    mask[:, 47:] = 255
    for name, options in (("all.mkv", []), ("masked.mkv", ["--mask", save_image("mask.png", mask)])):
        derain("run", source, "-o", name, "--codec", "ffv1", *options)
    before, full, masked = (
        read_frames(name)[1].to_ndarray(format="yuv444p", interpolation="POINT")
        for name in (source, "all.mkv", "masked.mkv")
    )
    assert np.array_equal(masked[..., :47], before[..., :47])
    assert np.array_equal(masked[..., 50:], full[..., 50:])
    assert compute_distance(full[0], before[0])[:, 50:].mean() > 1
    assert (
        "the mask is 96x48"
        in derain("run", source, "--mask", save_image("small.png", mask[:48]), status=1).err
    )


@pytest.mark.parametrize(
    ("name", "audio"),
    [("a.mp4", ["aac"]), ("a.mkv", ["flac"]), ("a.ts", ["mp2"]), ("a.avi", ["pcm_s16le"]), ("a.h264", [])],
)
def test_start_and_duration_select_exact_frames(derain, name, audio):
    source = write_video(name, frame_count=350, audio=audio, sample_rate=16000)
    derain("run", source, "--start", 12.2, "--duration", 1, "-o", "b.mkv", "--codec", "ffv1", *PASS_THROUGH)
    first = 305 - (name == "a.ts" and read_times(source)[0] - read_packets(source, "audio")[0][0] > 0.04)
    assert np.array_equal(read_pixels("b.mkv"), read_pixels(source)[first : first + 25])
    assert read_times("b.mkv")[0] < 0.04
    if audio:
        assert read_audio("b.mkv")[1] == pytest.approx(1, abs=0.001 if name == "a.avi" else 0.08)


def test_start_past_the_end_is_rejected(derain):
    assert "it lasts 2.00 s" in derain("run", write_video("a.mp4"), "--start", 3, status=1).err
    assert list_files(".") == ["a.mp4"]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("a.mp4", {"audio": ["aac"], "times": [index + index // 7 for index in range(70)]}),
        ("a.mkv", {"audio": ["aac"], "codec": "libx265"}),
        ("a.ts", {"audio": ["mp2"], "field_order": "tff", "flags": Flags.interlaced_dct}),
        ("a.webm", {"codec": "libvpx"}),
        ("a.avi", {"audio": ["pcm_alaw"]}),
    ],
)
def test_resumed_run_equals_uninterrupted_run(transforms, monkeypatch, name, arguments):
    monkeypatch.setattr(video, "SEGMENT_FRAMES", 16)
    source = write_video(name, frame_count=70, **arguments)
    outputs = {
        key: Path(f"{key}{source.suffix}") for key in ("whole", "whole-rain", "resumed", "resumed-rain")
    }
    expected = run_video(source, outputs["whole"], rain_output=outputs["whole-rain"])
    for frame_number in (20, 55):
        with pytest.raises(KeyboardInterrupt):
            run_video(source, outputs["resumed"], interrupt_at(frame_number), outputs["resumed-rain"])
    assert not outputs["resumed"].exists()
    result = run_video(source, outputs["resumed"], rain_output=outputs["resumed-rain"])
    assert len(transforms[-1].frames) == 70 - 48
    assert (result.frame_count, result.mean_change) == (70, pytest.approx(expected.mean_change))
    for suffix in ("", "-rain"):
        whole, resumed = outputs[f"whole{suffix}"], outputs[f"resumed{suffix}"]
        assert np.array_equal(read_pixels(resumed), read_pixels(whole))
        assert read_times(resumed) == read_times(whole)
        assert read_packets(resumed, "audio") == read_packets(whole, "audio")
    if name == "a.mp4":
        assert read_times(resumed) == read_times(source)
    assert len(list_entries()) == 5


@pytest.mark.parametrize("options", [{}, {"steady": False}])
def test_shipped_models_resume_exactly(monkeypatch, options):
    monkeypatch.setattr(video, "SEGMENT_FRAMES", 4)
    source = write_video(
        "a.mkv", images=[np.roll(make_rainy_image(64, 64), 5 * index, 0) for index in range(10)]
    )
    run_video(source, "whole.mkv", codec="ffv1", **options)
    with pytest.raises(KeyboardInterrupt):
        run_video(source, "resumed.mkv", interrupt_at(6), codec="ffv1", **options)
    assert run_video(source, "resumed.mkv", codec="ffv1", **options).notices == ["resumed after frame 4"]
    assert np.array_equal(read_pixels("resumed.mkv"), read_pixels("whole.mkv"))


@pytest.mark.parametrize("change", ["option", "source", "checkpoint"])
def test_stale_checkpoint_is_not_resumed(transforms, monkeypatch, change):
    monkeypatch.setattr(video, "SEGMENT_FRAMES", 16)
    source = write_video("a.mp4")
    with pytest.raises(KeyboardInterrupt):
        run_video(source, "b.mp4", interrupt_at(40))
    if change == "source":
        write_video(source, options={"crf": "30"})
    elif change == "checkpoint":
        next(Path().glob(".*/*/*.npz")).write_bytes(b"")
    run_video(source, "b.mp4", crf=20 if change == "option" else None)
    assert len(transforms[-1].frames) == len(read_frames("b.mp4")) == 50
    assert list_entries() == ["a.mp4", "b.mp4"]


@pytest.mark.parametrize("options", [{"codec": "raw"}, {"crf": -1}])
def test_invalid_options_are_rejected(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        Options(**options)


@pytest.mark.parametrize(
    "error", [av.error.ExternalError(542398533, "external"), av.error.MemoryError(errno.ENOMEM, "")]
)
def test_encoder_allocation_failure_is_named(transforms, monkeypatch, error):
    def open_encoder(*_):
        raise error

    monkeypatch.setattr(writer, "open_encoder", open_encoder)
    with pytest.raises(DerainError, match="out of memory: libx264"):
        run_video(write_video("a.mp4", frame_count=2), "b.mp4")


def test_failed_write_is_named_and_leaves_no_file(derain):
    resource = pytest.importorskip("resource")
    source, limits = write_video("a.mkv", frame_count=130), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        error = derain("run", source, "--codec", "ffv1", *PASS_THROUGH, status=1).err
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "cannot write a.derained.mkv: File too large" in error
    assert list_entries() == ["a.mkv"]
