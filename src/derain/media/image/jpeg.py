"""JPEG: libvips codes the pixels, and the metadata segments are copied as bytes."""

import hashlib
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

import pyvips

from derain.media.formats import JPEG
from derain.media.image import exif, vips, xmp
from derain.media.image.decoded import CorruptImageError, DecodedImage, Decoder, map_file
from derain.media.image.ifd import FileData, IfdReader
from derain.media.image.metadata import Metadata

MAX_SEGMENT_SIZE = 65533

_APP0, _APP1, _APP2, _APP11, _APP13, _APP14, _COM = 0xE0, 0xE1, 0xE2, 0xEB, 0xED, 0xEE, 0xFE
_EOI, _SOS = 0xD9, 0xDA
_SEQUENTIAL_FRAMES, _FRAMES = (0xC0, 0xC1), (0xC0, 0xC1, 0xC2, 0xC9, 0xCA)
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
_NON_PADDING = re.compile(rb"[^\0\xff\s]")
_JFIF, _MPF, _ICC, _PHOTOSHOP = b"JFIF\0", b"MPF\0", b"ICC_PROFILE\0", b"Photoshop 3.0\0"
_XMP, _EXTENDED_XMP = b"http://ns.adobe.com/xap/1.0/\0", b"http://ns.adobe.com/xmp/extension/\0"
_ISO_GAIN_MAP = b"urn:iso:std:iso:ts:21496:-1"
_AUXILIARY_IMAGE = re.compile(rb"hdr-gain-map|HDRGainMap|pixeldatainfo|depthData|" + _ISO_GAIN_MAP)
_MP_ENTRY_TAG = 0xB002
_MP_VIEW_CLASSES = (0, 2, 3)  # undefined, multi-frame and primary; 1 is a preview and 5 a gain map
# Cameras and phones write files that cause these warnings, with every pixel intact.
_HARMLESS_WARNINGS = ("extraneous bytes", "Invalid SOS parameters", "unknown JFIF revision")


class _Segment(NamedTuple):
    marker: int
    payload: bytes
    position: int = 0  # of the payload in the source


class JpegDecoder(Decoder):
    """Reads the header, pixels and metadata of one JPEG file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.size = vips.read_size(JPEG, partial(vips.open_image, path, "jpeg"))
        with map_file(path) as data:
            segments = list(_walk_segments(data))
            self._metadata = _parse_metadata(segments)
            self.is_multiframe = _has_second_view(data, segments)
            end = segments[-1].position
            has_trailer = segments[-1].marker == _EOI and bool(_NON_PADDING.search(data, end + 2))
            if has_trailer:
                self._metadata.dropped_names.append(f"{len(data) - end} bytes of data after the main image")
        is_cmyk = any(header[5:] == b"\4" for header in _list_frame_headers(segments))
        # An editor may have kept the XMP alone. Viewers find a gain map through the MPF index.
        is_present = {"motion clip": has_trailer, "gain map": has_trailer and _find_mpf_index(segments)}
        _, declared_names = xmp.remove_embedded_items(self._metadata.xmp)
        self._is_copyable = not is_cmyk and all(is_present.get(name, True) for name in declared_names)

    def decode(self) -> DecodedImage:
        for load in self._list_loaders():
            try:
                pixels, self._metadata.icc_profile = vips.decode_pixels(JPEG, load)
                break
            except CorruptImageError as error:
                if not any(warning in str(error) for warning in _HARMLESS_WARNINGS):
                    raise
        return DecodedImage(pixels, JPEG, self._metadata, lossless=False, is_copyable=self._is_copyable)

    def _list_loaders(self) -> Iterator[Callable[[], pyvips.Image]]:
        """libjpeg reports corrupt data as a warning, and only a file's first warning."""
        yield partial(vips.open_image, self._path, "jpeg", fail_on="warning")
        data = self._path.read_bytes()
        if (normalized := normalize_header(data)) != data:
            yield partial(pyvips.Image.jpegload_buffer, normalized, access="sequential", fail_on="warning")
        yield partial(vips.open_image, self._path, "jpeg")


def normalize_header(data: bytes) -> bytes:
    """Remove padding, an unknown JFIF version and a sequential scan's invalid parameters from the header."""
    parts, is_sequential = [data[:2]], False
    for marker, payload, position in _walk_segments(data):
        is_sequential |= marker in _SEQUENTIAL_FRAMES
        end = position + len(payload)
        if marker == _APP0 and payload.startswith(_JFIF):
            payload = payload[:5] + b"\1" + payload[6:]
        if marker == _SOS and is_sequential:
            payload = payload[:-3] + b"\0\x3f\0"
        parts.append(_pack_segment(marker, payload))
        if marker == _SOS:
            return b"".join([*parts, memoryview(data)[end:]])
    return data


def write_jpeg(image: DecodedImage, file: IO[bytes]) -> None:
    """Encode at quality 95, without chroma subsampling."""
    encoded = vips.wrap_pixels(image.pixels).jpegsave_buffer(Q=95, subsample_mode="off", keep="none")
    file.write(encoded[:2])
    file.writelines(_pack_segment(marker, payload) for marker, payload in _build_segments(image.metadata))
    file.write(memoryview(encoded)[2:])


def _walk_segments(data: FileData, start: int = 0) -> Iterator[_Segment]:
    """Yield the segments of the image at `start`, up to and including EOI."""
    end = start + 2
    while match := _MARKER.search(data, end):
        marker, position = match[0][1], match.end()
        if marker == _EOI:
            yield _Segment(marker, b"", position)
            return
        end = position + max(2, int.from_bytes(data[position : position + 2]))
        yield _Segment(marker, data[position + 2 : end], position + 2)


def _pack_segment(marker: int, payload: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, len(payload) + 2) + payload


def _parse_metadata(segments: list[_Segment]) -> Metadata:
    metadata, other_segments, extension_parts = Metadata(native=[]), [], []
    for marker, payload, _ in segments:
        if marker == _COM:
            metadata.comments.append(payload)
        elif marker == _APP0 and payload.startswith(_JFIF) and len(payload) >= 12:
            metadata.native[:] = [(marker, payload[:12] + b"\0\0")]  # without a thumbnail
            unit, x_density, y_density = struct.unpack_from(">BHH", payload, 7)
            if x_density and y_density and (scale := {1: 1, 2: exif.CENTIMETERS_PER_INCH}.get(unit)):
                metadata.dpi = (x_density * scale, y_density * scale)
        elif marker == _APP1 and payload.startswith(b"Exif\0"):
            if metadata.exif and payload[6:10] in (b"II*\0", b"MM\0*"):
                metadata.dropped_names.append("a second EXIF block")
            else:  # a block past the segment limit continues in the next segment
                metadata.exif += payload[6:]
        elif marker == _APP1 and payload.startswith(_XMP):
            packet = payload.removeprefix(_XMP)
            metadata.xmp = xmp.merge_packets(metadata.xmp, packet) if metadata.xmp else packet
        elif marker == _APP1 and payload.startswith(_EXTENDED_XMP):
            extension_parts.append(payload.removeprefix(_EXTENDED_XMP))
        elif marker == _APP13 and payload.startswith(_PHOTOSHOP):
            metadata.photoshop += payload.removeprefix(_PHOTOSHOP)
        elif _APP0 <= marker <= 0xEF:
            other_segments.append((marker, payload))
    # A part is the GUID, the total size, its offset and its data, so parts sort by offset.
    guid = xmp.get_extension_guid(metadata.xmp)
    metadata.extended_xmp = b"".join(part[40:] for part in sorted(extension_parts) if part[:32] == guid)
    if any(part[:32] != guid for part in extension_parts):
        metadata.dropped_names.append("unreferenced extended XMP")
    _add_native_segments(metadata, other_segments)
    with suppress(ValueError):
        metadata.dpi = exif.get_dpi(exif.parse_exif(metadata.exif)) or metadata.dpi
    return metadata


def _add_native_segments(metadata: Metadata, segments: list[tuple[int, bytes]]) -> None:
    # These describe the source's encoding or its other images, or are carried separately.
    segments = [entry for entry in segments if not entry[1].startswith((_ICC, _MPF, b"JFXX\0"))]
    segments = [entry for entry in segments if (entry[0], entry[1][:5]) != (_APP14, b"Adobe")]
    # A vendor's preview may span several segments with the same marker.
    preview_markers = {marker for marker, payload in segments if b"\xff\xd8\xff" in payload}
    for marker, payload in segments:
        name = f"JPEG segment APP{marker - _APP0}"
        if payload.startswith(_ISO_GAIN_MAP):
            metadata.dropped_names.append("gain map")
        elif marker == _APP11 and payload.startswith(b"JP"):
            metadata.dropped_names.append("JUMBF boxes (such as C2PA content credentials)")
        elif marker in preview_markers:
            metadata.dropped_names.append(f"{name} with a preview")
        else:
            metadata.native.append((marker, payload))
            if payload.strip(b"\0"):
                metadata.native_names.append(name)


def _list_frame_headers(segments: list[_Segment]) -> list[bytes]:
    """Return the precision, height, width and component count of each frame."""
    return [segment.payload[:6] for segment in segments if segment.marker in _FRAMES]


def _find_mpf_index(segments: list[_Segment]) -> _Segment | None:
    return next((entry for entry in segments if entry.marker == _APP2 and entry.payload[:4] == _MPF), None)


def _has_second_view(data: FileData, segments: list[_Segment]) -> bool:
    """Whether the MPF index lists an image like the first that is no preview, gain map or depth map."""
    if not (index := _find_mpf_index(segments)):
        return False
    try:
        ifd = next(IfdReader(index.payload[4:]).read_chain())
        records = list(struct.iter_unpack(ifd.byte_order + "III4x", ifd.entries[_MP_ENTRY_TAG].data))
    except (ValueError, KeyError, struct.error):
        return False
    for attributes, _, offset in records[1:4]:
        start, image_class = index.position + 4 + offset, attributes >> 16 & 0xFF
        if data[start : start + 2] != b"\xff\xd8" or image_class not in _MP_VIEW_CLASSES:
            continue
        other = list(_walk_segments(data, start))
        is_auxiliary = any(_AUXILIARY_IMAGE.search(segment.payload) for segment in other)
        if not is_auxiliary and _list_frame_headers(other) == _list_frame_headers(segments):
            return True
    return False


def _build_segments(metadata: Metadata) -> Iterator[tuple[int, bytes]]:
    native = metadata.native or []
    if metadata.native is None and (metadata.dpi or not metadata.exif):
        density = [min(max(round(value), 1), 65535) for value in metadata.dpi or (1, 1)]
        yield _APP0, _JFIF + struct.pack(">BBBHH2x", 1, 1, bool(metadata.dpi), *density)
    yield from (segment for segment in native if segment[0] == _APP0)
    yield from ((_APP1, exif.PREFIX + part) for _, part in _split(metadata.exif, len(exif.PREFIX)))
    yield from ((_APP1, payload) for payload in _build_xmp_payloads(metadata))
    profile_parts = _split(metadata.icc_profile, len(_ICC) + 2)
    for number, (_, part) in enumerate(profile_parts, 1):
        yield _APP2, _ICC + bytes([number, len(profile_parts)]) + part
    yield from ((_APP13, _PHOTOSHOP + part) for _, part in _split(metadata.photoshop, len(_PHOTOSHOP)))
    yield from (segment for segment in native if segment[0] != _APP0)
    yield from ((_COM, part) for comment in metadata.comments for _, part in _split(comment, 0))


def _build_xmp_payloads(metadata: Metadata) -> Iterator[bytes]:
    packet, extension, max_size = metadata.xmp, metadata.extended_xmp, MAX_SEGMENT_SIZE - len(_XMP)
    if not extension or len(packet) > max_size:
        packet, extension = xmp.split_packet(xmp.merge_extension(packet, extension), max_size)
    guid = hashlib.md5(extension, usedforsecurity=False).hexdigest().upper().encode()
    if packet:
        yield _XMP + packet.replace(xmp.get_extension_guid(packet) or guid, guid)
    for offset, part in _split(extension, len(_EXTENDED_XMP) + 40):
        yield _EXTENDED_XMP + guid + struct.pack(">II", len(extension), offset) + part


def _split(data: bytes, header_size: int) -> list[tuple[int, bytes]]:
    size = MAX_SEGMENT_SIZE - header_size
    return [(offset, data[offset : offset + size]) for offset in range(0, len(data), size)]
