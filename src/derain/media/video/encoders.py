"""Choose and configure the encoder that keeps most of a video stream."""

import os
import struct
from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple

import av
from av.codec.context import Flags

from derain.errors import DerainError
from derain.media.file_format import Format
from derain.media.video.containers import AVI, Container
from derain.media.video.frame import Frame, list_pixel_formats
from derain.media.video.interlacing import detect_field_order, get_field_order_name
from derain.media.video.reader import Track
from derain.utils.cores import count_usable_cores

os.environ.setdefault("SVT_LOG", "1")  # by default, the AV1 encoder prints its settings

HDR_TRANSFERS = (16, 18)  # PQ and HLG
# Above this many pixels, an encoder's look-ahead and threads are limited to bound its memory.
_LARGE_FRAME_PIXELS, _LARGE_FRAME_THREADS = 4_000_000, 8


class _Codec(NamedTuple):
    library: str
    options: dict[str, str]
    crf: int | None = None  # the default; None if it is lossless
    max_crf: int = 51
    live_options: dict[str, str] = {}  # noqa: RUF012
    parameters_option: str | None = None  # the option that takes the library's own parameters
    parameters: tuple[str, ...] = ()
    live_parameters: tuple[str, ...] = ()
    large_frame_parameters: tuple[str, ...] = ()


_CODECS = {
    "h264": _Codec(
        "libx264",
        {"preset": "veryfast"},
        15,
        live_options={"tune": "zerolatency"},
        parameters_option="x264-params",
        parameters=("cpu-independent=1",),  # else its AVX-512 code gives different frames in each run
        large_frame_parameters=("rc-lookahead=2", "sync-lookahead=0", "bframes=1"),
    ),
    "hevc": _Codec(
        "libx265",
        {"preset": "veryfast"},
        14,
        live_options={"tune": "zerolatency"},
        parameters_option="x265-params",
        parameters=("log-level=none",),
        large_frame_parameters=("rc-lookahead=0", "bframes=0", "frame-threads=1", "ref=1"),
    ),
    "vp9": _Codec("libvpx-vp9", {"b": "0", "cpu-used": "4", "row-mt": "1"}, 15, 63, {"lag-in-frames": "0"}),
    "av1": _Codec(
        "libsvtav1",
        {"preset": "8"},
        12,
        63,
        parameters_option="svtav1-params",
        live_parameters=("pred-struct=1",),
        large_frame_parameters=("pred-struct=1", "lp=1"),
    ),
    "ffv1": _Codec("ffv1", {}),
    "raw": _Codec("rawvideo", {}),
}


class Encoding(NamedTuple):
    """How one track is encoded. `field_order` is FFmpeg's code, or None if the track is progressive."""

    library: str
    pixel_format: str
    options: dict[str, str]
    field_order: int | None
    is_live: bool


def choose_encoding(
    track: Track, container: Format, codec: str | None = None, crf: int | None = None, is_live: bool = False
) -> Encoding:
    """Choose the codec and pixel format that lose no depth or color of a track.

    Args:
        track: The source.
        container: The output's container, or an image format, which needs no encoder.
        codec: A key of `--codec`. By default HEVC stays HEVC, and the rest take the container's first codec.
        crf: The quality; by default the codec's own.
        is_live: Emit each frame's packet at once.
    """
    frame, field_order = track.first_frame, detect_field_order(track)
    if not isinstance(container, Container):
        pixel_format = list_pixel_formats(frame.format)[-1 if field_order and frame.height % 4 else 0]
        if frame.format.is_rgb:
            pixel_format = pixel_format.replace("yuv444p", "gbrp")
        return Encoding("", pixel_format, {}, field_order, is_live)
    supported = container.video_codecs
    if codec and codec not in supported:
        raise DerainError(f"{container.name} can't hold {codec} video, only {', '.join(supported)}")
    names = [codec] if codec else list(supported)
    source_codec = track.stream.codec_context.codec.canonical_name if track.stream else None
    if source_codec == "hevc" or (frame.color_trc in HDR_TRANSFERS and source_codec != "h264"):
        names.sort(key=lambda name: (name != source_codec, name != "hevc"))
    for pixel_format in list_pixel_formats(frame.format):
        has_odd_rows = "420" in pixel_format and frame.height % (4 if field_order else 2)
        has_odd_columns = "42" in pixel_format and frame.width % 2
        for name in (name for name in names if _accepts_pixel_format(name, pixel_format)):
            needs_even_size = name in ("h264", "hevc")
            if (needs_even_size and (has_odd_rows or has_odd_columns)) or (field_order and has_odd_rows):
                break  # keep this codec, which more players have, and take 4:4:4
            options = _build_options(name, frame, container, crf, is_live, field_order)
            return Encoding(_CODECS[name].library, pixel_format, options, field_order, is_live)
    loss = f"its {frame.format.name} pixels would lose depth or color as {' or '.join(names)}"
    raise DerainError(f"{loss}; write an MKV file with the default codec")


def describe_frames(context: av.VideoCodecContext, track: Track, example: Frame, encoding: Encoding) -> None:
    """Set the size, format and color tags of an encoder or an output stream, for frames like `example`."""
    frame, first = example.stored, track.first_frame
    context.width, context.height, context.pix_fmt = frame.width, frame.height, encoding.pixel_format
    context.colorspace, context.color_range = example.format.colorspace, example.format.color_range
    context.color_primaries, context.color_trc = first.color_primaries, first.color_trc
    context.chroma_sample_location, context.framerate = first.chroma_location, track.rate
    context.field_order = encoding.field_order or 1  # progressive
    if track.stream and (
        ratio := track.stream.sample_aspect_ratio or track.stream.codec_context.sample_aspect_ratio
    ):
        context.sample_aspect_ratio = ratio


def open_encoder(
    track: Track, example: Frame, encoding: Encoding, time_base: Fraction, has_global_header: bool
) -> av.VideoCodecContext:
    """Open an encoder for frames like `example`."""
    context = av.CodecContext.create(encoding.library, "w")
    assert isinstance(context, av.VideoCodecContext)
    describe_frames(context, track, example, encoding)
    context.options, context.time_base, context.bit_rate = dict(encoding.options), time_base, 0
    is_large = context.width * context.height > _LARGE_FRAME_PIXELS
    context.thread_type = "SLICE" if encoding.is_live or is_large else "AUTO"  # frame threads hold frames
    if is_large:
        context.thread_count = min(_LARGE_FRAME_THREADS, count_usable_cores())
    if has_global_header:
        context.flags |= Flags.global_header
    if encoding.field_order and encoding.library == "libx264":
        context.flags |= Flags.interlaced_dct | Flags.interlaced_me
    context.open()
    return context


def _accepts_pixel_format(name: str, pixel_format: str) -> bool:
    if name == "raw":
        return not pixel_format.startswith("gbrp")
    return pixel_format in {entry.name for entry in av.Codec(_CODECS[name].library, "w").video_formats or ()}


def _build_options(
    name: str,
    frame: av.VideoFrame,
    container: Container,
    crf: int | None,
    is_live: bool,
    field_order: int | None,
) -> dict[str, str]:
    codec, is_large = _CODECS[name], frame.width * frame.height > _LARGE_FRAME_PIXELS
    options = codec.options | (codec.live_options if is_live or (is_large and name == "vp9") else {})
    if codec.crf is not None:
        if crf is not None and crf > codec.max_crf:
            raise DerainError(f"--crf for {name} runs from 0 to {codec.max_crf}")
        options["crf"] = str(codec.crf if crf is None else crf)
    parameters = [*codec.parameters]
    parameters += codec.live_parameters if is_live else codec.large_frame_parameters if is_large else ()
    if name in ("h264", "hevc"):
        parameters += _format_hdr_parameters(frame, name == "h264")
        parameters += ["bframes=0"] * (container == AVI)  # AVI cannot store the order of display
    if name == "h264" and field_order:
        parameters.append(f"{get_field_order_name(field_order)}=1")
    if codec.parameters_option and parameters:
        options[codec.parameters_option] = ":".join(parameters)
    return options


def _format_hdr_parameters(frame: av.VideoFrame, is_x264: bool) -> list[str]:
    parameters = []
    if mastering := frame.side_data.get("MASTERING_DISPLAY_METADATA"):
        # AVMasteringDisplayMetadata: x and y of red, green, blue and white; minimum and maximum luminance.
        rationals = list(struct.iter_unpack("2i", bytes(mastering)[:80]))
        with suppress(ZeroDivisionError):  # a part is absent
            rx, ry, gx, gy, bx, by, wx, wy = (round(50000 * Fraction(*value)) for value in rationals[:8])
            low, high = (round(10000 * Fraction(*value)) for value in rationals[8:])
            display = f"G({gx},{gy})B({bx},{by})R({rx},{ry})WP({wx},{wy})L({high},{low})"
            parameters.append(f"{'mastering' if is_x264 else 'master'}-display={display}")
    if light_level := frame.side_data.get("CONTENT_LIGHT_LEVEL"):
        maximum, average = struct.unpack_from("2I", bytes(light_level))
        parameters.append(f"{'cll' if is_x264 else 'max-cll'}={maximum},{average}")
    return parameters
