"""Read and write image file directories (IFDs), the tag structure of TIFF files and EXIF blocks.

Most maker notes hold offsets from the TIFF header, so they are valid at one file position only. Pillow,
libexif and tifftools all move them; `IfdWriter` can pin a byte range to its position.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from mmap import mmap
from typing import IO, NamedTuple

from PIL.ExifTags import IFD

FileData = bytes | mmap

BYTE, ASCII, SHORT, LONG, RATIONAL, UNDEFINED, IFD_POINTER, LONG8, IFD8_POINTER = 1, 2, 3, 4, 5, 7, 13, 16, 18

# The struct format of one value of each field type. 129 is the UTF-8 type of EXIF 3.0.
_VALUE_FORMATS = dict(zip(range(1, 14), "B B H I II b B h i ii f d I".split(), strict=True))  # noqa: SIM905
_VALUE_FORMATS |= {16: "Q", 17: "q", 18: "Q", 129: "B"}
_CHILD_TAGS = (IFD.Exif, IFD.GPSInfo, IFD.Interop)
_MAX_DEPTH = 2


class Entry(NamedTuple):
    """A tag's value, as stored bytes."""

    type: int
    data: bytes
    position: int = 0  # of `data` in the source; 0 for a new value
    children: dict[int, "Entry"] | None = None  # of the EXIF, GPS or interoperability IFD


@dataclass
class Ifd:
    """The tags of one IFD, with its child IFDs."""

    byte_order: str = "<"
    entries: dict[int, Entry] = field(default_factory=dict)
    pinned: tuple[int, bytes] = (0, b"")  # a position, and the bytes that must be written there
    start: int = 0
    end: int = 0  # the table's last field is the offset of the next IFD
    next_offset: int = 0

    def get_values(self, tag: int) -> tuple:
        """Return the tag's numbers, two for each rational, or () if the tag is absent."""
        if not (entry := self.entries.get(tag)):
            return ()
        code = _VALUE_FORMATS[entry.type][0]
        count = len(entry.data) // struct.calcsize("<" + code)
        return struct.unpack(f"{self.byte_order}{count}{code}", entry.data)

    def get_numbers(self, tag: int) -> tuple:
        """Like `get_values`, but with each rational as one float, which is 0 if its denominator is."""
        values = self.get_values(tag)
        if not values or self.entries[tag].type != RATIONAL:
            return values
        pairs = zip(values[::2], values[1::2], strict=True)
        return tuple(denominator and numerator / denominator for numerator, denominator in pairs)

    def get_integer(self, tag: int, default: int = 0) -> int:
        """Return the tag's first value, or `default` if it is absent or not an integer."""
        return next((value for value in self.get_values(tag)[:1] if isinstance(value, int)), default)

    def make_entry(self, field_type: int, *values: int) -> Entry:
        """Encode `values` in this IFD's byte order."""
        code = _VALUE_FORMATS[field_type][0]
        return Entry(field_type, struct.pack(f"{self.byte_order}{len(values)}{code}", *values))


class IfdReader:
    """Parses classic TIFF and BigTIFF. Raises ValueError for an invalid header or IFD offset."""

    def __init__(self, data: FileData) -> None:
        if data[:4] not in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"):
            raise ValueError("invalid TIFF header")
        self._data, self._byte_order = data, "<" if data[:2] == b"II" else ">"
        self._word_size = 8 if b"+" in data[:4] else 4
        # Entries may overlap, so a small file could otherwise expand to gigabytes.
        self._byte_budget = 8 * len(data) + 2**24
        self.skipped_tags: list[int] = []  # with an unknown type, or a value outside the data

    def read_chain(self) -> Iterator[Ifd]:
        """Yield the first IFD, then those linked to it, up to the first invalid link."""
        ifd = self.read_ifd(self._read_integer(self._word_size, self._word_size))
        visited = set()
        while ifd.start not in visited:
            visited.add(ifd.start)
            yield ifd
            try:
                ifd = self.read_ifd(ifd.next_offset)
            except ValueError:
                return

    def read_ifd(self, offset: int, depth: int = 0) -> Ifd:
        """Read the IFD at `offset`."""
        word = self._word_size
        count_size, entry_size = 8 if word == 8 else 2, 4 + 2 * word
        table_end = offset + count_size + entry_size * self._read_integer(offset, count_size)
        if offset < 8 or table_end > len(self._data):
            raise ValueError(f"the IFD at offset {offset} is outside the data")
        entries = {}
        for position in range(offset + count_size, table_end, entry_size):
            tag = self._read_integer(position, 2)
            try:
                entries[tag] = self._read_entry(tag, position, depth)
            except (KeyError, ValueError):
                self.skipped_tags.append(tag)
            if self._byte_budget < 0:
                raise ValueError("the tags overlap")
        next_offset = self._read_integer(table_end, word)
        return Ifd(self._byte_order, entries, start=offset, end=table_end + word, next_offset=next_offset)

    def _read_entry(self, tag: int, position: int, depth: int) -> Entry:
        word, field_type = self._word_size, self._read_integer(position + 2, 2)
        self._byte_budget -= 64
        size = self._read_integer(position + 4, word) * struct.calcsize("<" + _VALUE_FORMATS[field_type])
        position += 4 + word
        if size > word:
            position = self._read_integer(position, word)
        if position + size > len(self._data) or (tag in _CHILD_TAGS and depth == _MAX_DEPTH):
            raise ValueError("invalid entry")
        self._byte_budget -= size
        children = None
        if tag in _CHILD_TAGS:
            children = self.read_ifd(self._read_integer(position, size), depth + 1).entries
        return Entry(field_type, self._data[position : position + size], position, children)

    def _read_integer(self, position: int, size: int) -> int:
        order = "little" if self._byte_order == "<" else "big"
        return int.from_bytes(self._data[position : position + size], order)  # type: ignore[arg-type]


def walk_entries(entries: dict[int, Entry]) -> Iterator[tuple[int, Entry]]:
    """Yield each tag and entry, including those of child IFDs."""
    for tag, entry in entries.items():
        yield tag, entry
        yield from walk_entries(entry.children or {})


class IfdWriter:
    """Writes a TIFF structure with one top-level IFD: any calls of `append`, then `finish`."""

    def __init__(self, file: IO[bytes], ifd: Ifd, *, bigtiff: bool = False) -> None:
        self._file, self._ifd = file, ifd
        self._word_code, self._word_size = ("Q", 8) if bigtiff else ("I", 4)
        self._cursor = 2 * self._word_size
        start, data = ifd.pinned
        self._pinned_range = range(max(start, self._cursor), start + len(data))
        file.seek(start)
        file.write(data)

    def append(self, data: bytes) -> int:
        """Write `data` at the next even position outside the pinned range, and return that position."""
        pinned = self._pinned_range
        if pinned and self._cursor < pinned.stop and self._cursor + len(data) > pinned.start:
            self._cursor = pinned.stop
        position = self._cursor + self._cursor % 2
        self._file.seek(position)
        self._cursor = position + self._file.write(data)
        return position

    def finish(self) -> None:
        """Write the IFD and the file header."""
        offset = self._write_table(self._ifd.entries)
        version = self._pack("HHH", 43, 8, 0) if self._word_size == 8 else self._pack("H", 42)
        self._file.seek(0)
        self._file.write(b"II" if self._ifd.byte_order == "<" else b"MM")
        self._file.write(version + self._pack(self._word_code, offset))

    def _write_table(self, entries: dict[int, Entry]) -> int:
        word, table = self._word_code, self._pack("Q" if self._word_size == 8 else "H", len(entries))
        for tag, (field_type, data, position, children) in sorted(entries.items()):
            if children is not None:
                field_type = LONG8 if self._word_size == 8 else LONG
                data = self._pack(word, self._write_table(children))
            count = len(data) // struct.calcsize("<" + _VALUE_FORMATS[field_type])
            if len(data) > self._word_size:
                is_pinned = position in self._pinned_range and position + len(data) <= self._pinned_range.stop
                data = self._pack(word, position if is_pinned else self.append(data))
            table += self._pack(f"HH{word}{self._word_size}s", tag, field_type, count, data)
        return self.append(table + bytes(self._word_size))

    def _pack(self, layout: str, *values: int | bytes) -> bytes:
        return struct.pack(self._ifd.byte_order + layout, *values)
