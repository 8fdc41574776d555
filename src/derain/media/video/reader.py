"""Demux and decode a video."""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import cast

import av
import numpy as np
from av.codec.context import Flags
from av.container import InputContainer
from av.format import Flags as FormatFlags
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from derain.errors import DerainError, TooLargeError
from derain.imaging.orientation import get_upright_view
from derain.media.video.boxes import describe_unfinished_file
from derain.media.video.containers import M2TS
from derain.media.video.damage import DamageTracker
from derain.media.video.demuxer import list_video_streams, open_demuxer
from derain.media.video.frame import read_orientation
from derain.media.video.pipes import PipeReader
from derain.media.video.timeline import AudioClock, ClockResets, FrameClock, Window, get_frame_rate, get_time

MAX_MEGAPIXELS = 40  # 8K, at 8192 x 4320, has 35.4

# A video stream is taken as empty if this much of the others comes before its first frame.
_MAX_READ_AHEAD_BYTES = 2**28
_MAX_INTERLEAVE_SECONDS = 10
_MAX_READ_ERRORS = 100
_LOW_DELAY_OPTIONS: dict = {"fpsprobesize": "0", "analyzeduration": "1"}
_PRIVATE_DATA_PROBE_FRAMES = 60  # FFmpeg writes audio up to 0.7 s after its video
# These decoders conceal errors without flagging the frame, unless they are told to fail.
_SILENT_DECODERS = ("hevc", "mjpeg")
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's own ignore WebM's alpha

Item = tuple[int, av.VideoFrame | av.Packet]


@dataclass(frozen=True)
class Track:
    """A video stream. `stream` is None for frames that come from images."""

    first_frame: av.VideoFrame
    rate: Fraction
    stream: av.VideoStream | None = None


@contextmanager
def open_video(
    source: Path | PipeReader,
    start: float | None = None,
    duration: float | None = None,
    max_megapixels: float = MAX_MEGAPIXELS,
    *,
    low_delay: bool = False,
) -> Iterator["VideoReader"]:
    """Open a video. FFmpeg's errors inside the block become DerainError.

    Args:
        source: A regular file, or a pipe with a streamable container.
        start: Seconds to skip. With `start` or `duration`, timestamps count from `start`.
        duration: Seconds to read.
        max_megapixels: A larger frame raises TooLargeError before it is allocated.
        low_delay: Do not wait for a pipe's first audio packet. Its audio then fits only the same container.
    """
    max_megapixels = min(max_megapixels, MAX_MEGAPIXELS)
    if isinstance(source, Path):
        options, strict_streams = _inspect_file(source, max_megapixels)
    else:
        options, strict_streams = _choose_pipe_options(source, low_delay), set()
    with open_demuxer(source, max_pixels=_get_decoder_limit(max_megapixels), **options) as demuxer:
        yield VideoReader(source, demuxer, start, duration, max_megapixels, strict_streams)


class VideoReader:
    """An open video. Iterate over it once, for `(stream index, video frame or other stream's packet)`.

    Frames have strictly increasing timestamps. What cannot be decoded is skipped.

    Attributes:
        source: The file or pipe.
        container: FFmpeg's demuxer.
        tracks: The video streams that have frames, by stream index.
        main_track: The first of them.
        is_partial: Whether `start` or `duration` was given.
        start_time: The time at which the items begin, in seconds.
        duration: The whole video's seconds, if known.
        frame_count: The expected number of frames in all tracks, if known.
    """

    def __init__(
        self,
        source: Path | PipeReader,
        container: InputContainer,
        start: float | None,
        duration: float | None,
        max_megapixels: float,
        strict_streams: set[int],
    ) -> None:
        self.source, self.container, self._max_megapixels = source, container, max_megapixels
        self._origin = max(0, container.start_time or 0) / av.time_base
        self._window, self._damage = Window(self._origin, start, duration), DamageTracker(source, container)
        self.is_partial = self._window.is_partial
        self.start_time = 0.0 if self.is_partial else self._origin
        self.duration = container.duration / av.time_base if container.duration else None
        streams = {stream.index: stream for stream in _list_decodable_streams(container, max_megapixels)}
        self._decoders = {
            index: self._open_decoder(streams[index], index in strict_streams) for index in streams
        }
        self._clocks = {index: FrameClock(stream) for index, stream in streams.items()}
        self._items, self._read_ahead = self._read_items(), deque[Item]()
        first_frames = self._read_first_frames()
        if start and not first_frames:
            length = f"; it lasts {self.duration:.2f} s" if self.duration else ""
            raise DerainError(f"the video has no frame in the range that begins at --start {start:g}{length}")
        if not first_frames:
            raise DerainError("corrupt, truncated or empty video: no frame can be decoded")
        self.tracks = {
            index: Track(frame, get_frame_rate(streams[index]), streams[index])
            for index, frame in sorted(first_frames.items())
        }
        self.main_track = self.tracks[min(self.tracks)]
        seconds = max(0, min((self.duration or math.inf) - (start or 0), duration or math.inf))
        counts = [
            (not self.is_partial and _count_shown_frames(streams[index]))
            or seconds * (streams[index].average_rate or track.rate)
            for index, track in self.tracks.items()
        ]
        self.frame_count = round(sum(counts)) if 0 < sum(counts) < math.inf else None

    def __iter__(self) -> Iterator[Item]:
        while self._read_ahead:
            yield self._read_ahead.popleft()
        yield from (item for item in self._items if item[0] in self.tracks or isinstance(item[1], av.Packet))

    def read_rgb_frames(self, width: int, height: int) -> Iterator[tuple[float, NDArray[np.uint8]]]:
        """Yield the main track's seconds since its first frame, and its frames scaled, then upright."""
        first, reformatter = self.main_track.first_frame, VideoReformatter()
        _, orientation = read_orientation(first)
        for index, frame in self:
            if index == min(self.tracks) and isinstance(frame, av.VideoFrame):
                rgb = reformatter.reformat(frame, width, height, "rgb24", src_color_range=frame.color_range)
                yield (frame.time or 0) - (first.time or 0), get_upright_view(rgb.to_ndarray(), orientation)

    def list_damaged_ranges(self) -> list[tuple[float, float]]:
        """Return the damaged ranges read so far, in seconds from the start of the whole video."""
        window, origin = self._window, self._origin
        clipped = [
            (max(start, window.start, origin), min(end, window.end))
            for start, end in self._damage.list_ranges()
        ]
        return [(round(start - origin, 2), round(end - origin, 2)) for start, end in clipped if start <= end]

    def _open_decoder(self, stream: av.VideoStream, is_strict: bool) -> av.VideoCodecContext:
        decoder = stream.codec_context
        if {key.lower(): value for key, value in stream.metadata.items()}.get("alpha_mode") == "1":
            if decoder.name not in _ALPHA_DECODERS:
                raise DerainError("its video has transparency, which is not supported")
            decoder = cast(av.VideoCodecContext, av.CodecContext.create(_ALPHA_DECODERS[decoder.name], "r"))
        _configure_decoder(decoder, self._max_megapixels, is_strict)
        if isinstance(self.source, PipeReader) and decoder.name == "libdav1d":
            decoder.flags |= Flags.low_delay
        return decoder

    def _read_first_frames(self) -> dict[int, av.VideoFrame]:
        frames: dict[int, av.VideoFrame] = {}
        size = 0
        for index, item in self._items:
            self._read_ahead.append((index, item))
            if isinstance(item, av.VideoFrame):
                frames.setdefault(index, item)
                size += sum(plane.buffer_size for plane in item.planes)
            else:
                size += item.size
            if len(frames) == len(self._decoders) or size > _MAX_READ_AHEAD_BYTES:
                break
        return frames

    def _read_items(self) -> Iterator[Item]:
        window = self._window
        # Before the window, only the packets since the last keyframe are decoded.
        held: dict[int, list[av.Packet]] = {index: [] for index in self._decoders}
        unfinished = {*self._decoders, *(stream.index for stream in self.container.streams.audio)}
        for packet in self._read_packets():
            index, time = packet.stream_index, get_time(packet)
            if index not in self._decoders:
                if trimmed := window.trim_packet(packet):
                    yield index, trimmed
            elif index in unfinished:
                is_early = time is not None and time < window.start
                if is_early and packet.is_keyframe:
                    held[index].clear()
                held[index].append(packet)
                if not (is_early and held[index][0].is_keyframe and len(held[index]) < 1000):
                    yield from self._decode_packets(index, held[index])
            if packet.dts is not None and packet.dts * packet.time_base >= window.end:
                unfinished.discard(index)
                if not unfinished or packet.dts * packet.time_base > window.end + _MAX_INTERLEAVE_SECONDS:
                    is_complete = False
                    break
        else:
            is_complete = True
        for index, packets in held.items():
            yield from self._decode_packets(index, [*packets, None])
        if is_complete:
            # Only MPEG streams and MP4 count their duration from their first timestamp.
            is_relative = self.container.format.name.startswith(("mpeg", "mov"))
            self._damage.observe_end((self.duration or 0) + self._origin * is_relative)

    def _read_packets(self) -> Iterator[av.Packet]:
        container, start = self.container, self._window.start
        if (
            start > _MAX_INTERLEAVE_SECONDS
            and isinstance(self.source, Path)
            and container.format.name.startswith(("mov", "matroska"))
        ):
            with suppress(av.FFmpegError):
                container.seek(round((start - _MAX_INTERLEAVE_SECONDS) * av.time_base))
        unprobed = {
            stream.index: AudioClock()
            for stream in container.streams.audio
            if stream.codec_context and not stream.codec_context.sample_rate
        }
        resets = ClockResets() if container.format.flags & FormatFlags.ts_discont.value else None
        error_count = 0
        while error_count < _MAX_READ_ERRORS:
            try:
                for packet in container.demux():
                    if packet.size:
                        index, error_count = packet.stream_index, 0
                        if index in unprobed:
                            unprobed[index].stamp_packet(packet)
                        if resets and container.streams[index].type in ("audio", "video"):
                            resets.correct_packet(index, packet)
                        self._damage.observe_packet(packet, index if index in self._decoders else None)
                        yield packet
                return
            except av.FFmpegError:
                error_count += 1
                self._damage.observe_read_error()

    def _decode_packets(self, index: int, packets: list) -> Iterator[Item]:
        """Decode and remove `packets`. None drains the decoder."""
        decoder = self._decoders[index]
        while packets:
            packet, had_size = packets.pop(0), bool(decoder.width)
            try:
                frames = decoder.decode(packet)
            except av.FFmpegError as error:
                frames = []
                _check_frame_size(decoder.width, decoder.height, self._max_megapixels)
                if had_size and not decoder.width:  # FFmpeg clears a size that is past `max_pixels`
                    limit = f"{self._max_megapixels:g} megapixels"
                    raise TooLargeError(f"a later frame is past the limit of {limit}") from None
                if isinstance(error, MemoryError):
                    raise
                self._damage.observe_error(index, packet and get_time(packet))
            for frame in frames:
                _check_frame_size(frame.width, frame.height, self._max_megapixels)
                self._clocks[index].stamp_frame(frame)
                self._damage.observe_frame(index, frame)
                if self._window.trim_frame(frame):
                    yield index, frame


def describe_damage(ranges: list[tuple[float, float]]) -> str:
    """Return one line that names the ranges from `VideoReader.list_damaged_ranges`."""
    names = [
        f"{start:.2f}-{end:.2f} s" if end > start else f"{start:.2f} s to the end" for start, end in ranges
    ]
    more = f" and {len(names) - 20} more ranges" if len(names) > 20 else ""
    return f"damaged or truncated video at {', '.join(names[:20])}{more}"


def read_upright_frames(path: Path) -> Iterator[NDArray[np.uint8]]:
    """Yield the first video stream's frames as H x W x 3 RGB arrays. Damage raises DerainError at the end."""
    with open_video(path) as reader:
        first = reader.main_track.first_frame
        yield from (rgb.copy() for _, rgb in reader.read_rgb_frames(first.width, first.height))
        if ranges := reader.list_damaged_ranges():
            raise DerainError(describe_damage(ranges))


def _inspect_file(path: Path, max_megapixels: float) -> tuple[dict, set[int]]:
    """Check the header's sizes. Return demuxer options, and the streams that pass strict decoding."""
    if describe_unfinished_file(path) == "index":
        raise DerainError("truncated video: the recording was never finalized, and has no index (moov box)")
    with open_demuxer(path) as demuxer:
        streams = _list_decodable_streams(demuxer, max_megapixels)
        # Probing improves FFmpeg's guess of the frame order, but must not allocate an unknown size.
        options = {"decoders": "all" if all(stream.codec_context.width for stream in streams) else "audio"}
        if demuxer.format.name.startswith("mov"):
            options["export_xmp"] = "1"
        strict_streams = set()
        for stream in streams:
            # Some cameras write harmless violations in every frame.
            if stream.name in _SILENT_DECODERS:
                _configure_decoder(stream.codec_context, max_megapixels, is_strict=True)
                with suppress(av.FFmpegError):
                    for packet in islice(demuxer.demux(stream), 2):
                        packet.decode()
                    strict_streams.add(stream.index)
        return options, strict_streams


def _choose_pipe_options(pipe: PipeReader, low_delay: bool) -> dict:
    options = {"decoders": "audio"}  # probing video would hold back its first frames
    if pipe.container == M2TS:
        with pipe.peek(), open_demuxer(pipe, "none", **_LOW_DELAY_OPTIONS) as demuxer:
            # MTS stores AAC and MP2 as private data, whose codec FFmpeg detects only from the packets.
            if any(stream.name == "bin_data" for stream in demuxer.streams.data):
                return options | {"fpsprobesize": str(_PRIVATE_DATA_PROBE_FRAMES)}
    return options | _LOW_DELAY_OPTIONS if low_delay else options


def _list_decodable_streams(demuxer: InputContainer, max_megapixels: float) -> list[av.VideoStream]:
    streams = list_video_streams(demuxer)
    if not streams:
        raise DerainError("holds no video stream")
    for stream in streams:
        if not stream.codec_context:
            raise DerainError("there is no decoder for its video's codec")
        _check_frame_size(stream.codec_context.width, stream.codec_context.height, max_megapixels)
        if stream.codec_context.coded_side_data.get("dovi_conf", b"")[2:3] == b"\5":
            raise DerainError("its video is Dolby Vision profile 5, whose IPT color matrix is not supported")
    return streams


def _configure_decoder(decoder: av.VideoCodecContext, max_megapixels: float, is_strict: bool) -> None:
    decoder.options = {"max_pixels": str(_get_decoder_limit(max_megapixels))}
    if is_strict:
        decoder.options["err_detect"] = "explode"
    # Frame threads delay frames and their errors, and H.264's slice threads turn error detection off.
    decoder.thread_type, decoder.thread_count = "SLICE", 1 if decoder.name == "h264" else 0


def _get_decoder_limit(max_megapixels: float) -> int:
    return round(max_megapixels * 1.05e6) + 2**16  # decoders count their padding too


def _check_frame_size(width: int, height: int, max_megapixels: float) -> None:
    if width * height > max_megapixels * 1e6:
        raise TooLargeError(
            f"{width}x{height} is past the limit of {max_megapixels:g} megapixels for a video frame"
        )


def _count_shown_frames(stream: av.VideoStream) -> int:
    is_complete_index = stream.container.format.name.startswith("mov")
    return sum(not entry.is_discard for entry in stream.index_entries) if is_complete_index else 0
