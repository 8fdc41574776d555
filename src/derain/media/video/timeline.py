"""Repair and trim timestamps. Times are in seconds."""

import math
import re
from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple, cast

import av
from av.container import InputContainer

_PLAIN_PCM = re.compile(r"pcm_(?!dvd|bluray)")  # packets have no header, and may last a second
_MAX_SKEW_SECONDS = 1  # between the ends of two streams
_ROUNDING_SECONDS = 0.001  # Matroska and FLV store milliseconds


def get_time(item: av.Packet | av.VideoFrame) -> float | None:
    """Return the presentation time of a packet or frame, if it has one."""
    return None if item.pts is None else float(item.pts * item.time_base)


def get_duration(item: av.Packet | av.VideoFrame) -> float:
    """Return the duration of a packet or frame, or 0."""
    return float((item.duration or 0) * item.time_base)


def shift_packet(packet: av.Packet, seconds: Fraction | float) -> None:
    """Add `seconds` to a packet's timestamps."""
    ticks = round(Fraction(seconds) / packet.time_base) if seconds else 0
    packet.pts, packet.dts = (None if value is None else value + ticks for value in (packet.pts, packet.dts))


class _StreamClock(NamedTuple):
    offset: float
    previous_offset: float  # of the packet before
    time: float  # the last packet's corrected decoding time
    end: float


class ClockResets:
    """Joins the parts of an MPEG stream whose clock jumps back, by one offset for all of its streams."""

    def __init__(self) -> None:
        self._latest_offset = 0.0
        self._clocks: dict[int, _StreamClock] = {}

    def correct_packet(self, index: int, packet: av.Packet) -> None:
        """Shift a packet of stream `index` so that it follows the stream's previous packet."""
        clock = self._clocks.get(index)
        offset = previous_offset = clock.offset if clock else self._latest_offset
        if packet.dts is not None:
            time = float(packet.dts * packet.time_base)
            if clock and time + offset < clock.time - _ROUNDING_SECONDS:
                # Another stream may have crossed this jump already.
                is_known = (
                    self._latest_offset != offset
                    and abs(time + self._latest_offset - clock.end) <= _MAX_SKEW_SECONDS
                )
                offset = self._latest_offset = self._latest_offset if is_known else clock.end - time
            elif clock and abs(time + clock.previous_offset - clock.end) < abs(time + offset - clock.end):
                offset = self._latest_offset = previous_offset = clock.previous_offset  # one wrong timestamp
            self._clocks[index] = _StreamClock(
                offset, previous_offset, time + offset, time + offset + get_duration(packet)
            )
        shift_packet(packet, offset)


class AudioClock:
    """Completes the timestamps of an audio stream whose sample rate the demuxer did not wait for."""

    def __init__(self) -> None:
        self._previous_pts: int | None = None
        self._end = Fraction(0)

    def stamp_packet(self, packet: av.Packet) -> None:
        """Decode the next packet for its duration. Only the first in a PES packet has a timestamp."""
        if packet.pts not in (None, self._previous_pts):
            self._previous_pts, self._end = packet.pts, Fraction(packet.pts or 0)
        packet.pts = packet.dts = round(self._end)
        with suppress(av.FFmpegError):
            frames = packet.decode()
            self._end += (
                sum(Fraction(frame.samples, frame.sample_rate) for frame in frames) / packet.time_base
            )
        packet.duration = round(self._end) - packet.pts


class FrameClock:
    """Gives one stream's frames strictly increasing timestamps, and durations."""

    def __init__(self, stream: av.VideoStream) -> None:
        self._stream = stream
        self._previous: tuple[int, int] | None = None

    def stamp_frame(self, frame: av.VideoFrame) -> None:
        """Set the time base, and any missing or repeated timestamp, of the next frame."""
        stream, pts = self._stream, frame.pts
        if stream.container.format.name == "avi":  # which stores only the decoding order
            pts = None if frame.dts is None else max(0, frame.dts - stream.codec_context.reorder_depth)
        frame.time_base = stream.time_base
        if frame.duration <= 0:
            frame.duration = max(1, round(1 / (get_frame_rate(stream) * stream.time_base)))
        if self._previous:
            previous_pts, previous_duration = self._previous
            if pts is None:
                pts = previous_pts + previous_duration
            elif pts <= previous_pts:  # half a frame on, so that later frames keep their timestamps
                pts = previous_pts + max(1, previous_duration // 2)
        frame.pts = pts if pts is not None else stream.start_time or 0
        self._previous = frame.pts, frame.duration


def get_frame_rate(stream: av.VideoStream) -> Fraction:
    """Return a stream's nominal frames per second; 25 if nothing states it."""
    rates = [stream.guessed_rate, stream.average_rate, stream.codec_context.framerate]
    demuxer = cast(InputContainer, stream.container)
    if demuxer.size is None and demuxer.format.name == "mpegts":
        rates.reverse()  # a pipe's rate is not measured, and FFmpeg's guess may count fields
    # Without enough frames to measure, FFmpeg's guess is the inverse of the time base.
    rate = next((rate for rate in rates if rate and rate < 1000), rates[1] or 25)
    return Fraction(rate.numerator, rate.denominator)


class Window:
    """The part of a video from `start`, counted from the time `origin`, for `duration`."""

    def __init__(self, origin: float, start: float | None, duration: float | None) -> None:
        self.is_partial = bool(start or duration)
        self.shift = -(origin + (start or 0)) if self.is_partial else 0.0
        self.start = origin + start - _ROUNDING_SECONDS if start else -math.inf
        self.end = origin + (start or 0) + duration - _ROUNDING_SECONDS if duration else math.inf

    def trim_frame(self, frame: av.VideoFrame) -> bool:
        """Return whether a frame is inside, and if so shift it to the window's time."""
        assert frame.pts is not None
        is_inside = self.start <= frame.pts * frame.time_base < self.end
        if is_inside and self.is_partial:
            frame.pts = max(0, frame.pts + round(Fraction(self.shift) / frame.time_base))
        return is_inside

    def trim_packet(self, packet: av.Packet) -> av.Packet | None:
        """Return the part of a packet that is inside, shifted to the window's time."""
        time, duration, stream = get_time(packet), get_duration(packet), packet.stream
        if not self.is_partial or time is None:
            return packet
        if isinstance(stream, av.AudioStream) and duration and _PLAIN_PCM.match(stream.name or ""):
            count = round(duration * stream.codec_context.sample_rate)
            bounds = (
                min(max((edge + _ROUNDING_SECONDS - time) / duration, 0), 1)
                for edge in (self.start, self.end)
            )
            first, last = (round(fraction * count) for fraction in bounds)
            if first == last:
                return None
            if packet.size % count == 0:
                assert packet.pts is not None and packet.duration
                part = av.Packet(bytes(packet)[first * packet.size // count : last * packet.size // count])
                part.stream, part.time_base, part.is_keyframe = stream, packet.time_base, True
                part.pts = part.dts = packet.pts + packet.duration * first // count
                part.duration, packet = packet.duration * (last - first) // count, part
        elif not self.start <= time < self.end:
            return None
        shift_packet(packet, self.shift)
        return packet
