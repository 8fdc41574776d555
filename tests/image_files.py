"""Build and inspect image files with particular metadata, independently of derain's parsers."""

import io
import re
import struct
import zlib
from pathlib import Path

import numpy as np
import pillow_heif
import pyvips
from PIL import ExifTags, Image, ImageCms
from samples import make_rainy_image

from derain.media.formats import detect_format, get_format_by_extension
from derain.media.image.reader import ImageReader
from derain.media.image.writer import validate_output_format, write_image

pillow_heif.register_heif_opener()

PILLOW_FORMATS = {"jpg": "JPEG", "png": "PNG", "webp": "WEBP", "tif": "TIFF", "avif": "AVIF", "heic": "HEIF"}
ICC_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
TAG = ExifTags.Base


def read_image(path):
    return ImageReader(Path(path), detect_format(Path(path))).read()


def convert_file(source, output):
    """Decode `source` and write it to `output`. Returns the notices as one string."""
    image, target = read_image(source), get_format_by_extension(Path(output))
    validate_output_format(image, target)
    return "\n".join(write_image(image, Path(output), target))


def make_camera_exif(orientation=1):
    exif = Image.Exif()
    exif.update({TAG.Make: "Acme", TAG.Orientation: orientation})
    exif[ExifTags.IFD.Exif] = {TAG.DateTimeOriginal: "2020:01:02 03:04:05"}
    exif[ExifTags.IFD.GPSInfo] = {1: "N", 2: (52.0, 30.0, 0.0)}
    return exif


def make_xmp(attributes=b"", elements=b""):
    return (
        b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        b'<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/" dc:source="rainy day"%s>%s'
        b"</rdf:Description></rdf:RDF></x:xmpmeta>" % (attributes, elements)
    )


def load_with_vips(path):
    return pyvips.Image.new_from_buffer(Path(path).read_bytes(), "").numpy()


def save_with_vips(path, pixels, **options):
    is_gray, is_16_bit = pixels.ndim == 2 or pixels.shape[2] < 3, pixels.dtype == np.uint16
    space = [["srgb", "rgb16"], ["b-w", "grey16"]][is_gray][is_16_bit]
    pyvips.Image.new_from_array(pixels, interpretation=space).write_to_file(path, **options)


def encode_image(file_format, pixels=None, **options):
    buffer = io.BytesIO()
    Image.fromarray(make_rainy_image() if pixels is None else pixels).save(buffer, file_format, **options)
    return buffer.getvalue()


def write_jpeg(path, *segments, trailer=b""):
    """Write a JPEG with `segments`, each a marker and a payload."""
    data = encode_image("JPEG")
    packed = b"".join(struct.pack(">BBH", 255, marker, len(body) + 2) + body for marker, body in segments)
    Path(path).write_bytes(data[:20] + packed + data[20:] + trailer)
    return path


def write_png(path, *chunks, pixels=None):
    """Write a PNG with `chunks`, each a type and a payload."""
    data = encode_image("PNG", pixels)
    packed = b"".join(
        len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4) for kind, body in chunks
    )
    Path(path).write_bytes(data[:33] + packed + data[33:])
    return path


def list_png_chunks(path):
    """Return the type and payload of each ancillary chunk."""
    data, chunks, position = Path(path).read_bytes(), [], 8
    while position < len(data):
        size, kind = struct.unpack_from(">I4s", data, position)
        chunks += [(kind, data[position + 8 : position + 8 + size])] * kind[:1].islower()
        position += size + 12
    return chunks


def get_exif_block(path):
    """Return the file's bytes from its first TIFF header on, which EXIF offsets are relative to."""
    data = Path(path).read_bytes()
    return data[re.search(rb"II\*\0|MM\0\*", data).start() :]
