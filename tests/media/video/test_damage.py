import json
import re
from pathlib import Path

import av
import pytest
from samples import list_files
from video_files import PASS_THROUGH, read_frames, write_video

FRAGMENTED = {"movflags": "frag_keyframe+empty_moov"}
FILES = {
    "a.mp4": {"muxer_options": {"movflags": "faststart"}},
    "fragmented.mp4": {"muxer_options": FRAGMENTED},
    "a.mkv": {"muxer_options": {"cluster_time_limit": "300"}},
    "live.mkv": {"muxer_options": {"live": "1", "cluster_time_limit": "300"}},
    "hevc.mkv": {"codec": "libx265", "options": {"g": "10"}, "muxer_options": {"cluster_time_limit": "300"}},
    "a.webm": {"codec": "libvpx", "options": {"g": "10"}, "muxer_options": {"cluster_time_limit": "300"}},
    "a.ts": {},
    "a.flv": {},
    "a.avi": {"codec": "mjpeg", "pixel_format": "yuvj420p"},
}


def get_packet_positions(path):
    with av.open(path) as video:
        return [(packet.pos, packet.size) for packet in video.demux(video=0) if packet.size]


def run_damaged(derain, source):
    """Return the reported ranges, and the number of frames written."""
    report = json.loads(derain("run", source, "--json", *PASS_THROUGH, status=1).out)
    assert report["status"] == "failed"
    assert len(read_frames(report["output"])) == report["frames"]
    ranges = re.findall(r"([\d.]+)(?:-([\d.]+))? s", report["error"])
    return [(float(start), float(end or "inf")) for start, end in ranges], report["frames"]


@pytest.mark.parametrize("name", [name for name in FILES if name != "fragmented.mp4"])
def test_hole_is_reported_and_other_frames_are_written(derain, name):
    source = write_video(name, frame_count=100, **FILES[name])
    positions, data = get_packet_positions(source), bytearray(source.read_bytes())
    start, end = positions[40][0] - 2, positions[59][0]
    data[start:end] = bytes(end - start)
    source.write_bytes(data)
    ranges, frame_count = run_damaged(derain, source)
    assert 70 <= frame_count <= 82
    assert 1.4 <= ranges[0][0] <= 1.7
    assert 2.3 <= ranges[-1][1] <= (4 if name == "a.avi" else 2.9)  # AVI has no timestamps


@pytest.mark.parametrize("name", [*FILES, "a.y4m"])
def test_truncation_within_last_second_is_reported(derain, name):
    source = write_video(name, frame_count=100, **FILES.get(name, {"codec": "rawvideo"}))
    position, size = get_packet_positions(source)[90]
    source.write_bytes(source.read_bytes()[: position + size // 2 | 1])
    ranges, frame_count = run_damaged(derain, source)
    assert frame_count in (90, 91)
    assert 3.5 <= ranges[0][0] <= 3.7


def test_truncation_between_packets_is_reported(derain):
    source = write_video("a.mp4", **FILES["a.mp4"])
    source.write_bytes(source.read_bytes()[: get_packet_positions(source)[40][0]])
    assert run_damaged(derain, source) == ([(1.6, 2.0)], 40)


@pytest.mark.parametrize("length", [2, 30, 60, 116, 150])
def test_unfinished_fragment_header_is_reported(derain, length):
    source = write_video("a.mp4", muxer_options=FRAGMENTED, audio=["aac"])
    data = source.read_bytes()
    source.write_bytes(data[: data.rindex(b"moof") + length])
    assert run_damaged(derain, source)[1] == 40


@pytest.mark.parametrize("codec", ["libx264", "mpeg4"])
def test_concealed_error_is_reported_up_to_next_keyframe(derain, codec):
    source = write_video(
        "a.mp4", codec, options={"g": "10", "sc_threshold": "1000000000" if codec == "mpeg4" else "0"}
    )
    (position, size), data = get_packet_positions(source)[20], bytearray(source.read_bytes())
    data[position + size // 2 : position + size] = bytes(size - size // 2)
    source.write_bytes(data)
    assert run_damaged(derain, source) == ([(0.8, 1.2)], 50)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "libx264"), ("a.mp4", "libx265"), ("a.hevc", "libx265")]
)
def test_zeroed_bytes_inside_a_slice_are_reported(derain, name, codec):
    source = write_video(name, codec, frame_count=20, options={"g": "1"})
    (position, size), data = get_packet_positions(source)[10], bytearray(source.read_bytes())
    data[position + size - 60 : position + size - 40] = bytes(20)
    source.write_bytes(data)
    ranges, frame_count = run_damaged(derain, source)
    assert frame_count == 20
    assert ranges == [(0.4, 0.44)]


def test_recording_without_index_names_the_cause(derain):
    source = write_video("a.mp4")
    data = source.read_bytes()
    source.write_bytes(data[: data.rindex(b"moov") - 100])
    assert "never finalized" in derain("run", source, status=1).err
    assert list_files(".") == ["a.mp4"]


VARIABLE_TIMES = [*range(10), *range(60, 70), 200]
SOUND_FILES = {
    **{
        f"variable.{extension}": {"times": VARIABLE_TIMES} for extension in ("mp4", "mkv", "ts", "flv", "avi")
    },
    **{
        f"long-audio.{extension}": {"audio": ["aac"], "audio_seconds": 5}
        for extension in ("mp4", "mkv", "flv")
    },
    **{
        f"open-gop.{extension}": {"options": {"x264-params": "open-gop=1:b-adapt=0"}}
        for extension in ("mp4", "ts")
    },
    "edit-list.mp4": {"times": range(-13, 30), "audio": ["aac"]},
    "late.mkv": {"times": range(250, 280)},
    "late.flv": {"times": range(250, 280)},
    "fragmented.mp4": FILES["fragmented.mp4"] | {"audio": ["aac"]},
    "live.mkv": FILES["live.mkv"] | {"audio": ["libopus"]},
}


@pytest.mark.parametrize("name", SOUND_FILES)
def test_sound_file_is_not_reported(derain, name):
    source = write_video(name, **SOUND_FILES[name])
    result = derain("run", source, *PASS_THROUGH)
    assert result.err == ""
    assert len(read_frames(result.out.strip())) == len(read_frames(source))


@pytest.mark.parametrize(
    ("codec", "options"),
    [
        ("libx264", {"x264-params": "open-gop=1:b-adapt=0"}),
        ("libx265", {"g": "10"}),
        ("mpeg2video", {"bf": "2"}),
        ("mpeg4", {}),
    ],
)
def test_stream_that_starts_before_a_keyframe_is_not_reported(derain, codec, options):
    source = write_video("a.ts", codec, options=options)
    source.write_bytes(source.read_bytes()[get_packet_positions(source)[4][0] + 100 :])
    assert derain("run", source, *PASS_THROUGH).err == ""
    assert len(read_frames("a.derained.ts")) >= 38


def test_damage_outside_the_requested_part_is_not_reported(derain):
    source = write_video("a.mkv", frame_count=100)
    Path(source).write_bytes(source.read_bytes()[: get_packet_positions(source)[80][0]])
    derain("run", source, "--duration", 1, *PASS_THROUGH)
