"""PNG: libvips codes the pixels, and the ancillary chunks are copied as bytes."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pyvips
from PIL.PngImagePlugin import putchunk

from derain.media.formats import PNG
from derain.media.image import exif, icc, photoshop, vips
from derain.media.image.decoded import DecodedImage, Decoder, map_file
from derain.media.image.ifd import FileData
from derain.media.image.metadata import Metadata

METERS_PER_INCH = 0.0254

_HEADER_SIZE = 33  # the signature and IHDR
_PALETTE = 3  # a color type
_MAX_TEXT_SIZE = 64 * 2**20  # of all text chunks together, after decompression
_TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
_ENCODING_CHUNKS = (b"tRNS", b"hIST", b"iDOT", b"acTL", b"fcTL", b"fdAT")
_PIXEL_FORMAT_CHUNKS = (b"bKGD", b"sBIT")  # their layout depends on the color type and bit depth
_PORTABLE_CHUNKS = (b"iCCP", b"sRGB", b"gAMA", b"cHRM", b"cICP", b"pHYs", b"eXIf")
# Registered chunks that stay valid, though their names mark them unsafe to copy after an edit.
_DESCRIPTIVE_CHUNKS = (b"mDCV", b"cLLI", b"tIME", b"sPLT", b"sCAL", b"pCAL", b"sTER", *_PIXEL_FORMAT_CHUNKS)
_DROPPED_CHUNKS = {b"caBX": "C2PA content credentials", b"gmAP": "gain map", b"gdAT": "gain map"}
_XMP_KEYWORD, _RAW_PROFILE = "XML:com.adobe.xmp", "Raw profile type "
_RAW_PROFILE_FIELDS = {"exif": "exif", "app1": "exif", "xmp": "xmp", "iptc": "photoshop", "8bim": "photoshop"}


class _Chunk(NamedTuple):
    type: bytes
    data: bytes
    field: str = ""  # the attribute of Metadata that the chunk holds, if any
    value: bytes = b""  # that attribute's value in the source


class _NativeChunks(NamedTuple):
    pixel_format: bytes  # the bit depth and color type
    chunks: list[_Chunk]


class PngDecoder(Decoder):
    """Reads the header, pixels and metadata of one PNG file."""

    def __init__(self, path: Path) -> None:
        self._load = partial(vips.open_image, path, "png")
        self.size = vips.read_size(PNG, self._load)
        with map_file(path) as data:
            self._metadata = Metadata(native=_NativeChunks(data[24:26], []))
            self._chunks = list(_walk_ancillary_chunks(data, self._metadata.dropped_names))
        self.is_multiframe = any(chunk.type == b"fdAT" for chunk in self._chunks)

    def decode(self) -> DecodedImage:
        metadata = self._metadata
        pixels, metadata.icc_profile = vips.decode_pixels(PNG, self._load)
        _parse_chunks(self._chunks, metadata)
        _parse_color(dict(chunk[:2] for chunk in self._chunks), metadata, is_gray=pixels.shape[2] < 3)
        return DecodedImage(pixels, PNG, metadata, is_copyable=metadata.native.pixel_format[1] != _PALETTE)


def write_png(image: DecodedImage, file: IO[bytes]) -> None:
    """Encode losslessly, streaming to `file`."""
    header, errors = bytearray(), []

    def write(data: bytes) -> int:
        try:
            if b"IDAT" in header:
                return file.write(data)
            header.extend(data)
            if (start := header.find(b"IDAT")) >= 0:  # replace libvips's ancillary chunks
                file.write(header[:_HEADER_SIZE])
                for chunk_type, payload in _build_chunks(image.metadata, bytes(header[24:26])):
                    putchunk(file, chunk_type, payload)
                file.write(header[start - 4 :])
                header[:] = b"IDAT"
            return len(data)
        except Exception as error:  # it cannot propagate through libvips
            errors.append(error)
            return -1

    target = pyvips.TargetCustom()
    target.on_write(write)
    try:
        vips.wrap_pixels(image.pixels).pngsave_target(target, compression=4, filter="paeth", keep="none")
    finally:
        if errors:
            raise errors[0]


def _walk_ancillary_chunks(data: FileData, dropped_names: list[str]) -> Iterator[_Chunk]:
    end = 8
    while end + 12 <= len(data):
        size, chunk_type = struct.unpack_from(">I4s", data, end)
        start, end = end + 8, end + size + 12
        if chunk_type == b"IEND" or not chunk_type.isalpha():
            if len(data) > end:
                dropped_names.append(f"{len(data) - end} bytes of data after the main image")
            return
        if chunk_type == b"fdAT":
            yield _Chunk(chunk_type, b"")
        elif chunk_type[:1].islower():
            payload = data[start : end - 4]
            if zlib.crc32(chunk_type + payload).to_bytes(4) == data[end - 4 : end]:
                yield _Chunk(chunk_type, payload)
            else:
                dropped_names.append(f"corrupt PNG chunk {chunk_type.decode()}")


def _parse_chunks(chunks: list[_Chunk], metadata: Metadata) -> None:
    text_budget = _MAX_TEXT_SIZE
    for chunk in chunks:
        name = f"PNG chunk {chunk.type.decode()}"
        is_safe_to_copy = chunk.type[3:].islower() or chunk.type in _DESCRIPTIVE_CHUNKS + _PORTABLE_CHUNKS
        if chunk.type in _ENCODING_CHUNKS:
            continue
        if chunk.type in _DROPPED_CHUNKS or not is_safe_to_copy:
            metadata.dropped_names.append(_DROPPED_CHUNKS.get(chunk.type, name))
            continue
        if chunk.type in _TEXT_CHUNKS:
            keyword = chunk.data.partition(b"\0")[0].decode("latin-1")
            try:
                text = _decode_text(chunk, text_budget)
                text_budget -= len(text)
                chunk = _parse_text(chunk, keyword, text, metadata)
            except (ValueError, zlib.error):
                metadata.native_names.append(f"PNG text {keyword!r}")
        elif chunk.type == b"eXIf":
            chunk = chunk._replace(field="exif", value=chunk.data.removeprefix(exif.PREFIX))
        elif chunk.type == b"pHYs" and len(chunk.data) == 9:
            x_density, y_density, unit = struct.unpack(">IIB", chunk.data)
            if unit == 1 and x_density and y_density:
                metadata.dpi = (x_density * METERS_PER_INCH, y_density * METERS_PER_INCH)
        elif chunk.type not in _PORTABLE_CHUNKS + _PIXEL_FORMAT_CHUNKS:
            metadata.native_names.append(name)
        metadata.native.chunks.append(chunk)
        # ImageMagick writes IPTC twice; the longer copy also has the other Photoshop resources.
        if chunk.field and (chunk.type == b"eXIf" or len(chunk.value) > len(getattr(metadata, chunk.field))):
            setattr(metadata, chunk.field, chunk.value)


def _decode_text(chunk: _Chunk, max_size: int) -> bytes:
    """Return a text chunk's text as UTF-8."""
    text, is_compressed = chunk.data.partition(b"\0")[2], chunk.type == b"zTXt"
    if chunk.type == b"iTXt":
        is_compressed = text[:1] == b"\1"
        _language, _translated_keyword, text = text[2:].split(b"\0", 2)
    elif is_compressed:
        text = text[1:]
    if is_compressed:
        decompressor = zlib.decompressobj()
        text = decompressor.decompress(text, max(1, max_size))
        if not decompressor.eof:
            raise ValueError("the text is truncated or too large")
    return text if chunk.type == b"iTXt" else text.decode("latin-1").encode()


def _parse_text(chunk: _Chunk, keyword: str, text: bytes, metadata: Metadata) -> _Chunk:
    if keyword == _XMP_KEYWORD:
        # XMP is UTF-8 even where a writer has put it in a Latin-1 chunk.
        packet = text if chunk.type == b"iTXt" else text.decode().encode("latin-1")
        return chunk._replace(field="xmp", value=packet)
    if keyword.startswith(_RAW_PROFILE) and (field := _RAW_PROFILE_FIELDS.get(keyword[17:].lower())):
        _name, _size, digits = text.decode().lstrip("\n").split("\n", 2)
        value = bytes.fromhex("".join(digits.split())).removeprefix(exif.PREFIX)
        if value.startswith(b"http://ns.adobe.com/xap/"):
            field, value = "xmp", value.partition(b"\0")[2]
        elif field == "photoshop" and value.startswith(b"\x1c"):
            value = photoshop.add_iptc(b"", value)
        return chunk._replace(field=field, value=value)
    if keyword.lower() == "comment":
        metadata.comments.append(text)
    elif keyword in metadata.text:
        metadata.native_names.append(f"PNG text {keyword!r}")
    else:
        metadata.text[keyword] = text.decode()
    return chunk


def _parse_color(chunks: dict[bytes, bytes], metadata: Metadata, *, is_gray: bool) -> None:
    """In order of precedence, the color space is given by cICP, iCCP, sRGB, and gAMA with cHRM."""
    if len(cicp := chunks.get(b"cICP", b"")) == 4:
        metadata.cicp, metadata.is_narrow_range = (cicp[0], cicp[1]), not cicp[3]
        if metadata.icc_profile:
            metadata.native_names.append("PNG chunk cICP")
    elif not metadata.icc_profile and b"sRGB" not in chunks:
        gamma = int.from_bytes(chunks.get(b"gAMA", b"")[:4]) / 1e5 or icc.SRGB_GAMMA
        chromaticities = icc.SRGB_CHROMATICITIES
        if len(chunks.get(b"cHRM", b"")) == 32:
            chromaticities = tuple(np.frombuffer(chunks[b"cHRM"], ">u4") / 1e5)
        if not np.allclose([gamma, *chromaticities], [icc.SRGB_GAMMA, *icc.SRGB_CHROMATICITIES], atol=0.005):
            metadata.native_names.append("PNG chunks gAMA and cHRM")
            with suppress(ValueError):
                metadata.icc_profile = icc.build_profile(gamma, chromaticities, is_gray=is_gray)
                metadata.native_names.pop()


def _build_chunks(metadata: Metadata, pixel_format: bytes) -> Iterator[tuple[bytes, bytes]]:
    pending = {field: getattr(metadata, field) for field in ("exif", "xmp", "photoshop")}
    if metadata.native is None:
        yield from _build_converted_chunks(metadata)
    else:
        for chunk in metadata.native.chunks:
            is_stale = chunk.field and chunk.value != getattr(metadata, chunk.field)
            is_invalid = chunk.type in _PIXEL_FORMAT_CHUNKS and pixel_format != metadata.native.pixel_format
            if not is_stale and not is_invalid:
                pending.pop(chunk.field, None)
                yield chunk.type, chunk.data
    if block := pending.get("exif"):
        yield b"eXIf", block
    if packet := pending.get("xmp"):
        yield b"iTXt", _XMP_KEYWORD.encode() + b"\0\0\0\0\0" + packet
    if resources := pending.get("photoshop"):  # the convention of ImageMagick, ExifTool and Exiv2
        digits = resources.hex("\n", -36)
        profile = f"\nIPTC profile\n{len(resources):8}\n{digits}\n"
        yield b"zTXt", f"{_RAW_PROFILE}iptc\0\0".encode() + zlib.compress(profile.encode())


def _build_converted_chunks(metadata: Metadata) -> Iterator[tuple[bytes, bytes]]:
    if metadata.cicp and metadata.needs_cicp:
        yield b"cICP", bytes([*metadata.cicp, 0, 1])
    if metadata.icc_profile:
        yield b"iCCP", b"ICC profile\0\0" + zlib.compress(metadata.icc_profile)
    if metadata.dpi:
        density = [min(round(value / METERS_PER_INCH), 2**31 - 1) for value in metadata.dpi]
        yield b"pHYs", struct.pack(">IIB", *density, 1)
    for comment in (comment.replace(b"\0", b"") for comment in metadata.comments):
        # JPEG does not specify an encoding. tEXt, which is Latin-1, takes any bytes.
        is_utf8 = not comment.isascii() and comment.decode(errors="ignore").encode() == comment
        yield (b"iTXt", b"Comment\0\0\0\0\0" + comment) if is_utf8 else (b"tEXt", b"Comment\0" + comment)
