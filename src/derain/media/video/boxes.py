"""The boxes of MP4 and MOV files that FFmpeg reads incompletely or does not write."""

import os
import re
import struct
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from derain.media.isobmff import Box, read_boxes

_XMP_UUID = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
_USER_DATA = (b"udta", b"meta")
_COPYABLE = (*_USER_DATA, b"uuid")
_STRUCTURE = {
    *(b"ftyp", b"moov", b"mdat", b"free", b"skip", b"wide", b"pdin", b"mvhd", b"trak", b"iods", b"mvex"),
    *(b"moof", b"mfra", b"sidx", b"ssix", b"styp", b"prft", b"\0\0\0\0"),
}
_READ_AS_TAGS = re.compile(rb"\xa9...|meta|XMP_|loci|chpl|free", re.DOTALL)
# Cover images show the rain, and the muxer writes chapters itself.
_STALE = re.compile(rb"covr(?=....data)|chpl(?=[\0\1]\0\0\0)", re.DOTALL)


def describe_unfinished_file(path: Path) -> str | None:
    """Return "index" if a file has media but no complete index, "fragment" if a fragment is incomplete."""
    with path.open("rb") as file:
        boxes, size = list(read_boxes(file)), file.seek(0, os.SEEK_END)
        movie = next((box for box in boxes if box.type == b"moov" and box.end <= size), None)
        if not movie:
            return "index" if any(box.type == b"mdat" for box in boxes) else None
        is_fragmented = any(box.type == b"mvex" for box in read_boxes(file, movie))
    last = boxes[-1]
    is_cut = last.type in (b"moof", b"\0\0\0\0") or (last.type == b"mdat" and last.end != size)
    return "fragment" if is_fragmented and is_cut else None


def find_unfinished_fragment(file: IO[bytes]) -> int | None:
    """Return the offset of a last fragment header that no media follows."""
    boxes = deque(read_boxes(file), maxlen=1)
    return boxes[0].start if boxes and boxes[0].type == b"moof" else None


def list_dropped_boxes(path: Path, *, is_copied: bool) -> list[str]:
    """Return the types of the metadata boxes that are lost, with or without `copy_user_data`."""
    dropped = []
    with path.open("rb") as file:
        for box, is_copyable in _read_metadata_boxes(file):
            if is_copyable and is_copied:
                continue
            if box.type == b"udta":
                dropped += [
                    child.type for child in read_boxes(file, box) if not _READ_AS_TAGS.match(child.type)
                ]
            elif box.type != b"meta" and not _is_xmp(file, box):
                dropped.append(box.type)
    return sorted({name.decode().strip() if re.match(rb"[\w ]{4}", name) else "unnamed" for name in dropped})


def copy_user_data(source: Path, output: Path, *, with_tracks: bool) -> None:
    """Replace the tags of `output`, whose last box is `moov`, by the source's own bytes.

    `with_tracks` includes those of the video tracks, which may describe the frames' geometry.
    """
    with source.open("rb") as file, output.open("r+b") as target:
        *_, movie = read_boxes(target)
        source_movie = next(box for box in read_boxes(file) if box.type == b"moov")
        source_tracks = (box for box in read_boxes(file, source_movie) if _is_video_track(file, box))
        inner = []
        for box in read_boxes(target, movie):
            if with_tracks and _is_video_track(target, box) and (track := next(source_tracks, None)):
                own = [
                    _read_box(target, child)
                    for child in read_boxes(target, box)
                    if child.type not in _USER_DATA
                ]
                copied = [
                    _read_box(file, child) for child in read_boxes(file, track) if child.type in _COPYABLE
                ]
                inner.append(_pack_box(b"trak", own + copied))
            elif box.type not in _USER_DATA:
                inner.append(_read_box(target, box))
        outer: list[bytes] = []
        top_level = set(read_boxes(file))
        for box, is_copyable in _read_metadata_boxes(file):
            if is_copyable:
                (outer if box in top_level else inner).append(_STALE.sub(b"free", _read_box(file, box)))
        target.seek(movie.start)
        target.writelines([_pack_box(b"moov", inner), *outer])
        target.truncate()


def _read_metadata_boxes(file: IO[bytes]) -> Iterator[tuple[Box, bool]]:
    size = file.seek(0, os.SEEK_END)
    for box in read_boxes(file):
        if box.type == b"moov":
            children = (child for child in read_boxes(file, box) if child.type not in _STRUCTURE)
            yield from ((child, child.type in _COPYABLE and child.end <= box.end) for child in children)
        elif box.type not in _STRUCTURE:  # other top-level boxes may hold offsets or signatures
            yield box, box.end <= size and (box.type == b"udta" or _is_xmp(file, box))


def _is_video_track(file: IO[bytes], box: Box) -> bool:
    media = (child for child in read_boxes(file, box) if child.type == b"mdia") if box.type == b"trak" else ()
    handlers = (child for parent in media for child in read_boxes(file, parent) if child.type == b"hdlr")
    return any(_read_box(file, handler)[16:20] == b"vide" for handler in handlers)


def _pack_box(name: bytes, children: list[bytes]) -> bytes:
    return b"".join([struct.pack(">I4s", 8 + sum(map(len, children)), name), *children])


def _is_xmp(file: IO[bytes], box: Box) -> bool:
    file.seek(box.body)
    return box.type == b"uuid" and file.read(16) == _XMP_UUID


def _read_box(file: IO[bytes], box: Box) -> bytes:
    file.seek(box.start)
    return file.read(box.end - box.start)
