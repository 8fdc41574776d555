"""Find the time ranges of a video that are missing or were decoded with errors.

A gap in the timestamps is no evidence on its own, because frame rates vary. It counts only next to bytes
that the demuxer skipped or flagged.
"""

import math
import re
from collections import defaultdict, deque
from dataclasses import dataclass
from pathlib import Path

import av
from av.container import InputContainer

from derain.media.video.boxes import describe_unfinished_file
from derain.media.video.pipes import PipeReader
from derain.media.video.timeline import get_duration, get_time

_MAX_HEADER_BYTES = 160  # between two packets of a Matroska, AVI or FLV file
_MAX_AVI_JUNK_BYTES = 4096
_AVI_TRAILER = re.compile(rb"d[bc]\0{4}(idx1|ix\d\d)")  # a final pause as empty chunks, then the index
_REORDER_SECONDS = 0.5
_ZERO_RUN = bytes(16)
_MATROSKA_TRAILER = re.compile(rb"\x1c\x53\xbb\x6b|\x12\x54\xc3\x67|\x11\x4d\x9b\x74")  # Cues, Tags, SeekHead
_MATROSKA_SEGMENT = re.compile(rb"\x18\x53\x80\x67\x01(\0.{6})", re.DOTALL)  # with a known size


@dataclass
class _StreamState:
    first_keyframe: float = math.inf  # earlier frames lack their references in a sound file too
    packet_time: float = 0.0  # of the last packet; counted from the first keyframe if there are no timestamps
    end: float | None = None  # of the last decoded frame
    damage_start: float | None = None
    last_error: float = -math.inf
    flagged: tuple[float, int] | None = None  # a flagged packet's time, and packets left until it counts


class DamageTracker:
    """Observes every packet, decoding error and frame of one video, in order."""

    def __init__(self, source: Path | PipeReader, demuxer: InputContainer) -> None:
        self._source, self._demuxer = source, demuxer
        self._format = demuxer.format.name.partition(",")[0]
        self._states: dict[int, _StreamState] = defaultdict(_StreamState)
        self._ranges: list[tuple[float, float]] = []
        self._suspect_times: deque[float] = deque(maxlen=64)
        self._time = self._end = self._last_duration = 0.0
        self._last_bytes: tuple[int, int] | None = None
        self._largest_skip = (0, 0.0)

    def observe_packet(self, packet: av.Packet, video_index: int | None) -> None:
        """Record a packet. `video_index` is its stream's index if that stream is decoded."""
        previous_time, time = self._time, get_time(packet)
        self._time = previous_time if time is None else time
        if self._time + get_duration(packet) > self._end:
            self._last_duration = max(get_duration(packet), self._time - self._end)
            self._end = self._time + get_duration(packet)
        skipped = self._count_skipped_bytes(packet)
        self._largest_skip = max(self._largest_skip, (skipped, previous_time))
        # AVI stores a pause as empty chunks, which the demuxer skips too.
        if packet.is_corrupt or (skipped > _MAX_HEADER_BYTES and self._format != "avi"):
            self._suspect_times += (previous_time, self._time)
        if video_index is not None:
            self._observe_video_packet(self._states[video_index], packet, time)
        elif packet.is_corrupt and self._format != "mpegts":
            self._ranges.append((self._time, self._time + get_duration(packet)))

    def observe_error(self, index: int, time: float | None) -> None:
        """Record that stream `index` is damaged from `time` to its next keyframe."""
        state = self._states[index]
        time = state.packet_time if time is None else time
        if time >= state.first_keyframe:
            state.damage_start = time if state.damage_start is None else min(state.damage_start, time)
            state.last_error = max(state.last_error, time)

    def observe_frame(self, index: int, frame: av.VideoFrame) -> None:
        """Record a decoded frame that has a timestamp and a duration."""
        state, time, duration = self._states[index], get_time(frame) or 0.0, get_duration(frame)
        is_concealed = frame.is_corrupt or frame.decode_error_flags
        if state.end is not None and time - state.end > duration / 2:
            start, end = state.end - _REORDER_SECONDS, time + _REORDER_SECONDS
            if is_concealed or any(start <= suspect <= end for suspect in self._suspect_times):
                self.observe_error(index, state.end)
        if is_concealed:
            self.observe_error(index, time)
        elif frame.key_frame and state.damage_start is not None and time > state.last_error + 1e-6:
            self._ranges.append((state.damage_start, time))
            state.damage_start = None
        state.end = time + duration

    def observe_read_error(self) -> None:
        """Record that the demuxer failed after the last packet."""
        self._suspect_times.append(self._time)
        for index in self._states:
            self.observe_error(index, self._time)

    def observe_end(self, stated_end: float) -> None:
        """Record the end of the input. `stated_end` is where its header says that it ends."""
        if self._format == "avi":  # FFmpeg scales a truncated file's duration down
            stated_end = max(
                float(stream.frames * stream.time_base) for stream in self._demuxer.streams.video
            )
        missing = stated_end - self._end
        tolerance = 0.1 if self._format in ("avi", "flv", "matroska") else 0.5  # others' durations are coarse
        if self._is_truncated(missing > max(tolerance, 2 * self._last_duration)):
            end = min((state.end or 0.0 for state in self._states.values()), default=0.0)
            self._ranges.append((end, max(end, stated_end)))
            if (
                self._format == "avi" and self._largest_skip[0] > _MAX_AVI_JUNK_BYTES
            ):  # later frames have moved forward
                self._ranges.append((self._largest_skip[1], end))

    def list_ranges(self) -> list[tuple[float, float]]:
        """Return the damaged ranges in seconds, sorted and merged."""
        ranges = list(self._ranges)
        for state in self._states.values():
            if state.damage_start is not None:
                ranges.append((state.damage_start, max(state.end or 0.0, state.last_error)))
        merged: list[tuple[float, float]] = []
        for start, end in sorted(ranges):
            if merged and start <= merged[-1][1] + 0.05:
                start, end = merged[-1][0], max(end, merged.pop()[1])
            merged.append((start, end))
        return merged

    def _observe_video_packet(self, state: _StreamState, packet: av.Packet, time: float | None) -> None:
        if time is None:
            time = state.packet_time + get_duration(packet) * (state.first_keyframe < math.inf)
        state.packet_time = time
        if packet.is_keyframe:
            state.first_keyframe = min(state.first_keyframe, time)
            state.flagged = None
        if _has_zeroed_slice(packet):
            self.observe_error(packet.stream_index, time)
        if state.flagged:
            state.flagged = state.flagged[0], state.flagged[1] - 1
        elif packet.is_corrupt:
            # Sound MPEG-TS segments that were concatenated have a continuity error just before a keyframe.
            state.flagged = self._time, 3 if self._format == "mpegts" else 0
        if state.flagged and not state.flagged[1]:
            self.observe_error(packet.stream_index, state.flagged[0])
            state.flagged = None

    def _count_skipped_bytes(self, packet: av.Packet) -> int:
        previous = self._last_bytes
        if packet.pos is None or packet.pos < 0:
            return 0
        size = packet.size + sum(side_data.data_size for side_data in packet.iter_sidedata())
        is_laced = previous is not None and previous[0] == packet.pos
        self._last_bytes = packet.pos, size + (previous[1] if previous and is_laced else packet.pos)
        return packet.pos - previous[1] if previous and self._format in ("matroska", "avi", "flv") else 0

    def _is_truncated(self, ends_early: bool) -> bool:
        source = self._source
        size = source.stat().st_size if isinstance(source, Path) else source.position
        last_start, last_end = self._last_bytes or (0, 0)
        if self._format == "mpegts":
            return all((size - last_start) % packet_size for packet_size in (188, 192, 204))
        if self._format == "yuv4mpegpipe":
            return size > last_end + len("FRAME\n")
        if self._format == "mov" and isinstance(source, Path):
            indexes = [stream.index_entries for stream in self._demuxer.streams]
            is_past_end = any(len(index) and index[-1].pos + index[-1].size > size for index in indexes)
            return is_past_end or describe_unfinished_file(source) == "fragment"
        if self._format == "matroska":
            if _MATROSKA_TRAILER.search(self._read_bytes(max(0, last_end - 32), 32 + _MAX_HEADER_BYTES)):
                return False
            segment = _MATROSKA_SEGMENT.search(self._read_bytes(0, 256))
            if not segment:  # it was written to a pipe, and any duration is a guess
                return size - last_end > 32
            return ends_early or size < segment.end() + int.from_bytes(segment[1])
        if self._format == "avi" and self._largest_skip[0] <= _MAX_AVI_JUNK_BYTES:
            return ends_early and not _AVI_TRAILER.search(self._read_bytes(last_end, _MAX_AVI_JUNK_BYTES))
        return ends_early and self._demuxer.duration_estimation_method == "stream"

    def _read_bytes(self, position: int, size: int) -> bytes:
        if isinstance(self._source, PipeReader):
            return self._source.header[position : position + size]
        with self._source.open("rb") as file:
            file.seek(position)
            return file.read(size)


def _has_zeroed_slice(packet: av.Packet) -> bool:
    """H.264 and HEVC escape runs of zeros, but their decoders often accept a slice that has one."""
    assert packet.stream and packet.stream.codec_context
    name, data = packet.stream.name, bytes(packet)
    if name not in ("h264", "hevc") or _ZERO_RUN not in data:
        return False
    if (packet.stream.codec_context.extradata or b"").startswith(b"\1"):  # each unit follows its length
        units, start = [], 0
        while start < len(data) and (length := int.from_bytes(data[start : start + 4])):
            units.append(data[start + 4 : start + 4 + length])
            start += 4 + length
    else:
        units = data.split(b"\0\0\1")
    slices = (unit for unit in units if unit and (unit[0] & 31 in (1, 5) if name == "h264" else unit[0] < 64))
    return any(_ZERO_RUN in unit.rstrip(b"\0") for unit in slices)
