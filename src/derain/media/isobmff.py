"""The box structure of ISO base media files: MP4, MOV, AVIF and HEIC."""

import os
import struct
from collections.abc import Iterator
from typing import IO, NamedTuple


class Box(NamedTuple):
    """A box's type, and the file offsets of its header, its payload and its end."""

    type: bytes
    start: int
    body: int
    end: int


def read_boxes(file: IO[bytes], parent: Box | None = None) -> Iterator[Box]:
    """Yield the children of `parent`, or the top-level boxes. A truncated box ends past the file."""
    size = file.seek(0, os.SEEK_END)
    start, end = (parent.body, min(parent.end, size)) if parent else (0, size)
    while start + 8 <= end:
        file.seek(start)
        length, name, long_length = struct.unpack(">I4sQ", file.read(16).ljust(16, b"\0"))
        header = 16 if length == 1 else 8
        length = long_length if length == 1 else length or end - start
        yield Box(name, start, start + header, start + max(length, header))
        start += max(length, header)
