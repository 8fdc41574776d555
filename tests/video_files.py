"""Build and inspect the videos of the video tests."""

import struct
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.filter import Graph
from samples import make_noise

from derain.processing.frame_transforms import MAX_DELAY, FrameResult

# Options that pass the pixels through, for tests of everything else.
PASS_THROUGH = ("--strength", 0, "--no-steady")


class RecurrentTransform:
    """Averages luma with its previous output, and holds as many frames as it may."""

    def __init__(self, state):
        self.previous, self.results, self.frames = state and state["luma"], [], []

    def push(self, frame):
        luma, *chroma = frame.planes
        self.previous = luma.copy() if self.previous is None else luma // 4 + self.previous // 4 * 3
        self.frames.append(luma.copy())
        self.results.append(FrameResult([self.previous, *chroma], {"luma": self.previous}))
        return [self.results.pop(0)] if len(self.results) > MAX_DELAY else []

    def flush(self):
        return self.results

    def close(self):
        pass


def write_video(
    path,
    codec="libx264",
    *,
    frame_count=50,
    times=None,
    images=None,
    pixel_format="yuv420p",
    audio=(),
    audio_seconds=None,
    sample_rate=48000,
    muxer=None,
    options=None,
    muxer_options=None,
    tags=None,
    field_order=None,
    edit_packet=None,
    **attributes,
):
    """Write 25 frames per second; `times` counts in frames. By default a 64 x 48 texture scrolls."""
    times = list(times or range(len(images) if images else frame_count))
    texture = make_noise((12, 16, 3)).repeat(4, 0).repeat(4, 1)
    images = images or [np.roll(texture, index, 1) for index in range(len(times))]
    defaults = {"libx264": {"preset": "veryfast", "g": "10"}, "libx265": {"x265-params": "log-level=none"}}
    with Path(path).open("wb") as file, av.open(file, "w", muxer, container_options=muxer_options) as output:
        output.metadata.update(tags or {})
        video = output.add_stream(
            codec, 25, defaults.get(codec, {}) | (options or {}), pix_fmt=pixel_format, **attributes
        )
        video.codec_context.height, video.codec_context.width = images[0].shape[:2]
        if field_order:
            video.codec_context.field_order = {"tff": 2, "bff": 3}[field_order]
        packets = []
        for stream in [output.add_stream(name, sample_rate, layout="mono") for name in audio]:
            sample_count = round((audio_seconds or (times[-1] + 1 - times[0]) / 25) * sample_rate)
            wave = np.sin(np.arange(sample_count, dtype=np.float32) / 9)[None] / 2
            for start in range(0, sample_count, 1000):
                frame = av.AudioFrame.from_ndarray(wave[:, start : start + 1000].copy(), "fltp", "mono")
                frame.sample_rate, frame.pts = sample_rate, times[0] * sample_rate // 25 + start
                packets += stream.encode(frame)
            packets += stream.encode(None)
        for time, image in zip(times, images, strict=True):
            frame = av.VideoFrame.from_ndarray(image, "rgba" if image.shape[2] == 4 else "rgb24")
            frame = frame.reformat(format=pixel_format)
            frame.pts, frame.time_base = time, Fraction(1, 25)
            packets += video.encode(apply_filter(frame, "setfield", field_order) if field_order else frame)
        packets += video.encode(None)
        for packet in sorted(packets, key=lambda packet: packet.dts * packet.time_base):
            if packet.stream is video:
                packet.duration = 1
                if edit_packet:
                    edit_packet(packet)
            output.mux(packet)
    return Path(path)


def apply_filter(frame, name, arguments):
    """Return the filter's output for one frame, or None."""
    graph = Graph()
    source = graph.add_buffer(
        width=frame.width, height=frame.height, format=frame.format, time_base=frame.time_base
    )
    graph.link_nodes(source, graph.add(name, arguments), graph.add("buffersink")).configure()
    graph.push(frame)
    try:
        return graph.pull()
    except BlockingIOError:
        return None


def read_frames(path, index=0):
    with Path(path).open("rb") as file, av.open(file) as video:
        return list(video.decode(video=index))


def read_times(path):
    return [frame.pts * frame.time_base for frame in read_frames(path)]


def read_pixels(path):
    return np.array([frame.to_ndarray() for frame in read_frames(path)])


def read_packets(path, stream_type):
    with av.open(path) as video:
        packets = [packet for packet in video.demux() if packet.size and packet.stream.type == stream_type]
        return [(packet.pts * packet.time_base, bytes(packet)) for packet in packets]


def read_audio(path):
    """Return the first audio stream's samples and its length in seconds."""
    with av.open(path) as video:
        frames = list(video.decode(audio=0))
    samples = np.concatenate([frame.to_ndarray().ravel() for frame in frames])
    return samples, sum(frame.samples / frame.sample_rate for frame in frames)


def read_codecs(path):
    with av.open(path) as video:
        return [
            stream.codec_context.codec.canonical_name if stream.codec_context else stream.name
            for stream in video.streams
        ]


def pack_box(name, body):
    return struct.pack(">I4s", 8 + len(body), name) + body


def insert_box(path, parents, box):
    """Append `box` to nested boxes, in a file whose `moov` is last."""
    data = bytearray(path.read_bytes())
    start = data.rindex(b"moov") - 4
    for name in parents:
        start = data.index(name, start) - 4
        size = int.from_bytes(data[start : start + 4])
        data[start : start + 4] = (size + len(box)).to_bytes(4)
    path.write_bytes(data[: start + size] + box + data[start + size :])
