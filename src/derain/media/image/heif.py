"""The item structure of a HEIF container (AVIF or HEIC), which libvips does not expose."""

import io
import struct
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from derain.imaging.arrays import Array, get_max_value
from derain.media.formats import Format
from derain.media.image import alpha
from derain.media.image.decoded import CorruptImageError, map_file
from derain.media.isobmff import read_boxes

_IMAGE_TYPES = (b"av01", b"hvc1", b"grid", b"iden", b"iovl")
_ALPHA_TYPES = (b"auxiliary:alpha", b"hevc:2015:auxid:1")
_AUXILIARY_NAMES = {b"gainmap": "gain map", b"depth": "depth map", b"auxid:2": "depth map", b"matte": "matte"}


class HeifStructure:
    """The items of a file's `meta` box. Raises CorruptImageError if it cannot be parsed."""

    def __init__(self, path: Path, file_format: Format) -> None:
        self._references: dict[bytes, dict[int, list[int]]] = defaultdict(dict)  # type, source, targets
        self._properties: dict[int, list[tuple[bytes, bytes]]] = defaultdict(list)
        with path.open("rb") as file, map_file(path) as data:
            spans = {box.type: (box.body, box.end) for box in read_boxes(file)}
            meta = data[slice(*spans.get(b"meta", (0, 0)))]
            self._is_sequence = b"moov" in spans and data[8:12] in (b"avis", b"msf1", b"hevc", b"hevx")
        self._has_motion_clip = b"mpvd" in spans or b"moov" in spans
        try:
            boxes = dict(_read_boxes(meta[4:]))
            self._primary = int.from_bytes(boxes[b"pitm"][4:])
            infos = list(_parse_item_infos(boxes[b"iinf"]))
            self._item_types = {item: item_type for item, item_type, _ in infos}
            self._hidden_items = {item for item, _, is_hidden in infos if is_hidden}
            self._parse_references(boxes.get(b"iref", b"\0"))
            self._parse_properties(boxes[b"iprp"])
        except (KeyError, IndexError, ValueError, struct.error):
            raise CorruptImageError(file_format, "the meta box is invalid") from None

    @property
    def is_multiframe(self) -> bool:
        """Whether it has a second image that is no tile, thumbnail, auxiliary image or alternative."""
        references = self._references
        parts = {self._primary, *self._hidden_items, *references[b"thmb"], *references[b"auxl"]}
        parts.update(*references[b"dimg"].values())
        images = {item for item, item_type in self._item_types.items() if item_type in _IMAGE_TYPES}
        return self._is_sequence or bool(images - parts)

    def get_property(self, box_type: bytes, prefix: bytes = b"") -> bytes:
        """Return a property of the primary image or of its first tile, less `prefix`; b"" if absent."""
        for item in (self._primary, *self._references[b"dimg"].get(self._primary, [])[:1]):
            for kind, payload in self._properties[item]:
                if kind == box_type and payload.startswith(prefix):
                    return payload.removeprefix(prefix)
        return b""

    def get_nclx(self) -> tuple[int, int, int, bool] | None:
        """Return the color primaries, transfer characteristics, matrix and full-range flag, if declared."""
        if len(nclx := self.get_property(b"colr", b"nclx")) < 7:
            return None
        primaries, transfer, matrix, flags = struct.unpack_from(">HHHB", nclx)
        return primaries, transfer, matrix, flags >= 0x80

    def list_dropped_items(self) -> list[str]:
        """Name the items that are not written, thumbnails aside."""
        item_types = self._item_types.values()
        names = ["motion clip"] * self._has_motion_clip + ["gain map"] * (b"tmap" in item_types)
        for item in self._references[b"auxl"]:
            urn = dict(self._properties[item]).get(b"auxC", b"")
            if not any(alpha_type in urn for alpha_type in _ALPHA_TYPES):
                matches = (name for key, name in _AUXILIARY_NAMES.items() if key in urn)
                names.append(next(matches, "auxiliary image"))
        return names + ["vendor metadata item"] * (b"uri " in item_types)

    def normalize_pixels(self, pixels: Array, bit_depth: int, *, expand_range: bool) -> None:
        """Make decoded H x W x C pixels full range, with straight alpha, in place."""
        has_alpha, max_value = pixels.shape[2] in (2, 4), get_max_value(pixels)
        if expand_range:
            step = (max_value + 1) // 256
            table = np.rint((np.arange(max_value + 1) / step - 16) / 219 * max_value).clip(0, max_value)
            pixels[..., 0] = table.astype(pixels.dtype)[pixels[..., 0]]
        if has_alpha and bit_depth > 8:  # the decoders shift samples up, which leaves opaque under 65535
            pixels[..., -1] |= pixels[..., -1] >> bit_depth
        if has_alpha and self._references[b"prem"]:
            alpha.unpremultiply(pixels)

    def _parse_references(self, box: bytes) -> None:
        code = "I" if box[0] else "H"
        for kind, payload in _read_boxes(box[4:]):
            source, count = struct.unpack_from(f">{code}H", payload)
            self._references[kind][source] = list(struct.unpack_from(f">{code}H{count}{code}", payload)[2:])

    def _parse_properties(self, box: bytes) -> None:
        boxes = dict(_read_boxes(box))
        properties, associations = _read_boxes(boxes[b"ipco"]), boxes[b"ipma"]
        item_size, index_size = 4 if associations[0] else 2, 2 if associations[3] & 1 else 1
        stream = io.BytesIO(associations[8:])
        while item := int.from_bytes(stream.read(item_size)):
            for _ in range(stream.read(1)[0]):
                # The top bit marks the property as essential, and indexes count from 1.
                if index := int.from_bytes(stream.read(index_size)) % 2 ** (8 * index_size - 1):
                    self._properties[item].append(properties[index - 1])


def replace_exif(encoded: bytes, block: bytes) -> bytearray:
    """Point an encoder's placeholder EXIF item at `block`, in a new `mdat` box."""
    result, payload, stream = bytearray(encoded), bytes(4) + block, io.BytesIO(encoded)
    meta = next(box for box in read_boxes(stream) if box.type == b"meta")
    boxes = {box.type: box for box in read_boxes(stream, meta._replace(body=meta.body + 4))}
    infos = _parse_item_infos(encoded[boxes[b"iinf"].body : boxes[b"iinf"].end])
    exif_item = next(item for item, item_type, _ in infos if item_type == b"Exif")
    stream.seek(boxes[b"iloc"].body)
    version, sizes = struct.unpack(">B3xH", stream.read(6))
    offset_size, length_size, base_size = sizes >> 12, sizes >> 8 & 15, sizes >> 4 & 15
    item_size = 4 if version == 2 else 2
    for _ in range(int.from_bytes(stream.read(item_size))):
        item, _, base, extent_count = (
            int.from_bytes(stream.read(size)) for size in (item_size, 4 if version else 2, base_size, 2)
        )
        for _ in range(extent_count):
            position = stream.tell()
            offset, length = (int.from_bytes(stream.read(size)) for size in (offset_size, length_size))
            if item == exif_item:
                result[base + offset : base + offset + length] = bytes(length)
                extent = (len(encoded) + 8 - base).to_bytes(offset_size) + len(payload).to_bytes(length_size)
                result[position : stream.tell()] = extent
    return result + (len(payload) + 8).to_bytes(4) + b"mdat" + payload


def _read_boxes(data: bytes) -> list[tuple[bytes, bytes]]:
    return [(box.type, data[box.body : box.end]) for box in read_boxes(io.BytesIO(data))]


def _parse_item_infos(box: bytes) -> Iterator[tuple[int, bytes, bool]]:
    """Yield each item's identifier, type and hidden flag."""
    for _, info in _read_boxes(box[8 if box[0] else 6 :]):
        flags, item, item_type = struct.unpack_from(">3xBI2x4s" if info[0] == 3 else ">3xBH2x4s", info)
        yield item, item_type, bool(flags & 1)
