import errno
import io
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path

import av
import numpy as np
import pytest
from video_files import PASS_THROUGH, read_frames, read_packets, read_pixels, write_video

LATE_AUDIO = {"max_delay": "700000"}  # the default of the ffmpeg command
STREAMS = {
    "a.y4m": {"codec": "rawvideo"},
    "a.ts": {"audio": ["aac"], "options": {"bf": "0"}},
    "b-frames-late-audio.ts": {"audio": ["aac"], "options": {"bf": "3"}, "muxer_options": LATE_AUDIO},
    "hevc.m2ts": {
        "codec": "libx265",
        "audio": ["ac3"],
        "muxer_options": LATE_AUDIO | {"mpegts_m2ts_mode": "1"},
    },
    "a.mkv": {"audio": ["aac"], "options": {"bf": "0"}, "muxer_options": {"live": "1"}},
    "b-frames.mkv": {"options": {"bf": "2"}},
    "a.webm": {"codec": "libvpx", "muxer_options": {"live": "1"}},
}


def count_frames(data):
    with suppress(av.FFmpegError, IndexError), av.open(io.BytesIO(data)) as video:
        return sum(packet.size > 0 for packet in video.demux(video=0))
    return 0


class Camera(io.RawIOBase):
    """Delivers one frame at each read, and records how many of the delivered frames have not left."""

    def __init__(self, path, sink):
        with av.open(path) as video:
            starts = [packet.pos for packet in video.demux(video=0) if packet.size]
        self.data, self.sink, self.position, self.delays = path.read_bytes(), sink, 0, []
        self.ends = [*starts[1:], len(self.data)]

    def readable(self):
        return True

    def readinto(self, buffer):
        delivered = sum(end <= self.position for end in self.ends)
        self.delays.append(delivered - count_frames(self.sink.getvalue()))
        end = min(self.ends[min(delivered, len(self.ends) - 1)], self.position + len(buffer))
        size = end - self.position
        buffer[:size], self.position = self.data[self.position : end], end
        return size


def run_live(derain, source, *options):
    """Pipe `source` through `derain run`. Returns the output's path, and the delay in frames at each read."""
    camera, output = Camera(source, sink := io.BytesIO()), Path(f"output{source.suffix}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(camera)))
        patch.setattr(sys, "stdout", io.TextIOWrapper(sink))
        assert derain("run", "-", "-o", "-", *options).err == ""
        output.write_bytes(sink.getvalue())
    return output, camera.delays


@pytest.mark.parametrize("name", STREAMS)
def test_frames_leave_within_five_frames(derain, name):
    source = write_video(name, frame_count=30, **STREAMS[name])
    output, delays = run_live(derain, source)
    assert max(delays) <= 5, delays
    assert len(read_frames(output)) == 30
    before, after = (read_packets(path, "audio") for path in (source, output))
    assert [(time - after[0][0], data) for time, data in after] == [
        (time - before[0][0], data) for time, data in before
    ]
    with av.open(output) as video:
        assert video.streams.video[0].guessed_rate == 25


@pytest.mark.parametrize(("codec", "muxer_options"), [("aac", LATE_AUDIO), ("mp2", {})])
def test_live_mts_keeps_audio_that_is_stored_as_private_data(derain, codec, muxer_options):
    muxer_options = muxer_options | {"mpegts_m2ts_mode": "1"}
    source = write_video("a.m2ts", frame_count=75, audio=[codec], muxer_options=muxer_options)
    output, delays = run_live(derain, source, *PASS_THROUGH)
    before, after = ([data for _, data in read_packets(path, "audio")] for path in (source, output))
    assert before and after == before
    assert max(delays[-5:]) <= 5, delays


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs FIFOs")
@pytest.mark.parametrize(("name", "codec"), [("a.y4m", "rawvideo"), ("a.mp4", "libx264")])
def test_fifos_are_read_and_written(derain, name, codec):
    source, received = write_video(name, codec, frame_count=10), []
    for fifo in ("input", "output.y4m"):
        os.mkfifo(fifo)
    threads = [
        threading.Thread(target=Path("input").write_bytes, args=[source.read_bytes()], daemon=True),
        threading.Thread(target=lambda: received.append(Path("output.y4m").read_bytes()), daemon=True),
    ]
    for thread in threads:
        thread.start()
    derain("run", "input", "-o", "output.y4m", *PASS_THROUGH)
    for thread in threads:
        thread.join(10)
    Path("received.y4m").write_bytes(received[0])
    assert Path("output.y4m").is_fifo()
    assert np.array_equal(read_pixels("received.y4m"), read_pixels(source))
    assert "a FIFO needs -o" in derain("run", "input", status=2).err


def test_truncated_stream_is_written_and_reported(derain, monkeypatch):
    source = write_video("a.y4m", "rawvideo", frame_count=10)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(source.read_bytes()[:-100])))
    assert "0.36 s to the end" in derain("run", "-", "-o", "b.mp4", *PASS_THROUGH, status=1).err
    assert len(read_frames("b.mp4")) == 9


def test_closed_output_pipe_is_named(derain, monkeypatch):
    class ClosedPipe(io.BytesIO):
        def write(self, data):
            raise BrokenPipeError(errno.EPIPE, "Broken pipe")

    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", io.TextIOWrapper(ClosedPipe()))
        assert (
            "Broken pipe"
            in derain("run", write_video("a.y4m", "rawvideo"), "-o", "-", *PASS_THROUGH, status=1).err
        )
