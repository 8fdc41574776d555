"""HEIC, through the extra `heic`: libvips's wheel has no HEVC codec."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from derain.errors import DerainError
from derain.media.formats import HEIC
from derain.media.image import exif, vips, xmp
from derain.media.image.decoded import CorruptImageError, DecodedImage, Decoder
from derain.media.image.heif import HeifStructure
from derain.media.image.metadata import Metadata

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_NATIVE_KEYS = (
    "content_light_level",
    "mastering_display_colour_volume",
    "ambient_viewing_environment",
    "nominal_diffuse_white_luminance",
    "pixel_aspect_ratio",
)


class HeicDecoder(Decoder):
    """Reads the header, pixels and metadata of one HEIC file."""

    def __init__(self, path: Path) -> None:
        with _translate_errors(partial(CorruptImageError, HEIC)):
            self._file = import_pillow_heif().open_heif(path, convert_hdr_to_8bit=False)
        self.size = self._file.size
        self._structure = HeifStructure(path, HEIC)
        self.is_multiframe = self._structure.is_multiframe

    def decode(self) -> DecodedImage:
        with _translate_errors(partial(CorruptImageError, HEIC)):
            pixels = np.atleast_3d(np.array(self._file))
        info = self._file.info
        primaries, transfer, matrix, is_full_range = self._structure.get_nclx() or (1, 13, 6, True)
        expand_range = pixels.shape[2] < 3 and not is_full_range
        self._structure.normalize_pixels(pixels, info["bit_depth"], expand_range=expand_range)
        native = {key: info[key] for key in _NATIVE_KEYS if key in info}
        metadata = Metadata(
            exif=info.get("exif") or b"",
            xmp=info.get("xmp") or b"",
            icc_profile=info.get("icc_profile") or b"",
            cicp=(primaries, transfer),
            native=native,
            native_names=[key.replace("_", " ") for key in native],
            dropped_names=self._structure.list_dropped_items(),
        )
        return DecodedImage(pixels, HEIC, metadata, lossless=matrix == 0, bit_depth=info["bit_depth"])


def import_pillow_heif() -> Any:
    """Return the module `pillow_heif`. Raises DerainError, with the install command, if it is missing."""
    try:
        import pillow_heif
    except ModuleNotFoundError:
        advice = "in derain's directory, run: pip install '.[heic]'"
        raise DerainError(f"HEIC needs derain[heic]; {advice}") from None
    return pillow_heif


def write_heic(image: DecodedImage, file: IO[bytes]) -> None:
    """Encode losslessly if `image.lossless`, and otherwise at quality 90."""
    pillow_heif, metadata = import_pillow_heif(), image.metadata
    height, width, channel_count = image.pixels.shape
    mode = _MODES[channel_count]
    if image.pixels.dtype == np.uint16:
        mode = "I;16" if channel_count == 1 else f"{mode};16"
    heif_file = pillow_heif.from_bytes(mode, (width, height), image.pixels.tobytes())
    blobs = {"exif": metadata.exif and exif.PREFIX + metadata.exif, "icc_profile": metadata.icc_profile}
    blobs["xmp"] = xmp.reset_orientation(metadata.xmp)  # pillow_heif would turn it into a rotation
    heif_file.info.update({key: blob for key, blob in blobs.items() if blob} | (metadata.native or {}))
    options: dict[str, Any] = {"quality": -1, "chroma": 444} if image.lossless else {"quality": 90}
    # Coded in tiles, as phones do, a large image takes a quarter of the memory.
    options["tile_size"] = 1024
    # At equal PSNR, this takes a quarter of the time of the preset veryfast, and a fifth more bytes.
    options["enc_params"] = {"preset": "ultrafast", "tu-intra-depth": "1"}
    if metadata.cicp:
        options["color_primaries"], options["transfer_characteristics"] = metadata.cicp
    if image.lossless and channel_count >= 3:
        options["matrix_coefficients"] = 0
    pillow_heif.options.SAVE_HDR_TO_12_BIT = (image.bit_depth or 16) > 10
    with _translate_errors(lambda cause: DerainError(f"cannot be saved as HEIC: {cause}")):
        heif_file.save(file, **options)


@contextmanager
def _translate_errors(make_error: Callable[[str], Exception]) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, RuntimeError, SyntaxError) as error:
        vips.raise_if_out_of_memory(str(error))
        raise make_error(str(error).strip()) from None
