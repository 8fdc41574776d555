"""The video containers and their detection. Importing this module does not load FFmpeg."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from derain.errors import DerainError
from derain.media.file_format import Format

_MJPEG_EXTENSIONS = (".mjpeg", ".mjpg")
_MJPEG_PROBE_SIZE, _MJPEG_HEADER_SIZE = 2**24, 20
HEADER_SIZE = 192 * 3  # bytes that `match_signature` needs


@dataclass(frozen=True)
class Container(Format):
    """A video container, and what can be written to it."""

    video_codecs: tuple[str, ...] = ()  # values of --codec, the default first; empty if it is only read
    audio_codecs: tuple[str, ...] | None = None  # for muxers that accept codecs which they then mishandle
    audio_encoder: str | None = "aac"  # for audio that cannot be copied; None refuses such audio
    has_fixed_rate: bool = False  # stores a frame rate instead of timestamps
    is_streamable: bool = False


_NO_SIGNATURE = rb"(?!)"
_H26X = ("h264", "hevc")
_PS_AUDIO = ("mp2", "mp3", "ac3", "dts", "pcm_dvd")
_TS_AUDIO = ("aac", "aac_latm", "mp2", "mp3", "ac3", "eac3", "dts", "truehd", "opus", "s302m")

MOV = Container("MOV", (".mov",), rb"....(ftypqt  |moov|mdat)|\0...(wide|free)", "mov", _H26X)
MP4 = Container("MP4", (".mp4", ".m4v"), rb"....ftyp(?!M4[ABP] |crx )", "mp4", (*_H26X, "av1", "vp9"))
WEBM = Container(
    "WebM",
    (".webm",),
    rb"\x1a\x45\xdf\xa3.{,56}webm",
    "webm",
    ("vp9", "av1"),
    audio_encoder=None,
    is_streamable=True,
)
MKV = Container(
    "MKV",
    (".mkv",),
    rb"\x1a\x45\xdf\xa3",
    "matroska",
    (*MP4.video_codecs, "ffv1"),
    audio_encoder="flac",
    is_streamable=True,
)
TS = Container("MPEG-TS", (".ts", ".m2t"), rb"(G.{187}){2}G", "mpegts", _H26X, _TS_AUDIO, is_streamable=True)
M2TS = Container(
    "MTS",
    (".mts", ".m2ts"),
    rb"(....G.{187}){2}....G",
    "mpegts",
    _H26X,
    (*_TS_AUDIO, "pcm_bluray"),
    "ac3",
    is_streamable=True,
)
PS = Container("MPEG-PS", (".mpg", ".mpeg", ".vob"), rb"\0\0\x01\xba", "vob", _H26X, _PS_AUDIO, "ac3")
AVI = Container("AVI", (".avi",), rb"RIFF....AVI ", "avi", ("h264", "ffv1"), has_fixed_rate=True)
FLV = Container("FLV", (".flv",), rb"FLV\x01", "flv", _H26X, ("aac", "mp3"))
Y4M = Container(
    "Y4M", (".y4m",), rb"YUV4MPEG2 ", "yuv4mpegpipe", ("raw",), (), has_fixed_rate=True, is_streamable=True
)
H264 = Container("raw H.264", (".h264", ".264"), _NO_SIGNATURE, "h264", ("h264",), (), has_fixed_rate=True)
HEVC = Container(
    "raw HEVC", (".h265", ".265", ".hevc"), _NO_SIGNATURE, "hevc", ("hevc",), (), has_fixed_rate=True
)

CONTAINERS = (MOV, MP4, WEBM, MKV, TS, M2TS, PS, AVI, FLV, Y4M, H264, HEVC)
_BY_DEMUXER = {"mov": MP4, "mpegts": TS, "mpeg": PS, "h264": H264, "hevc": HEVC}


def match_signature(header: bytes) -> Container | None:
    """Return the container whose signature the first HEADER_SIZE bytes of a file match."""
    return next((entry for entry in CONTAINERS if re.match(entry.signature, header, re.DOTALL)), None)


def is_motion_jpeg(path: Path) -> bool:
    """Return whether a file starts as a JPEG, and has Motion JPEG's extension or three frames.

    Frames start with the same bytes and follow one another. A photo's embedded images differ or are indexed.
    """
    with path.open("rb") as file:
        header = file.read(_MJPEG_HEADER_SIZE)
        if not header.startswith(b"\xff\xd8"):
            return False
        if path.suffix.lower() in _MJPEG_EXTENSIONS:
            return True
        data = file.read(_MJPEG_PROBE_SIZE)
    has_index = re.search(rb"\xff\xe2..MPF\0", data, re.DOTALL)
    return not has_index and len(re.findall(rb"\xff\xd9\0*" + re.escape(header), data)) >= 2


def detect_container(path: Path) -> Container | None:
    """Return a regular file's container, or None if it is no video. Test for image formats first.

    FFmpeg is loaded only for a binary file whose signature or extension is not a known container's.
    """
    with path.open("rb") as file:
        header = file.read(4096)
    container = match_signature(header)
    if container and any(path.suffix.lower() in entry.suffixes for entry in CONTAINERS):
        return container
    if container or re.search(rb"[\0-\x08]", header):  # else it is text
        from derain.media.video.demuxer import list_video_streams, open_demuxer

        with suppress(DerainError), open_demuxer(path) as demuxer:
            if not list_video_streams(demuxer):
                return None
            name = demuxer.format.name.partition(",")[0]
            return container or _BY_DEMUXER.get(name, Container(name.upper(), (), _NO_SIGNATURE, name))
    return container


def choose_output_container(path: Path, source: Format, codec: str | None) -> Format:
    """Return `source`, the container of the video at `path`, or else MP4 or MKV if it cannot hold the result.

    MP4, MOV, MKV and WebM are always kept, so that a `codec` which they cannot hold is an error later.
    """
    if not isinstance(source, Container) or source in (MOV, MP4, WEBM, MKV):
        return source
    is_writable = codec in source.video_codecs if codec else bool(source.video_codecs)
    if is_writable and (codec or source != AVI):
        return source
    from derain.media.video.demuxer import open_demuxer

    with suppress(DerainError, OSError), open_demuxer(path) as demuxer:
        if is_writable and all(stream.name != "hevc" for stream in demuxer.streams):  # HEVC stays HEVC
            return source
        others = {stream.name for stream in demuxer.streams if stream.type != "video"}
        if codec != "ffv1" and others <= {"aac"}:
            return MP4
        return MKV
    return source if is_writable else MKV
