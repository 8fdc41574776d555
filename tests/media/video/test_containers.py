import subprocess
import sys
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

import av
import numpy as np
import pytest
from samples import compute_distance, list_files, make_noise
from video_files import (
    PASS_THROUGH,
    read_audio,
    read_codecs,
    read_frames,
    read_packets,
    read_pixels,
    read_times,
    write_video,
)

from derain.errors import TooLargeError
from derain.media.formats import detect_format
from derain.media.video.containers import detect_container
from derain.media.video.reader import open_video
from derain.media.video.timeline import ClockResets

CAMERA_FILES = {
    "a.ts": ({"audio": ["aac"]}, ["h264", "aac"]),
    "a.mts": (
        {"audio": ["ac3"], "muxer": "mpegts", "muxer_options": {"mpegts_m2ts_mode": "1"}},
        ["h264", "ac3"],
    ),
    "a.avi": ({"codec": "mjpeg", "pixel_format": "yuvj420p", "audio": ["pcm_s16le"]}, ["h264", "pcm_s16le"]),
    "alaw.avi": ({"audio": ["pcm_alaw"], "sample_rate": 8000}, ["h264", "pcm_alaw"]),
    "adpcm.avi": ({"codec": "mpeg4", "audio": ["adpcm_ima_wav"]}, ["h264", "adpcm_ima_wav"]),
    "alaw.mov": ({"audio": ["pcm_alaw"], "sample_rate": 8000}, ["h264", "pcm_alaw"]),
    "a.mpg": ({"codec": "mpeg2video", "audio": ["mp2"]}, ["h264", "mp2"]),
    "a.flv": ({"audio": ["aac"]}, ["h264", "aac"]),
    "a.y4m": ({"codec": "rawvideo"}, ["rawvideo"]),
    "a.h264": ({}, ["h264"]),
    "a.hevc": ({"codec": "libx265"}, ["hevc"]),
    "hevc.ts": ({"codec": "libx265"}, ["hevc"]),
    "no-extension": ({"muxer": "h264"}, ["h264"]),
}


@pytest.mark.parametrize("name", CAMERA_FILES)
def test_camera_file_keeps_container_frames_and_audio(derain, name):
    arguments, expected_codecs = CAMERA_FILES[name]
    source = write_video(name, **arguments)
    result = derain("run", source, *PASS_THROUGH)
    output = Path(result.out.strip())
    assert result.err == ""
    assert detect_container(output) == detect_container(source)
    assert read_codecs(output) == expected_codecs
    assert len(read_frames(output)) == 50
    assert compute_distance(read_pixels(output), read_pixels(source)).mean(axis=(1, 2)).max() < 4
    with av.open(output) as video:
        assert video.streams.video[0].guessed_rate == 25
    if "audio" in arguments:
        assert np.array_equal(read_audio(output)[0], read_audio(source)[0])


@pytest.mark.parametrize(
    ("name", "arguments", "options", "expected"),
    [
        ("a.wmv", {"codec": "wmv2"}, [], "MP4"),
        ("a.mxf", {"codec": "mpeg2video", "audio": ["pcm_s16le"]}, [], "MKV"),
        ("a.mjpeg", {"codec": "mjpeg", "pixel_format": "yuvj420p"}, [], "MP4"),
        ("a.ts", {}, ["--codec", "ffv1"], "MKV"),
    ],
)
def test_unwritable_container_falls_back_with_notice(derain, name, arguments, options, expected):
    result = derain("run", write_video(name, frame_count=10, **arguments), *options, *PASS_THROUGH)
    output = Path(result.out.strip())
    assert f"written as {expected}" in result.err
    assert (output.suffix, detect_container(output).name) == (f".{expected.lower()}", expected)
    assert len(read_frames(output)) == 10


def test_playlists_text_and_audio_are_not_video(derain):
    write_video("a.ts", frame_count=5)
    Path("list.m3u8").write_text("#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\na.ts\n#EXT-X-ENDLIST\n#\1")
    Path("list.mp4").write_text("ffconcat version 1.0\nfile a.ts\n#\1")
    Path("notes.txt").write_text("\x1b[1mrain\x1b[0m\1\n" * 400)
    Path("noise.bin").write_bytes(make_noise(5000).tobytes())
    for name, codec in (("a.mka", "flac"), ("a.wav", "pcm_s16le"), ("a.mp2", "mp2")):
        with av.open(name, "w") as output:
            stream = output.add_stream(codec, 48000)
            frame = av.AudioFrame.from_ndarray(np.zeros((1, 9600), np.int16))
            frame.sample_rate, frame.pts = 48000, 0
            output.mux(stream.encode(frame) + stream.encode(None))
    names = list_files(".")
    assert [name for name in names if detect_container(Path(name))] == ["a.ts"]
    for name in ("list.m3u8", "list.mp4"):
        derain("run", name, status=1)
    assert list_files(".") == names


@pytest.mark.parametrize("arguments", [[""], ["a.ts", "-o", ""]])
def test_empty_name_is_not_the_working_directory(derain, arguments):
    write_video("a.ts", frame_count=2)
    assert "empty string" in derain("run", *arguments, status=2).err
    assert list_files(".") == ["a.ts"]


def test_detection_of_known_containers_does_not_import_ffmpeg():
    write_video("a.ts", frame_count=5)
    code = "import sys, pathlib; from derain.media.video.containers import detect_container as detect; "
    code += "print(detect(pathlib.Path('a.ts')).name, 'av' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["MPEG-TS", "False"]


@pytest.mark.parametrize(
    ("source", "codec", "output"),
    [
        ("a.avi", "adpcm_ima_wav", "b.mov"),
        ("a.avi", "pcm_alaw", "b.mp4"),
        ("a.avi", "pcm_alaw", "b.ts"),
        ("a.avi", "pcm_alaw", "b.flv"),
    ],
)
def test_audio_that_cannot_be_copied_is_transcoded_with_notice(derain, source, codec, output):
    write_video(source, audio=[codec], sample_rate=16000)
    result = derain("run", source, "-o", output, *PASS_THROUGH)
    assert f"({codec} audio) is transcoded to aac" in result.err
    samples, seconds = read_audio(output)
    assert seconds == pytest.approx(2, abs=0.15)
    assert samples.std() == pytest.approx(0.5 / 2**0.5, rel=0.1)


def test_unknown_second_audio_track_is_dropped_with_notice(derain):
    source = write_video("a.mov", audio=["aac", "pcm_s16le"], frame_count=10)
    source.write_bytes(source.read_bytes().replace(b"sowt", b"apac"))
    assert "stream 2 (apple_apac audio) is left out" in derain("run", source, *PASS_THROUGH).err
    assert read_packets("a.derained.mov", "audio") == read_packets(
        write_video("b.mov", audio=["aac"], frame_count=10), "audio"
    )


@pytest.mark.parametrize("extension", ["mp4", "mov", "mkv", "ts", "flv"])
def test_audio_hidden_by_edit_list_stays_hidden(derain, extension):
    source = write_video("a.mp4", times=range(-25, 38), audio=["aac"])
    assert read_packets(source, "audio")[0][0] < -0.3
    derain("run", source, "-o", f"b.{extension}", *PASS_THROUGH)
    assert len(read_frames(f"b.{extension}")) == 38
    assert read_audio(f"b.{extension}")[1] == pytest.approx(1.52, abs=0.045)


@pytest.mark.parametrize("extension", ["mp4", "mkv"])
def test_repeated_timestamp_keeps_every_frame(derain, extension):
    def repeat_timestamp(packet):
        packet.pts += packet.pts == 20

    source = write_video("a.mp4", options={"bf": "0"}, edit_packet=repeat_timestamp)
    derain("run", source, "-o", f"b.{extension}", *PASS_THROUGH)
    before, after = read_times(source), read_times(f"b.{extension}")
    assert before[20] == before[21]
    assert all(earlier < later for earlier, later in pairwise(after))
    assert after[:21] + after[22:] == before[:21] + before[22:]


@pytest.mark.parametrize("frame_count", [10, 50])
def test_clock_resets_in_transport_stream_are_joined(derain, frame_count):
    source = write_video("a.ts", audio=["mp2"], frame_count=frame_count)
    source.write_bytes(source.read_bytes() * 3)
    derain("run", source, "-o", "b.mp4", *PASS_THROUGH)
    steps = np.diff(np.array(read_times("b.mp4"), float))
    assert steps == pytest.approx([0.04] * (3 * frame_count - 1), abs=0.017)
    assert read_packets("b.mp4", "audio")[-1][0] == pytest.approx(3 * frame_count / 25, abs=0.06)


@pytest.mark.parametrize(
    ("times", "expected"),
    [([10, 11, 3, 13, 14], [10, 11, 12, 13, 14]), ([10, 11, 9, 10, 13, 14], [10, 11, 12, 13, 16, 17])],
    ids=["one wrong timestamp", "pause after a reset"],
)
def test_clock_reset_is_told_from_one_wrong_timestamp(times, expected):
    resets, packets = ClockResets(), [av.Packet(1) for _ in times]
    for packet, time in zip(packets, times, strict=True):
        packet.time_base, packet.dts, packet.duration = Fraction(1, 25), time, 1
        resets.correct_packet(0, packet)
    assert [packet.dts for packet in packets] == expected


def test_avi_with_b_frames_gets_regular_timestamps(derain):
    derain("run", write_video("a.avi", options={"bf": "3"}), "-o", "b.mkv", *PASS_THROUGH)
    assert [time * 25 for time in read_times("b.mkv")] == list(range(50))


def test_oversized_frame_is_rejected_from_header(derain):
    source = write_video("a.mov", "ffv1", frame_count=1, muxer="mp4")
    source.write_bytes(source.read_bytes().replace(b"\0\x40\0\x30", (16000).to_bytes(2) * 2))
    Path("a.y4m").write_text("YUV4MPEG2 W16000 H9000 F25:1 C420jpeg\nFRAME\n")
    assert "16000x16000 is past the limit of 40 megapixels" in derain("run", source, status=1).err
    assert "16000x9000 is past the limit of 40 megapixels" in derain("run", "a.y4m", status=1).err
    assert list_files(".") == ["a.mov", "a.y4m"]


@pytest.mark.parametrize("codec", ["libx264", "libx265", "mpeg2video"])
def test_later_size_change_past_limit_is_rejected(codec):
    small = write_video("small.ts", codec, frame_count=200)
    large = write_video("large.ts", codec, images=[np.zeros((480, 640, 3), np.uint8)] * 3)
    small.write_bytes(small.read_bytes() + large.read_bytes())
    with (
        pytest.raises(TooLargeError, match="past the limit"),
        open_video(small, max_megapixels=0.01) as reader,
    ):
        list(reader)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.webm", "libvpx"), ("a.webm", "libvpx-vp9"), ("a.mkv", "ffv1")]
)
def test_transparency_is_rejected_and_opaque_alpha_accepted(derain, name, codec):
    images = [np.full((48, 64, 4), 255, np.uint8) for _ in range(5)]
    arguments = {
        "images": images,
        "pixel_format": "yuva420p",
        "options": {"auto-alt-ref": "0"} if codec == "libvpx" else {},
    }
    derain("run", write_video(name, codec, **arguments), "-o", "opaque.mkv", *PASS_THROUGH)
    images[3][:16, :16, 3] = 128
    assert "transparency" in derain("run", write_video(name, codec, **arguments), *PASS_THROUGH, status=1).err
    assert list_files(".") == [name, "opaque.mkv"]


@pytest.mark.parametrize(("code", "name"), [(8, "YCgCo"), (10, "BT.2020 constant luminance"), (14, "ICtCp")])
def test_unsupported_color_matrix_is_named(derain, code, name):
    source = write_video("a.mp4", frame_count=2, colorspace=code)
    assert f"the {name} color matrix" in derain("run", source, status=1).err


@pytest.mark.parametrize(
    ("name", "frame_count", "index", "expected"),
    [
        ("capture", 3, b"", "MJPEG"),
        ("capture", 2, b"", "JPEG"),
        ("a.jpg", 3, b"", "JPEG"),
        ("a.mpo", 3, b"\xff\xe2\0\x06MPF\0", "JPEG"),
    ],
)
def test_motion_jpeg_is_detected_by_content(name, frame_count, index, expected):
    data = write_video("a.mjpeg", "mjpeg", frame_count=frame_count, pixel_format="yuvj420p").read_bytes()
    Path(name).write_bytes(data + index)
    assert detect_format(Path(name)).name == expected
