"""Pipes as FFmpeg needs them for low latency. Importing this module does not load FFmpeg."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from typing import IO

from derain.media.video.containers import HEADER_SIZE, match_signature


class PipeReader:
    """Returns bytes as soon as they arrive. `header` and `container` describe the start of the stream."""

    def __init__(self, file: BufferedIOBase) -> None:
        self._file, self.position = file, 0
        self.header = file.read(HEADER_SIZE)
        self.container = match_signature(self.header)
        self._prefix, self._is_peeking = bytearray(self.header), False

    @property
    def demuxer_name(self) -> str | None:
        """FFmpeg's name for the container. Naming it avoids waiting for more bytes to probe."""
        return self.container.muxer if self.container else None

    def read(self, size: int, /) -> bytes:
        """Return at most `size` bytes, and none only at the end of the stream."""
        if not (data := bytes(self._prefix[self.position : self.position + size])):
            data = self._file.read1(size)
            if self._is_peeking:
                self._prefix += data
        self.position += len(data)
        return data

    @contextmanager
    def peek(self) -> Iterator[None]:
        """Return to the start of the stream after the block. Nothing may have been read before it."""
        self._is_peeking = True
        try:
            yield
        finally:
            self._is_peeking, self.position = False, 0


class PipeWriter:
    """Flushes every write, and never seeks."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def write(self, data: bytes, /) -> None:
        """Write all of `data`."""
        self._file.write(data)
        self._file.flush()
