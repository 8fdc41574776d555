"""Edit an EXIF block (a TIFF structure, without the `Exif` prefix) without moving its existing values."""

import io

from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag

from derain.media.image.ifd import LONG, RATIONAL, SHORT, Entry, Ifd, IfdReader, IfdWriter, walk_entries

PREFIX = b"Exif\0\0"
CENTIMETERS_PER_INCH = 2.54

_THUMBNAIL_TAGS = ((Tag.JpegIFOffset, Tag.JpegIFByteCount), (Tag.StripOffsets, Tag.StripByteCounts))


def parse_exif(block: bytes) -> Ifd:
    """Return IFD0, which is empty for an empty block. The block is pinned if it has a maker note."""
    if not block:
        return Ifd()
    ifd = next(IfdReader(block).read_chain())
    if get_maker_note(ifd):
        ifd.pinned = (0, block)  # some notes refer to data past their declared length
    return ifd


def serialize_exif(ifd: Ifd) -> bytes:
    """Return the EXIF block of `ifd`, which is empty if there are no entries."""
    buffer = io.BytesIO()
    if ifd.entries:
        IfdWriter(buffer, ifd).finish()
    return buffer.getvalue()


def get_maker_note(ifd: Ifd) -> Entry | None:
    """Return the maker note's entry, if there is one."""
    return dict(walk_entries(ifd.entries)).get(Tag.MakerNote)


def get_orientation(ifd: Ifd) -> int:
    """Return the orientation, from 1 to 8. An absent or invalid one is 1."""
    orientation = ifd.get_integer(Tag.Orientation)
    return orientation if 1 <= orientation <= 8 else 1


def get_dpi(ifd: Ifd) -> tuple[float, float] | None:
    """Return the horizontal and vertical resolution, or None if they are absent or have no unit."""
    scale = {2: 1, 3: CENTIMETERS_PER_INCH}.get(ifd.get_integer(Tag.ResolutionUnit, 2))
    values = ifd.get_numbers(Tag.XResolution) + ifd.get_numbers(Tag.YResolution)
    if not scale or len(values) != 2 or not all(0 < value < 2**32 for value in values):
        return None
    return scale * values[0], scale * values[1]


def set_dpi(ifd: Ifd, dpi: tuple[float, float]) -> None:
    """Set the resolution tags."""
    ifd.entries[Tag.ResolutionUnit] = ifd.make_entry(SHORT, 2)
    for tag, value in zip((Tag.XResolution, Tag.YResolution), dpi, strict=True):
        ifd.entries[tag] = ifd.make_entry(RATIONAL, min(round(value * 100), 2**32 - 1), 100)


def set_geometry(ifd: Ifd, width: int, height: int) -> None:
    """Make the orientation and dimension tags that exist describe upright pixels of this size."""
    children = (ifd.entries[IFD.Exif].children if IFD.Exif in ifd.entries else None) or {}
    for entries, tag, value in (
        (ifd.entries, Tag.Orientation, 1),
        (ifd.entries, Tag.ImageWidth, width),
        (ifd.entries, Tag.ImageLength, height),
        (children, Tag.ExifImageWidth, width),
        (children, Tag.ExifImageHeight, height),
    ):
        if tag in entries:
            is_short = entries[tag].type == SHORT and value < 2**16
            entries[tag] = ifd.make_entry(SHORT if is_short else LONG, value)


def update_exif(block: bytes, edited: Ifd) -> bytes:
    """Return `block` with the entries of `edited`: patched in place where their layout is unchanged."""
    old_entries, new_entries = (list(walk_entries(ifd.entries)) for ifd in (parse_exif(block), edited))
    old_layout, new_layout = (
        [(tag, entry.type, len(entry.data)) for tag, entry in entries]
        for entries in (old_entries, new_entries)
    )
    if old_layout != new_layout:
        return serialize_exif(edited)
    patched = bytearray(block)
    for (_, old), (_, new) in zip(old_entries, new_entries, strict=True):
        if old.data != new.data:
            patched[old.position : old.position + len(old.data)] = new.data
    return bytes(patched)


def remove_thumbnails(block: bytes) -> bytes:
    """Unlink the IFDs after IFD0, and erase them and their images. Raises ValueError if IFD0 is corrupt."""
    main, *thumbnails = IfdReader(block).read_chain()
    erased = [(ifd.start, ifd.end) for ifd in thumbnails]
    erased += [_get_span(entry) for ifd in thumbnails for entry in ifd.entries.values()]
    images = [span for ifd in thumbnails for span in _list_image_spans(ifd)]
    if not erased and Tag.JpegIFOffset not in main.entries:
        return block
    result = bytearray(block)
    _erase(result, [*erased, *images, (main.end - 4, main.end)])
    # A wrong thumbnail length or a shared value must not erase other tags.
    retained = [(main.start, main.end - 4), *(_get_span(entry) for _, entry in walk_entries(main.entries))]
    for start, end in retained:
        result[start:end] = block[start:end]
    for start, end in (*images, *_list_image_spans(main)):
        if block.startswith(b"\xff\xd8\xff", start):
            _erase(result, [(start, block.find(b"\xff\xd9", start, end) + 2)])
    used_size = max(len(result.rstrip(b"\0")), *(end for _, end in retained))
    size = min((start for start, _ in erased + images if start >= used_size), default=len(block))
    if Tag.JpegIFOffset not in main.entries:
        return bytes(result[:size])
    main = parse_exif(bytes(result))
    main.entries = {tag: entry for tag, entry in main.entries.items() if tag not in _THUMBNAIL_TAGS[0]}
    return serialize_exif(main)


def _list_image_spans(ifd: Ifd) -> list[tuple[int, int]]:
    return [
        (start, start + size)
        for offset_tag, size_tag in _THUMBNAIL_TAGS
        for start, size in zip(ifd.get_values(offset_tag), ifd.get_values(size_tag), strict=False)
        if isinstance(start + size, int) and start >= 8
    ]


def _get_span(entry: Entry) -> tuple[int, int]:
    return entry.position, entry.position + len(entry.data)


def _erase(data: bytearray, spans: list[tuple[int, int]]) -> None:
    for start, end in spans:
        data[start:end] = bytes(len(data[start:end]))
