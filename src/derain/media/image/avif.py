"""AVIF, through libvips's libheif."""

import io
from functools import partial
from pathlib import Path
from typing import IO

import pyvips
from PIL import Image

from derain.media.formats import AVIF
from derain.media.image import exif, vips
from derain.media.image.decoded import DecodedImage, Decoder
from derain.media.image.heif import HeifStructure, replace_exif
from derain.media.image.metadata import Metadata

_HIGH_BIT_DEPTH, _TWELVE_BITS, _MONOCHROME = 0x40, 0x20, 0x10  # flags in the third byte of av1C
_HDR_PROPERTIES = {b"clli": "content light level", b"mdcv": "mastering display color volume"}
# Both encoders rewrite EXIF, which moves maker notes, so they get a block with one Software tag.
_PLACEHOLDER_EXIF = exif.PREFIX + b"II*\0\x08\0\0\0\1\0\x31\1\2\0\1\0\0\0" + bytes(8)


class AvifDecoder(Decoder):
    """Reads the header, pixels and metadata of one AVIF file."""

    def __init__(self, path: Path) -> None:
        self._path, self._load = path, partial(vips.open_image, path, "heif")
        self.size = vips.read_size(AVIF, self._load)
        self._structure = HeifStructure(path, AVIF)
        self.is_multiframe = self._structure.is_multiframe

    def decode(self) -> DecodedImage:
        structure = self._structure
        flags = int.from_bytes(structure.get_property(b"av1C")[2:3])
        bit_depth = 12 if flags & _TWELVE_BITS else 10 if flags & _HIGH_BIT_DEPTH else 8
        is_gray = bool(flags & _MONOCHROME)
        primaries, transfer, matrix, is_full_range = structure.get_nclx() or self._read_bitstream_nclx()
        metadata = Metadata(cicp=(primaries, transfer), dropped_names=structure.list_dropped_items())
        metadata.dropped_names += [
            name for box, name in _HDR_PROPERTIES.items() if structure.get_property(box)
        ]

        def load() -> pyvips.Image:
            image = self._load()
            metadata.exif, metadata.xmp = vips.get_blob(image, "exif-data"), vips.get_blob(image, "xmp-data")
            return image[2:] if is_gray else image  # libvips makes three equal channels of gray

        pixels, metadata.icc_profile = vips.decode_pixels(AVIF, load)
        structure.normalize_pixels(pixels, bit_depth, expand_range=is_gray and not is_full_range)
        return DecodedImage(pixels, AVIF, metadata, lossless=is_gray or matrix == 0, bit_depth=bit_depth)

    def _read_bitstream_nclx(self) -> tuple[int, int, int, bool]:
        import av

        try:
            with self._path.open("rb") as file, av.open(file, "r") as container:
                codec = container.streams.video[0].codec_context
                is_full_range = codec.color_range != av.video.reformatter.ColorRange.MPEG
                return codec.color_primaries, codec.color_trc, codec.colorspace, is_full_range
        except (av.FFmpegError, IndexError):
            return 2, 2, 0, True  # matrix 0 selects lossless output, the safe choice


def write_avif(image: DecodedImage, file: IO[bytes]) -> None:
    """Encode losslessly if `image.lossless`, and otherwise at quality 90, without chroma subsampling."""
    metadata, bit_depth = image.metadata, image.bit_depth or min(8 * image.pixels.itemsize, 12)
    placeholder = _PLACEHOLDER_EXIF if metadata.exif else b""
    if image.pixels.shape[2] == 1 and bit_depth == 8:  # libvips would store three equal channels
        buffer, quality = io.BytesIO(), 100 if image.lossless else 90
        blobs = {"exif": placeholder, "xmp": metadata.xmp, "icc_profile": metadata.icc_profile}
        Image.fromarray(image.pixels[..., 0]).save(buffer, "AVIF", quality=quality, **blobs)
        encoded = buffer.getvalue()
    else:
        source = vips.wrap_pixels(image.pixels)
        blobs = {"exif-data": placeholder, "xmp-data": metadata.xmp, "icc-profile-data": metadata.icc_profile}
        for name in filter(blobs.get, blobs):
            source.set_type(pyvips.GValue.blob_type, name, blobs[name])
        options = {"bitdepth": bit_depth, "lossless": image.lossless, "subsample_mode": "off"}
        keep = "exif,xmp,icc" if placeholder else "xmp,icc"
        encoded = source.heifsave_buffer(compression="av1", Q=90, effort=2, keep=keep, **options)
    file.write(replace_exif(encoded, metadata.exif) if placeholder else encoded)
