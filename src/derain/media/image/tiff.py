"""TIFF: libvips codes the pixels, and every tag that does not describe their layout is copied as bytes."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np
import pyvips
from PIL import TiffTags
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag

from derain.errors import DerainError
from derain.imaging.arrays import Array
from derain.media.formats import CAMERA_RAW_REASON, TIFF
from derain.media.image import alpha, exif, ifd, photoshop, vips
from derain.media.image.decoded import CorruptImageError, DecodedImage, Decoder, map_file
from derain.media.image.ifd import LONG, SHORT, Entry, Ifd, IfdReader, IfdWriter
from derain.media.image.metadata import Metadata
from derain.utils.concurrency import map_blocks

_REDUCED_RESOLUTION, _TRANSPARENCY_MASK = 1, 4  # bits of NewSubfileType
_ASSOCIATED_ALPHA, _UNASSOCIATED_ALPHA = 1, 2  # values of ExtraSamples
_PALETTE, _CMYK, _YCBCR, _LAB = 3, 5, 6, 8  # values of PhotometricInterpretation
_UNSUPPORTED_PHOTOMETRICS = {9: "ICCLab", 10: "ITULab"}  # libvips would read them as RGB
_JPEG_COMPRESSIONS = (6, 7)
_RAW_PHOTOMETRICS = (32803, 34892)  # color filter array, linear raw
_RAW_COMPRESSIONS = (262, 32767, 32769, 32770, 32772, 34713, 65000, 65535)  # Kodak, Sony, Samsung, Nikon...
_ROWS_PER_STRIP = 128
_MAX_IFD_COUNT = 256
_MAX_CLASSIC_SIZE = 4 * 10**9  # leaves room under 4 GiB for incompressible strips
_MAX_EXIF_OFFSET = 60_000  # so that the block fits a JPEG segment
_IPTC, _LAYERS = 33723, 37724

_LAYOUT_TAGS = {
    *range(254, 260), *range(262, 267), 273, *range(277, 282), 284, *range(288, 294), 317, 320,
    *range(322, 329), 330, *range(332, 338), *range(339, 343), 346, 347, *range(512, 522), *range(529, 533),
    32995, 32996, 32997, 32998, 50674,
}  # fmt: skip
_COLOR_TAGS = {Tag.TransferFunction, Tag.WhitePoint, Tag.PrimaryChromaticities}
_BLOCK_TAGS = {Tag.XMLPacket, Tag.InterColorProfile, Tag.ImageResources, _IPTC}
# The IFD0 tags that other formats hold in EXIF. 40091 to 40095 are Windows's title, keywords and so on.
_EXIF_TAGS = {
    Tag.ProcessingSoftware, Tag.DocumentName, Tag.ImageDescription, Tag.Make, Tag.Model, Tag.Orientation,
    Tag.XResolution, Tag.YResolution, Tag.ResolutionUnit, Tag.PageName, Tag.Software, Tag.DateTime,
    Tag.Artist, Tag.HostComputer, Tag.Copyright, Tag.Rating, Tag.RatingPercent, Tag.PrintImageMatching,
    IFD.Exif, IFD.GPSInfo, *range(40091, 40096), *_COLOR_TAGS,
}  # fmt: skip
_GEOTIFF_TAGS = {33550, 33922, 34264, 34735, 34736, 34737}
# Maker notes whose offsets count from the note itself, so that it can be moved.
_RELOCATABLE_NOTE = re.compile(rb"Nikon\0\x02|OLYMPUS\0|OM SYSTEM\0|FUJIFILM|Apple iOS\0|PENTAX \0")


class TiffDecoder(Decoder):
    """Reads the header, pixels and metadata of one TIFF file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with map_file(path) as data:
            try:
                reader = IfdReader(data)
                pages = list(islice(reader.read_chain(), _MAX_IFD_COUNT))
            except ValueError as error:
                raise CorruptImageError(TIFF, error) from None
            sub_images = _read_sub_images(reader, pages[0])
        if any(map(_is_camera_raw, pages + sub_images)):
            raise DerainError(CAMERA_RAW_REASON)
        main_indexes = [index for index, page in enumerate(pages) if _is_main_image(page)]
        if not main_indexes and sub_images:
            raise DerainError(
                "its first image is a thumbnail and the main one is in a SubIFD, as in camera raw"
            )
        self._page_index = main_indexes[0] if main_indexes else 0
        self._ifd = pages[self._page_index]
        self._photometric = self._ifd.get_integer(Tag.PhotometricInterpretation)
        if name := _UNSUPPORTED_PHOTOMETRICS.get(self._photometric):
            raise DerainError(f"has the color space {name}, which is not supported")
        self.is_multiframe = len(main_indexes) > 1
        self.size = vips.read_size(TIFF, lambda: vips.open_image(path, "tiff", page=self._page_index))
        # Where the thumbnail comes first, the descriptive tags are usually in its IFD.
        shared = {tag: pages[0].entries[tag] for tag in (_EXIF_TAGS | _BLOCK_TAGS) & pages[0].entries.keys()}
        self._metadata = _parse_metadata(replace(self._ifd, entries=shared | self._ifd.entries))
        self._metadata.dropped_names += [f"corrupt {_get_tag_name(tag)}" for tag in reader.skipped_tags]
        if any(page.get_integer(Tag.NewSubfileType) & _TRANSPARENCY_MASK for page in pages):
            self._metadata.dropped_names.append("TIFF transparency mask")

    def decode(self) -> DecodedImage:
        pixels, self._metadata.icc_profile = vips.decode_pixels(TIFF, self._load)
        sample_types = self._ifd.get_values(Tag.ExtraSamples)
        color_count = 1 if pixels.shape[2] < 3 or self._photometric < 2 else 3
        if len(sample_types) != pixels.shape[2] - color_count:
            # Without the tag, as OpenCV writes it, a second or fourth channel is alpha.
            color_count = 1 if pixels.shape[2] < 3 else 3
            sample_types = (_UNASSOCIATED_ALPHA, *[0] * pixels.shape[2])[: pixels.shape[2] - color_count]
        self._metadata.native.entries[Tag.ExtraSamples] = self._ifd.make_entry(SHORT, *sample_types)
        alpha_index, extra_channels = _find_alpha_index(sample_types), None
        extra_indexes = [color_count + index for index in range(len(sample_types)) if index != alpha_index]
        if extra_indexes:
            pixels, extra_channels = np.delete(pixels, extra_indexes, axis=2), pixels[..., extra_indexes]
        if alpha_index is not None and sample_types[alpha_index] == _ASSOCIATED_ALPHA:
            alpha.unpremultiply(pixels)
        is_copyable = self._photometric not in (_PALETTE, _CMYK, _LAB)
        return DecodedImage(
            pixels, TIFF, self._metadata, extra_channels=extra_channels, is_copyable=is_copyable
        )

    def _load(self) -> pyvips.Image:
        if self._photometric == _YCBCR:
            return _convert_ycbcr(vips.open_image(self._path, "tiff", page=self._page_index), self._ifd)
        if _ASSOCIATED_ALPHA not in (sample_types := self._ifd.get_values(Tag.ExtraSamples)):
            return vips.open_image(self._path, "tiff", page=self._page_index)
        # libvips would unpremultiply with truncation, and scale the other extra channels too.
        data, entry = bytearray(self._path.read_bytes()), self._ifd.entries[Tag.ExtraSamples]
        relabeled = self._ifd.make_entry(entry.type, *[_UNASSOCIATED_ALPHA] * len(sample_types))
        data[entry.position : entry.position + len(entry.data)] = relabeled.data
        options = {"access": "sequential", "fail_on": "error", "page": self._page_index}
        return pyvips.Image.tiffload_buffer(bytes(data), **options)


def write_tiff(image: DecodedImage, file: IO[bytes]) -> None:
    """Encode losslessly with Deflate, in the byte order of the source's tags."""
    tags, pixels = _build_tags(image), image.pixels
    height, width, channel_count = pixels.shape
    color_count = channel_count - image.has_alpha
    sample_types = tags.get_values(Tag.ExtraSamples) or (_UNASSOCIATED_ALPHA,) * image.has_alpha
    sample_count = color_count + len(sample_types)
    # libvips writes little-endian samples, and a predictor would not survive a byte swap.
    swaps_bytes = tags.byte_order == ">" and pixels.itemsize > 1
    predictor = "none" if swaps_bytes else "float" if pixels.dtype.kind == "f" else "horizontal"
    size = height * width * sample_count * pixels.itemsize + tags.pinned[0]
    bigtiff = size > _MAX_CLASSIC_SIZE or any(map(_has_64_bit_type, tags.entries.values()))
    writer, offsets, sizes = IfdWriter(file, tags, bigtiff=bigtiff), [], []

    def encode_rows(top: int) -> bytes:
        samples = _interleave_samples(image, slice(top, top + _ROWS_PER_STRIP), sample_types)
        return _encode_strip(samples.byteswap() if swaps_bytes else samples, predictor)

    for strip in map_blocks(encode_rows, range(0, height, _ROWS_PER_STRIP)):
        offsets.append(writer.append(strip))
        sizes.append(len(strip))
    layout: dict[int, tuple[int, Iterable[int]]] = {
        Tag.ImageWidth: (LONG, [width]),
        Tag.ImageLength: (LONG, [height]),
        Tag.BitsPerSample: (SHORT, [8 * pixels.itemsize] * sample_count),
        Tag.Compression: (SHORT, [8]),
        Tag.PhotometricInterpretation: (SHORT, [1 if color_count == 1 else 2]),
        Tag.StripOffsets: (ifd.LONG8 if bigtiff else LONG, offsets),
        Tag.SamplesPerPixel: (SHORT, [sample_count]),
        Tag.RowsPerStrip: (LONG, [_ROWS_PER_STRIP]),
        Tag.StripByteCounts: (LONG, sizes),
        Tag.PlanarConfiguration: (SHORT, [1]),
        Tag.Predictor: (SHORT, [{"none": 1, "horizontal": 2, "float": 3}[predictor]]),
        Tag.ExtraSamples: (SHORT, sample_types),
        Tag.SampleFormat: (SHORT, [3] * sample_count if pixels.dtype.kind == "f" else []),
    }
    tags.entries.pop(Tag.ExtraSamples, None)
    tags.entries |= {tag: tags.make_entry(kind, *values) for tag, (kind, values) in layout.items() if values}
    writer.finish()


def _convert_ycbcr(image: pyvips.Image, page: Ifd) -> pyvips.Image:
    """libvips converts only JPEG-coded and subsampled YCbCr, and adds an opaque alpha to the latter."""
    if image.format != "uchar" or page.get_integer(Tag.SamplesPerPixel) != 3:
        raise DerainError("has YCbCr with extra channels or over 8 bits, which is not supported")
    if page.get_integer(Tag.Compression) in _JPEG_COMPRESSIONS or image.bands == 4:
        return image[:3]
    red, green, blue = page.get_numbers(Tag.YCbCrCoefficients) or (0.299, 0.587, 0.114)
    ranges = page.get_numbers(Tag.ReferenceBlackWhite) or (0, 255, 128, 255, 128, 255)
    black, white = np.reshape(ranges, (3, 2)).T
    to_ycbcr = np.array([[red, green, blue], [-red, -green, 1 - blue], [1 - red, -green, -blue]])
    to_ycbcr *= ((white - black) / (255, 254 * (1 - blue), 254 * (1 - red)))[:, None]
    return (image - black.tolist()).recomb(np.linalg.inv(to_ycbcr).tolist()).rint().cast("uchar")


def _read_sub_images(reader: IfdReader, page: Ifd) -> list[Ifd]:
    sub_images = []
    for offset in page.get_values(Tag.SubIFDs)[:_MAX_IFD_COUNT]:
        with suppress(ValueError):
            sub_images.append(reader.read_ifd(int(offset)))
    return sub_images


def _is_camera_raw(page: Ifd) -> bool:
    return (
        Tag.DNGVersion in page.entries
        or page.get_integer(Tag.PhotometricInterpretation) in _RAW_PHOTOMETRICS
        or page.get_integer(Tag.Compression) in _RAW_COMPRESSIONS
        or (Tag.CFAPattern in page.entries and page.get_integer(Tag.SamplesPerPixel, 1) == 1)
    )


def _is_main_image(page: Ifd) -> bool:
    flags = page.get_integer(Tag.NewSubfileType) & (_REDUCED_RESOLUTION | _TRANSPARENCY_MASK)
    is_exif_thumbnail = Tag.JpegIFOffset in page.entries and Tag.ImageWidth not in page.entries
    return not flags and page.get_integer(Tag.SubfileType) != 2 and not is_exif_thumbnail


def _find_alpha_index(sample_types: tuple) -> int | None:
    alpha_types = (_ASSOCIATED_ALPHA, _UNASSOCIATED_ALPHA)
    return next((index for index, kind in enumerate(sample_types) if kind in alpha_types), None)


def _has_64_bit_type(entry: Entry) -> bool:
    return entry.children is None and ifd.LONG8 <= entry.type <= ifd.IFD8_POINTER


def _get_tag_name(tag: int) -> str:
    return "GeoTIFF tags" if tag in _GEOTIFF_TAGS else f"TIFF tag {TiffTags.TAGS.get(tag, tag)}"


def _parse_metadata(page: Ifd) -> Metadata:
    blocks = {tag: page.entries[tag].data if tag in page.entries else b"" for tag in _BLOCK_TAGS}
    resources = photoshop.add_iptc(blocks[Tag.ImageResources], blocks[_IPTC])
    metadata = Metadata(xmp=blocks[Tag.XMLPacket].rstrip(b"\0"), photoshop=resources, dpi=exif.get_dpi(page))
    omitted = _LAYOUT_TAGS | _BLOCK_TAGS
    if page.get_integer(Tag.PhotometricInterpretation) in (_CMYK, _LAB):  # these are converted to sRGB
        omitted |= _COLOR_TAGS
    description = page.entries.get(Tag.ImageDescription)
    if page.get_integer(Tag.PlanarConfiguration) == 2 and description and description.data[:8] == b'{"shape"':
        omitted |= {Tag.ImageDescription}  # tifffile would reshape the interleaved output to planes
    entries = {}
    for tag, entry in page.entries.items():
        is_pointer = entry.children is None and entry.type in (ifd.IFD_POINTER, ifd.IFD8_POINTER)
        if tag not in omitted and (tag == _LAYERS or is_pointer):
            metadata.dropped_names.append("Photoshop layers" if tag == _LAYERS else _get_tag_name(tag))
        elif tag not in omitted:
            entries[tag] = entry
    metadata.native = tags = Ifd(page.byte_order, entries)
    if (note := exif.get_maker_note(tags)) and not _RELOCATABLE_NOTE.match(note.data):
        tags.pinned = (note.position, note.data)
    portable = replace(tags, entries={tag: entry for tag, entry in entries.items() if tag in _EXIF_TAGS})
    lost_tags = entries.keys() - _EXIF_TAGS - {Tag.ExtraSamples, Tag.PageNumber}
    metadata.native_names = [_get_tag_name(tag) for tag in sorted(lost_tags)]
    if tags.pinned[0] > _MAX_EXIF_OFFSET:
        metadata.native_names.append("maker note")
        portable.pinned = (0, b"")
        if exif_entry := portable.entries.get(IFD.Exif):
            children = {tag: entry for tag, entry in (exif_entry.children or {}).items() if entry is not note}
            portable.entries[IFD.Exif] = exif_entry._replace(children=children)
        portable.entries.pop(Tag.MakerNote, None)
    metadata.exif = exif.serialize_exif(portable)
    return metadata


def _build_tags(image: DecodedImage) -> Ifd:
    metadata = image.metadata
    source = metadata.native or exif.parse_exif(metadata.exif)
    omitted = _LAYOUT_TAGS if metadata.native else _LAYOUT_TAGS | {Tag.ExtraSamples}
    entries = {
        tag: entry._replace(children=entry.children and dict(entry.children))
        for tag, entry in source.entries.items()
        if tag not in omitted
    }
    tags = replace(source, entries=entries)
    if image.orientation != exif.get_orientation(tags):  # the pixels have been rotated
        exif.set_geometry(tags, *image.pixels.shape[1::-1])
    if metadata.dpi and metadata.dpi != exif.get_dpi(tags):
        exif.set_dpi(tags, metadata.dpi)
    elif Tag.XResolution not in entries:  # baseline TIFF requires the tags; unit 1 means unknown
        exif.set_dpi(tags, (1, 1))
        entries[Tag.ResolutionUnit] = tags.make_entry(SHORT, 1)
    iptc = photoshop.get_iptc(metadata.photoshop)
    resources = photoshop.remove_resources(metadata.photoshop, [photoshop.IPTC_RESOURCE])
    blocks = {
        Tag.XMLPacket: Entry(ifd.BYTE, metadata.xmp),
        Tag.InterColorProfile: Entry(ifd.UNDEFINED, metadata.icc_profile),
        Tag.ImageResources: Entry(ifd.BYTE, resources),
        _IPTC: Entry(LONG, iptc + bytes(-len(iptc) % 4)),
    }
    entries.update({tag: entry for tag, entry in blocks.items() if entry.data})
    return tags


def _interleave_samples(image: DecodedImage, rows: slice, sample_types: tuple) -> Array:
    samples, alpha_index = image.pixels[rows], _find_alpha_index(sample_types)
    if alpha_index is not None and sample_types[alpha_index] == _ASSOCIATED_ALPHA:
        samples = samples.copy()
        alpha.premultiply(samples)
    if image.extra_channels is None:
        return samples
    color_count = samples.shape[2] - image.has_alpha
    extra, split = image.extra_channels[rows], alpha_index or 0
    parts = [samples[..., :color_count], extra[..., :split], samples[..., color_count:], extra[..., split:]]
    return np.dstack(parts)


def _encode_strip(samples: Array, predictor: str) -> bytes:
    strip = pyvips.Image.new_from_array(samples, interpretation="multiband")
    options = {"compression": "deflate", "predictor": predictor, "tile_height": _ROWS_PER_STRIP}
    encoded = strip.tiffsave_buffer(keep="none", **options)
    tags = next(IfdReader(encoded).read_chain())
    (offset,), (size,) = tags.get_values(Tag.StripOffsets), tags.get_values(Tag.StripByteCounts)
    return encoded[offset : offset + size]
