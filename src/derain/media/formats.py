"""The image formats, and the detection of any file's format from its content."""

import re
from pathlib import Path

from derain.errors import DerainError
from derain.media.file_format import Format
from derain.media.video.containers import CONTAINERS, detect_container, is_motion_jpeg

JPEG = Format("JPEG", (".jpg", ".jpeg", ".jpe", ".jfif"), rb"\xff\xd8\xff")
PNG = Format("PNG", (".png",), rb"\x89PNG")
WEBP = Format("WebP", (".webp",), rb"RIFF....WEBP")
TIFF = Format("TIFF", (".tif", ".tiff"), rb"II[*+]\0|MM\0[*+]")
AVIF = Format("AVIF", (".avif",), rb"....ftyp(avi[fs]|m[is]f1.{4,24}avi[fs])")
HEIC = Format("HEIC", (".heic", ".heif", ".hif"), rb"....ftyp(he[iv][cxms]|m[is]f1)")
BMP = Format("BMP", (".bmp",), rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0")

IMAGE_FORMATS = (JPEG, PNG, WEBP, TIFF, AVIF, HEIC, BMP)
IMAGE_FORMAT_NAMES = ", ".join(entry.name for entry in IMAGE_FORMATS)
FORMATS = (*IMAGE_FORMATS, *CONTAINERS)

CAMERA_RAW_REASON = "a camera raw file; develop it to TIFF or JPEG first"

_HEADER_BYTES = 64
_RAW_EXTENSIONS = (
    ".3fr .arw .cr2 .cr3 .crw .dcr .dng .erf .fff .gpr .iiq .k25 .kdc .mef .mos .mrw .nef .nrw .orf .pef "
    ".raf .rw2 .rwl .sr2 .srf .srw .x3f"
)
# Raw files with a plain TIFF header (DNG, NEF, ARW) are recognized from their tags, in `image.tiff`.
_RAW_SIGNATURE = (
    rb"II\*\0....(CR\x02|IIII)|IIR[OS]\x08\0|MMOR\0\0|IIU\0|FUJIFILMCCD-RAW|....ftypcrx |II....HEAPCCDR"
    rb"|\0MRM|FOVb"
)
# Name, extensions and signature (None if the format has no distinctive one).
_UNSUPPORTED_FORMATS = (
    ("GIF", ".gif", rb"GIF8[79]a"),
    ("JPEG XL", ".jxl", rb"\0\0\0\x0cJXL \r\n"),
    ("JPEG 2000", ".jp2 .j2k .jpf .jpx .j2c", rb"\0\0\0\x0cjP  \r\n|\xff\x4f\xff\x51"),
    ("JPEG XR", ".jxr .wdp .hdp", rb"II\xbc\x01"),
    ("Photoshop", ".psd .psb", rb"8BPS\0"),
    ("GIMP", ".xcf", rb"gimp xcf "),
    ("OpenEXR", ".exr", rb"\x76\x2f\x31\x01"),
    ("Radiance HDR", ".hdr", rb"#\?(RADIANCE|RGBE)"),
    ("Netpbm", ".pbm .pgm .ppm .pnm .pam .pfm", rb"P[1-6Ff]\s+\d+\s+\d+\s"),
    ("DPX", ".dpx", rb"SDPX\0|XPDS.{4}V"),
    ("QOI", ".qoi", rb"qoif\0"),
    ("DDS", ".dds", rb"DDS \x7c\0"),
    ("Targa", ".tga", None),
    ("PCX", ".pcx", None),
    ("FITS", ".fits", rb"SIMPLE  = {20}T"),
    ("RED raw video", ".r3d", rb"\0...RED[12]"),
    ("Blackmagic raw video", ".braw", None),
)
# Extensions of media that `detect_format` accepts by content alone, if the content is intact.
_OTHER_MEDIA_EXTENSIONS = (
    ".apng .mpo .jps .insp .dib .3g2 .3gp .asf .avi .dav .divx .dv .f4v .flv .h264 .h265 .264 .265 "
    ".hevc .insv .lrv .m2t .m2ts .m2v .mjpeg .mjpg .mpeg .mpg .mxf .ogv .rm .rmvb .vob .wmv .y4m"
)


def get_format_by_extension(path: Path) -> Format | None:
    """Return the format that the extension of `path` names, or None."""
    return next((entry for entry in FORMATS if path.suffix.lower() in entry.suffixes), None)


def detect_format(path: Path) -> Format:
    """Return the format of the file's content. Raises DerainError, with the reason, if it is unsupported."""
    if not path.exists():
        raise DerainError("no such file or directory")
    if not path.is_file():
        raise DerainError("not a regular file")
    header = _read_header(path)
    if not header:
        raise DerainError("the file is empty")
    if _matches(path, header, _RAW_EXTENSIONS, _RAW_SIGNATURE):
        raise DerainError(CAMERA_RAW_REASON)
    # Raw Motion JPEG starts like a JPEG with trailing data, which is what JPEG's extensions declare.
    if (
        path.suffix.lower() not in JPEG.suffixes
        and is_motion_jpeg(path)
        and (container := detect_container(path))
    ):
        return container
    for candidate in IMAGE_FORMATS:
        if re.match(candidate.signature, header, re.DOTALL):
            return candidate
    # Before the probe for video, because FFmpeg opens most still formats as one-frame videos.
    if reason := _get_unsupported_reason(path, header):
        raise DerainError(reason)
    if container := detect_container(path):
        return container
    raise DerainError(f"not an image ({IMAGE_FORMAT_NAMES}) or a video that FFmpeg decodes")


def get_unsupported_media_reason(path: Path) -> str | None:
    """Explain why a file that `detect_format` rejected is not processed.

    Returns:
        The reason if the extension or signature is that of an image or a video, and otherwise None.
    """
    if path.suffix.lower() in _OTHER_MEDIA_EXTENSIONS.split():
        return f"not a readable {path.suffix.lower()} file"
    try:
        header = _read_header(path) if path.is_file() else b""
    except OSError:
        header = b""
    return _get_unsupported_reason(path, header)


def _get_unsupported_reason(path: Path, header: bytes) -> str | None:
    if _matches(path, header, _RAW_EXTENSIONS, _RAW_SIGNATURE):
        return CAMERA_RAW_REASON
    for name, extensions, signature in _UNSUPPORTED_FORMATS:
        if _matches(path, header, extensions, signature):
            return f"{name} is not supported; the image formats are {IMAGE_FORMAT_NAMES}"
    return None


def _matches(path: Path, header: bytes, extensions: str, signature: bytes | None) -> bool:
    has_signature = bool(signature and re.match(signature, header, re.DOTALL))
    return has_signature or path.suffix.lower() in extensions.split()


def _read_header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEADER_BYTES)
