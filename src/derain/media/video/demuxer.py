"""Open one file or pipe with FFmpeg, and nothing else that it refers to."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import IO, Any

import av
from av.container import InputContainer
from av.stream import Disposition

from derain.errors import DerainError
from derain.media.video.boxes import find_unfinished_fragment
from derain.media.video.containers import is_motion_jpeg
from derain.media.video.pipes import PipeReader
from derain.media.video.transport_stream import PesSplitter

# Demuxers that open other files, URLs or devices; that render text; or that read images.
_EXCLUDED_DEMUXERS = {
    *("concat", "dash", "hls", "imf", "mlv", "rtp", "rtsp", "sap", "sdp", "vobsub", "webm_dash_manifest"),
    *("lavfi", "adf", "bin", "idf", "tty", "xbin", "cdg"),
    *("image2", "image2pipe", "apng", "fits", "gif", "ico", "iff", "jpegxl_anim", "jpeg_mpf", "webp_anim"),
}


@contextmanager
def translate_av_errors() -> Iterator[None]:
    """Raise FFmpeg's errors, and any MemoryError, as DerainError."""
    try:
        yield
    except MemoryError:
        raise DerainError("out of memory") from None
    except av.FFmpegError as error:
        prefix = "" if isinstance(error, OSError) else "corrupt, truncated or unsupported video: "
        raise DerainError(f"{prefix}{error.strerror}") from None


@contextmanager
def open_demuxer(
    source: Path | PipeReader, decoders: str = "none", max_pixels: int | None = None, **options: Any
) -> Iterator[InputContainer]:
    """Open a container and read its header.

    Args:
        source: A regular file or a pipe.
        decoders: The decoders that may run to complete the header: "none", "audio" or "all".
        max_pixels: The largest frame that they may allocate.
        options: FFmpeg's demuxer options.
    """
    options |= {"format_whitelist": _list_demuxers(), "protocol_whitelist": "none"}
    if decoders != "all":
        options["codec_whitelist"] = _list_audio_decoders() if decoders == "audio" else "none"
    with translate_av_errors(), ExitStack() as stack:
        file, name = _open_file(source, stack) if isinstance(source, Path) else _open_pipe(source)
        limits = {"max_pixels": str(max_pixels)} if max_pixels else None
        yield stack.enter_context(av.open(file, "r", name, limits, options))


def _open_file(path: Path, stack: ExitStack) -> tuple[Any, str | None]:
    """Return a file object, because FFmpeg reads the name `a:b.mp4` as a protocol, and any demuxer name."""
    file = stack.enter_context(path.open("rb"))
    size = find_unfinished_fragment(file)  # for which FFmpeg would reject the whole file
    file.seek(0)
    return _FilePrefix(file, size) if size else file, "mjpeg" if is_motion_jpeg(path) else None


def _open_pipe(pipe: PipeReader) -> tuple[Any, str | None]:
    return PesSplitter(pipe) if pipe.demuxer_name == "mpegts" else pipe, pipe.demuxer_name


class _FilePrefix:
    """The first `size` bytes of a file."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        self._file, self._size, self.tell = file, size, file.tell

    def read(self, size: int) -> bytes:
        return self._file.read(max(0, min(size, self._size - self.tell())))

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            return self._file.seek(self._size + offset)
        return self._file.seek(offset, whence)


def list_video_streams(demuxer: InputContainer) -> list[av.VideoStream]:
    """Return the video streams that are not cover images or chapter thumbnails."""
    stills = Disposition.attached_pic | Disposition.timed_thumbnails
    return [stream for stream in demuxer.streams.video if not stream.disposition & stills]


@cache
def _list_demuxers() -> str:
    return ",".join(name for name in av.formats_available - _EXCLUDED_DEMUXERS if not name.endswith("_pipe"))


@cache
def _list_audio_decoders() -> str:
    return ",".join(name for name in av.codecs_available if _is_audio_decoder(name))


def _is_audio_decoder(name: str) -> bool:
    try:
        return av.Codec(name).type == "audio"
    except ValueError:
        return False
