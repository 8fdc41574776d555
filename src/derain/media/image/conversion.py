"""Adapt a decoded image's pixels and metadata to an output format."""

from dataclasses import replace

import numpy as np
from PIL.ExifTags import Base as Tag

from derain.media.formats import AVIF, BMP, HEIC, JPEG, PNG, TIFF, WEBP, Format
from derain.media.image import exif, photoshop, xmp
from derain.media.image.decoded import DecodedImage
from derain.media.image.ifd import ASCII, Entry, IfdReader
from derain.media.image.jpeg import MAX_SEGMENT_SIZE
from derain.media.image.metadata import Metadata

_TEXT_TAGS = {
    "Title": Tag.DocumentName,
    "Description": Tag.ImageDescription,
    "Author": Tag.Artist,
    "Copyright": Tag.Copyright,
    "Software": Tag.Software,
}
_MAX_TEXT_TAG_SIZE = 4096


def convert_image(image: DecodedImage, target: Format) -> tuple[DecodedImage, list[str]]:
    """Return `image` in a form that the writer of `target` accepts, and notices of what was lost or moved."""
    notices, lost_names = [], []
    if dropped_names := image.metadata.dropped_names:
        notices.append(f"dropped: {_join_names(dropped_names)}")
    if target is not image.format:
        image = image.with_upright_pixels(image.upright)  # some viewers ignore the orientation tag
        metadata = replace(image.metadata, native=None)
        lost_names += metadata.native_names + ["extra channels"] * (image.extra_channels is not None)
        lost_names += _move_text_to_exif(metadata, target, notices) + _convert_blocks(metadata, target)
        image = replace(image, metadata=metadata, extra_channels=None)
    image = _convert_pixels(image, target)
    profile_space = image.metadata.icc_profile[16:20]
    may_change_channels = target is AVIF or target is not image.format
    if may_change_channels and profile_space not in (b"", _get_color_space(image, target)):
        image = replace(image, metadata=replace(image.metadata, icc_profile=b""))
        lost_names.append("ICC profile of another color space")
    if lost_names:
        notices.append(f"dropped, because the {target.name} output cannot hold it: {_join_names(lost_names)}")
    return image, notices


def _join_names(names: list[str]) -> str:
    return ", ".join(dict.fromkeys(names))


def _get_color_space(image: DecodedImage, target: Format) -> bytes:
    """Return the ICC signature of the channels that `target` stores."""
    is_plain_gray = image.pixels.shape[2] == 1 and image.pixels.itemsize == 1
    expands_gray = target is WEBP or (target in (AVIF, BMP) and not is_plain_gray)
    return b"RGB " if expands_gray or image.pixels.shape[2] > 2 else b"GRAY"


def _convert_pixels(image: DecodedImage, target: Format) -> DecodedImage:
    pixels = image.pixels
    if target is JPEG and image.has_alpha:
        pixels = pixels[..., :-1]
    if pixels.dtype.kind == "f" and target is not TIFF:
        pixels = np.rint(pixels.clip(0, 1) * 65535).astype(np.uint16)
    if pixels.dtype == np.uint16 and target in (JPEG, WEBP, BMP):
        pixels = ((pixels.astype(np.uint32) + 128) // 257).astype(np.uint8)
    # Lossy coding would change alpha.
    return replace(image, pixels=np.ascontiguousarray(pixels), lossless=image.lossless or image.has_alpha)


def _move_text_to_exif(metadata: Metadata, target: Format, notices: list[str]) -> list[str]:
    """Store PNG text and comments in unused EXIF tags. Returns the names of those that have none."""
    items = [(f"PNG text {key!r}", _TEXT_TAGS.get(key), text.encode()) for key, text in metadata.text.items()]
    if metadata.comments and target not in (JPEG, PNG):
        items.append(("comment", Tag.ImageDescription, b"\n".join(metadata.comments).replace(b"\0", b"")))
    tags, moves, lost_names = exif.parse_exif(metadata.exif), [], []
    for name, tag, text in items:
        if tag is None or tag in tags.entries or target is BMP or len(text) > _MAX_TEXT_TAG_SIZE:
            lost_names.append(name)
        else:
            tags.entries[tag] = Entry(ASCII, text + b"\0")
            moves.append(f"{name} to {tag.name}")
    if moves:
        notices.append(f"moved to EXIF: {_join_names(moves)}")
    # These formats have no resolution field but EXIF's.
    if metadata.dpi and target in (WEBP, AVIF, HEIC) and metadata.dpi != exif.get_dpi(tags):
        exif.set_dpi(tags, metadata.dpi)
    metadata.exif = exif.update_exif(metadata.exif, tags)
    return lost_names


def _convert_blocks(metadata: Metadata, target: Format) -> list[str]:
    """Remove the blocks that `target` cannot hold, and return their names."""
    lost_names = []
    metadata.xmp, metadata.extended_xmp = xmp.merge_extension(metadata.xmp, metadata.extended_xmp), b""
    if metadata.photoshop and target not in (JPEG, PNG, TIFF):
        lost_names.append("IPTC" if photoshop.get_iptc(metadata.photoshop) else "Photoshop resources")
    if metadata.xmp and target is BMP:
        lost_names.append("XMP")
    if metadata.exif and target is TIFF:  # which is written tag by tag
        reader = IfdReader(metadata.exif)
        next(reader.read_chain())
        lost_names += [f"corrupt EXIF tag {tag}" for tag in reader.skipped_tags]
    is_too_large = target is JPEG and len(exif.PREFIX + metadata.exif) > MAX_SEGMENT_SIZE
    if metadata.exif and (target is BMP or is_too_large):
        lost_names.append("EXIF over 64 KB" if is_too_large else "EXIF")
        metadata.exif = b""
    return lost_names
