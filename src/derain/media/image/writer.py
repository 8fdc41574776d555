"""Write an image file, with its metadata."""

from pathlib import Path

from derain.errors import DerainError
from derain.imaging.arrays import get_max_value
from derain.media.formats import AVIF, BMP, HEIC, JPEG, PNG, TIFF, WEBP, Format
from derain.media.image import avif, bmp, heic, jpeg, png, tiff, vips, webp
from derain.media.image.conversion import convert_image
from derain.media.image.decoded import DecodedImage

_WRITERS = {
    JPEG: jpeg.write_jpeg,
    PNG: png.write_png,
    WEBP: webp.write_webp,
    TIFF: tiff.write_tiff,
    AVIF: avif.write_avif,
    HEIC: heic.write_heic,
    BMP: bmp.write_bmp,
}


def validate_output_format(image: DecodedImage, target: Format) -> None:
    """Raise DerainError if `target` is unavailable, or would change the appearance of `image`."""
    if target is HEIC:
        heic.import_pillow_heif()
    if target is JPEG and image.has_alpha and image.pixels[..., -1].min() < get_max_value(image.pixels):
        raise DerainError("has transparency, which JPEG cannot hold; name a .png output")
    metadata = image.metadata
    if target is not PNG and (metadata.is_narrow_range or (metadata.needs_cicp and target is not HEIC)):
        raise DerainError(
            f"its HDR, wide-gamut or narrow-range colors have no ICC profile, and would be lost in "
            f"{target.name}; name a .png output"
        )


def write_image(image: DecodedImage, path: Path, target: Format) -> list[str]:
    """Write `image` to `path` in the format `target`.

    Returns:
        Notices that name the metadata and embedded items that were dropped or moved.

    Raises:
        DerainError: If the encoder rejects the image.
        MemoryError: If the encoder runs out of memory.
        OSError: If the file cannot be written, as on a full disk.
    """
    image, notices = convert_image(image, target)

    def write() -> None:
        with path.open("wb") as file:
            _WRITERS[target](image, file)

    vips.run_operation(write, lambda cause: DerainError(f"cannot be saved as {target.name}: {cause}"))
    return notices
