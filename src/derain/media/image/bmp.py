"""BMP. Pillow decodes it, but would write neither alpha nor an ICC profile."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from mmap import mmap
from pathlib import Path
from typing import IO

import numpy as np
from PIL.BmpImagePlugin import BmpImageFile

from derain.imaging.arrays import Array
from derain.media.formats import BMP
from derain.media.image.decoded import CorruptImageError, DecodedImage, Decoder, map_file
from derain.media.image.metadata import Metadata
from derain.media.image.png import METERS_PER_INCH

_FILE_HEADER_SIZE, _INFO_HEADER_SIZE, _V5_HEADER_SIZE = 14, 40, 124
_EMBEDDED_PROFILE, _SRGB = b"DEBM", b"BGRs"
_PLAIN_32_BITS = struct.pack("<HI", 32, 0)  # bits per pixel, and no compression or masks
_BITFIELDS, _BGRA_MASKS = 3, (0xFF0000, 0xFF00, 0xFF, 0xFF000000)


class BmpDecoder(Decoder):
    """Reads the header, pixels and metadata of one BMP file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._open() as image:
            self.size = image.size

    def decode(self) -> DecodedImage:
        with self._open() as image:
            mode = {"1": "L", "P": "RGB"}.get(image.mode)
            pixels = np.atleast_3d(np.array(image.convert(mode) if mode else image))
            dpi, is_palette = image.info.get("dpi", (0, 0)), image.mode == "P"
        metadata = Metadata(dpi=dpi if min(dpi) > 0 else None)
        with map_file(self._path) as data:
            header = data[_FILE_HEADER_SIZE : _FILE_HEADER_SIZE + _V5_HEADER_SIZE]
            if header[0] == len(header) == _V5_HEADER_SIZE and header[56:60] == _EMBEDDED_PROFILE:
                offset, size = struct.unpack_from("<II", header, 112)
                metadata.icc_profile = data[_FILE_HEADER_SIZE + offset : _FILE_HEADER_SIZE + offset + size]
            if header[0] >= _INFO_HEADER_SIZE and header[14:20] == _PLAIN_32_BITS:
                pixels = _add_undeclared_alpha(pixels, data)
        return DecodedImage(pixels, BMP, metadata, is_copyable=not is_palette)

    @contextmanager
    def _open(self) -> Iterator[BmpImageFile]:
        with self._path.open("rb") as file:
            try:
                yield BmpImageFile(file)  # unlike Image.open, this has no pixel limit of its own
            except (OSError, SyntaxError, ValueError) as error:
                raise CorruptImageError(BMP, error) from None


def _add_undeclared_alpha(pixels: Array, data: mmap) -> Array:
    """Pillow skips the fourth byte. FFmpeg and browsers use it as alpha, unless it is 0 everywhere."""
    offset, width, height = struct.unpack_from("<I4xii", data, 10)
    alpha = np.frombuffer(data[offset + 3 : offset + 4 * width * abs(height) : 4], np.uint8)
    alpha = alpha.reshape(-1, width)[:: -1 if height > 0 else 1]
    return np.dstack([pixels, alpha]) if alpha.any() and alpha.min() < 255 else pixels


def write_bmp(image: DecodedImage, file: IO[bytes]) -> None:
    """Write uncompressed 8-bit gray, BGR or BGRA."""
    height, width, channel_count = image.pixels.shape
    channel_order = {1: [0], 2: [0, 0, 0, 1], 3: [2, 1, 0], 4: [2, 1, 0, 3]}[channel_count]
    palette = bytes(value for gray in range(256) for value in (gray, gray, gray, 0)) * (channel_count == 1)
    profile, row_size = image.metadata.icc_profile, -(-width * len(channel_order) // 4) * 4
    header_size = _V5_HEADER_SIZE if profile or image.has_alpha else _INFO_HEADER_SIZE
    pixel_offset, pixel_size = _FILE_HEADER_SIZE + header_size + len(palette), row_size * height
    density = [min(round(value / METERS_PER_INCH), 2**31 - 1) for value in image.metadata.dpi or (0, 0)]
    header = struct.pack("<IiiHH", header_size, width, height, 1, 8 * len(channel_order))
    header += struct.pack("<IIiiI4x", _BITFIELDS * image.has_alpha, pixel_size, *density, len(palette) // 4)
    header += struct.pack("<4I4s48x", *_BGRA_MASKS, _EMBEDDED_PROFILE if profile else _SRGB)
    profile_offset = pixel_offset + pixel_size - _FILE_HEADER_SIZE if profile else 0
    header += struct.pack("<III4x", 4, profile_offset, len(profile))  # 4 is the perceptual intent
    file.write(struct.pack("<2sI4xI", b"BM", pixel_offset + pixel_size + len(profile), pixel_offset))
    file.write(header[:header_size] + palette)
    file.writelines(row[:, channel_order].tobytes().ljust(row_size, b"\0") for row in image.pixels[::-1])
    file.write(profile)
