"""Rewrite a live MPEG-TS so that FFmpeg demuxes each video frame one frame earlier.

A video PES packet usually states no length, so the demuxer holds it until the next one starts. The parser
then holds the frame until it receives the start of the next frame. Ending each such PES packet after its
first transport packet gives the parser that start at once. The elementary stream is unchanged.
"""

import re

from derain.media.video.containers import M2TS
from derain.media.video.pipes import PipeReader

_PACKET_SIZE, _M2TS_PREFIX_SIZE = 188, 4
_UNIT_START, _HAS_ADAPTATION, _HAS_PAYLOAD, _DISCONTINUITY = 0x40, 0x20, 0x10, 0x80
_UNBOUNDED_VIDEO_PES = re.compile(rb"\0\0\x01[\xe0-\xef]\0\0[\x80-\xbf].(.)", re.DOTALL)
_START_CODE = re.compile(rb"\0{2,3}\x01")


class PesSplitter:
    """A readable file: `pipe`, with the header of a continuation PES packet inserted in each video frame."""

    def __init__(self, pipe: PipeReader) -> None:
        self._pipe, self._prefix_size = pipe, _M2TS_PREFIX_SIZE * (pipe.container == M2TS)
        self._packet_pattern = re.compile(rb".{%d}(G.{187})" % self._prefix_size, re.DOTALL)
        self._input, self._output = b"", bytearray()
        self._counters: dict[int, int] = {}  # the last continuity counter of each PID
        self._damaged_pids: set[int] = set()

    def read(self, size: int, /) -> bytes:
        """Return at most `size` bytes, and none only at the end of the stream."""
        while not self._output and (data := self._pipe.read(size)):
            self._consume_packets(self._input + data)
        if not self._output:
            self._output, self._input = bytearray(self._input), b""
        data = bytes(self._output[:size])
        del self._output[:size]
        return data

    def _consume_packets(self, data: bytes) -> None:
        end = 0
        for match in self._packet_pattern.finditer(data):
            self._output += data[end : match.end()] + self._create_continuation(match[1])
            end = match.end()
        remainder_start = max(end, len(data) - self._prefix_size - _PACKET_SIZE)
        self._output += data[end:remainder_start]
        self._input = data[remainder_start:]

    def _create_continuation(self, packet: bytes) -> bytes:
        """Return the transport packet to insert after `packet`, or no bytes."""
        if not packet[3] & _HAS_PAYLOAD:
            return b""
        pid, counter = int.from_bytes(packet[1:3]) & 0x1FFF, packet[3] & 15
        adaptation = packet[4 : 5 + packet[4]] if packet[3] & _HAS_ADAPTATION else b""
        is_reset = len(adaptation) > 1 and adaptation[1] & _DISCONTINUITY
        if not is_reset and (counter - self._counters.get(pid, counter - 1)) % 16 != 1:
            self._damaged_pids.add(pid)
        self._counters[pid] = counter
        header = packet[1] & _UNIT_START and _UNBOUNDED_VIDEO_PES.match(packet, 4 + len(adaptation))
        # FFmpeg has a parser, which joins the parts, for every codec with start codes.
        if not header or not _START_CODE.match(packet, header.end() + ord(header[1])):
            return b""
        # The counter repeats, which is a continuity error without the discontinuity indicator. That passes
        # a loss on: FFmpeg flags a frame as corrupt only from the part with which its parser completes it.
        flags = 0 if pid in self._damaged_pids else _DISCONTINUITY
        self._damaged_pids.discard(pid)
        payload = header[0][:6] + b"\x80\0\0"  # no timestamps
        adaptation_size = _PACKET_SIZE - 5 - len(payload)
        start = packet[:3] + bytes([_HAS_ADAPTATION | _HAS_PAYLOAD | counter, adaptation_size, flags])
        return bytes(self._prefix_size) + start + b"\xff" * (adaptation_size - 1) + payload
