import io
from pathlib import Path

import av
import pytest
from hypothesis import given
from hypothesis import strategies as st
from video_files import write_video

from derain.media.video.pipes import PipeReader
from derain.media.video.reader import open_video
from derain.media.video.transport_stream import PesSplitter


def read_split_stream(data, read_size=4096):
    splitter = PesSplitter(PipeReader(io.BytesIO(data)))
    return b"".join(iter(lambda: splitter.read(read_size), b""))


def list_video_packets(data):
    with av.open(io.BytesIO(data), "r", "mpegts") as video:
        packets = video.demux(video=0)
        return [
            (bytes(entry), entry.pts, entry.dts, entry.is_keyframe, entry.is_corrupt) for entry in packets
        ]


@pytest.mark.parametrize("codec", ["libx264", "libx265", "mpeg2video"])
@pytest.mark.parametrize("name", ["a.ts", "a.m2ts"])
def test_splitting_keeps_frames_and_timestamps(name, codec):
    mode = {"mpegts_m2ts_mode": str(int(name == "a.m2ts"))}
    data = write_video(name, codec, frame_count=12, audio=["aac"], muxer_options=mode).read_bytes()
    split = read_split_stream(data)
    assert len(split) - len(data) == 12 * (188 if name == "a.ts" else 192)
    assert list_video_packets(split) == list_video_packets(data)
    assert read_split_stream(data, 61) == split


@given(st.lists(st.binary(max_size=400)).map(b"G".join), st.integers(1, 500))
def test_bytes_without_video_pass_through(data, read_size):
    assert read_split_stream(data, read_size) == data


def test_lost_frame_is_reported_as_in_a_file():
    data = write_video("a.ts", frame_count=20, options={"bf": "0"}).read_bytes()
    with av.open("a.ts") as video:
        starts = [packet.pos for packet in video.demux(video=0) if packet.size]
    Path("b.ts").write_bytes(data := data[: starts[3]] + data[starts[4] :])
    ranges = []
    for source in (Path("b.ts"), PipeReader(io.BytesIO(data))):
        with open_video(source) as reader:
            assert len(list(reader)) == 19
            ranges.append(reader.list_damaged_ranges())
    for ((start, end),) in ranges:
        assert 0 < end - start < 0.4
