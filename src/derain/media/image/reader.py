"""Open an image file from its header, then decode it."""

from dataclasses import replace
from pathlib import Path

from derain.errors import DerainError
from derain.media.formats import AVIF, BMP, HEIC, JPEG, PNG, TIFF, WEBP, Format
from derain.media.image import avif, bmp, exif, heic, jpeg, png, tiff, webp
from derain.media.image.decoded import MAX_MEGAPIXELS, DecodedImage, Decoder, check_size

_DECODERS: dict[Format, type[Decoder]] = {
    JPEG: jpeg.JpegDecoder,
    PNG: png.PngDecoder,
    WEBP: webp.WebpDecoder,
    TIFF: tiff.TiffDecoder,
    AVIF: avif.AvifDecoder,
    HEIC: heic.HeicDecoder,
    BMP: bmp.BmpDecoder,
}


class ImageReader:
    """An image file whose header has been read and validated.

    Args:
        path: The file.
        file_format: Its format, from `detect_format`.
        megapixels: The size limit.

    Raises:
        DerainError: If the file is corrupt, too large, camera raw, or has several frames.
    """

    def __init__(self, path: Path, file_format: Format, megapixels: float = MAX_MEGAPIXELS) -> None:
        self._decoder = _DECODERS[file_format](path)
        width, height = self._decoder.size
        check_size(width, height, megapixels)
        if self._decoder.is_multiframe:
            raise DerainError("has several frames or pages, and only still images are supported")
        self.pixel_count = width * height

    def read(self) -> DecodedImage:
        """Decode the main image. Call this once."""
        image = self._decoder.decode()
        del self._decoder  # HEIC's holds a copy of the pixels
        metadata = image.metadata
        metadata.remove_previews()
        tags = exif.parse_exif(metadata.exif)
        metadata.dpi = metadata.dpi or exif.get_dpi(tags)
        if image.format in (AVIF, HEIC):  # libheif has applied the container's rotation, which overrides EXIF
            return replace(image, metadata=metadata.with_upright_geometry(*image.pixels.shape[1::-1]))
        return replace(image, orientation=exif.get_orientation(tags))
