"""WebP: libvips codes the pixels, and the RIFF chunks are copied as bytes."""

import struct
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO

import pyvips

from derain.errors import DerainError
from derain.media.formats import WEBP
from derain.media.image import vips
from derain.media.image.decoded import DecodedImage, Decoder, map_file
from derain.media.image.ifd import FileData
from derain.media.image.metadata import Metadata

_PIXEL_CHUNKS = (b"ALPH", b"VP8 ", b"VP8L")
_KNOWN_CHUNKS = (*_PIXEL_CHUNKS, b"VP8X", b"ANIM", b"ANMF", b"ICCP", b"EXIF", b"XMP ")
_FEATURE_FLAGS = {b"ICCP": 0x20, b"EXIF": 0x08, b"XMP ": 0x04}
_ALPHA_FLAG = 0x10


class WebpDecoder(Decoder):
    """Reads the header, pixels and metadata of one WebP file."""

    def __init__(self, path: Path) -> None:
        self._load = partial(vips.open_image, path, "webp")
        self.size = vips.read_size(WEBP, self._load)
        with map_file(path) as data:
            chunks = list(_walk_chunks(data))
        self.is_multiframe = sum(chunk_type == b"ANMF" for chunk_type, _ in chunks) > 1
        by_type = dict(chunks)
        self._lossless = b"VP8L" in by_type or by_type.get(b"ANMF", b"")[16:20] == b"VP8L"
        native = [chunk for chunk in chunks if chunk[0] not in (*_KNOWN_CHUNKS, b"C2PA")]
        self._metadata = Metadata(
            exif=by_type.get(b"EXIF", b""),
            xmp=by_type.get(b"XMP ", b""),
            native=native,
            native_names=[f"WebP chunk {chunk_type.decode('latin-1')!r}" for chunk_type, _ in native],
            dropped_names=["C2PA content credentials"] if b"C2PA" in by_type else [],
        )

    def decode(self) -> DecodedImage:
        pixels, self._metadata.icc_profile = vips.decode_pixels(WEBP, self._load)
        return DecodedImage(pixels, WEBP, self._metadata, lossless=self._lossless)


def write_webp(image: DecodedImage, file: IO[bytes]) -> None:
    """Encode losslessly if `image.lossless`, and otherwise at quality 95."""
    metadata, lossless = image.metadata, image.lossless
    try:
        encoded = vips.wrap_pixels(image.pixels).webpsave_buffer(
            Q=50 if lossless else 95, lossless=lossless, exact=True, effort=2, keep="none"
        )
    except pyvips.Error as error:
        if "unable to encode" not in str(error):
            raise
        # libvips omits libwebp's error code. Only the lossy coder has a second cause, a partition overflow.
        if lossless:
            raise MemoryError("out of memory") from None
        raise DerainError(
            "cannot be saved as WebP: out of memory, or too much detail for the format"
        ) from None
    chunks = [chunk for chunk in _walk_chunks(encoded) if chunk[0] in _PIXEL_CHUNKS]
    chunks = [(b"ICCP", metadata.icc_profile), *chunks, (b"EXIF", metadata.exif), (b"XMP ", metadata.xmp)]
    chunks = [chunk for chunk in chunks if chunk[1]] + (metadata.native or [])
    if len(chunks) > 1:
        flags = sum(_FEATURE_FLAGS.get(chunk_type, 0) for chunk_type, _ in chunks)
        canvas = b"".join((size - 1).to_bytes(3, "little") for size in image.pixels.shape[1::-1])
        chunks.insert(0, (b"VP8X", struct.pack("<I", flags | _ALPHA_FLAG * image.has_alpha) + canvas))
    parts = [b"WEBP"]
    for chunk_type, payload in chunks:
        parts += [chunk_type, struct.pack("<I", len(payload)), payload, bytes(len(payload) % 2)]
    file.writelines([b"RIFF", struct.pack("<I", sum(map(len, parts))), *parts])


def _walk_chunks(data: FileData) -> Iterator[tuple[bytes, bytes]]:
    position, end = 12, min(len(data), 8 + int.from_bytes(data[4:8], "little"))
    while position + 8 <= end:
        chunk_type, size = struct.unpack_from("<4sI", data, position)
        yield chunk_type, data[position + 8 : position + 8 + size]
        position += 8 + size + size % 2
