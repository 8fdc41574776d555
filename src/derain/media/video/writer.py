"""Encode and mux a video that has another video's streams and metadata."""

import io
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from pathlib import Path

import av
from av.container import OutputContainer
from av.format import Flags
from av.stream import Disposition, Stream

from derain.errors import DerainError
from derain.media.video.boxes import copy_user_data, list_dropped_boxes
from derain.media.video.containers import AVI, M2TS, MKV, MOV, MP4, PS, WEBM, Y4M, Container
from derain.media.video.copies import StreamCopy, add_copy
from derain.media.video.demuxer import translate_av_errors
from derain.media.video.encoders import Encoding, describe_frames, open_encoder
from derain.media.video.frame import Frame
from derain.media.video.interlacing import FieldFlagger
from derain.media.video.metadata import list_lost_metadata, list_side_data, select_tags
from derain.media.video.pipes import PipeWriter
from derain.media.video.reader import Track, VideoReader
from derain.media.video.timeline import shift_packet

_PS_PACK_SIZE = 2048


@contextmanager
def create_video(
    target: Path | PipeWriter,
    container: Container,
    source: VideoReader | None,
    tracks: dict[int, tuple[Track, Frame, Encoding]],
    *,
    copies_streams: bool = True,
) -> Iterator["VideoWriter"]:
    """Create a video, and finish it at the end of the block.

    Args:
        target: A file, or a pipe if the container is streamable.
        container: The output's container.
        source: The video whose metadata and other streams are carried, if any.
        tracks: By source stream index: the track, a frame of the output's size and format, and the encoding.
        copies_streams: Whether to carry audio, subtitles, attachments and data.
    """
    options = _choose_muxer_options(container, source, is_pipe=isinstance(target, PipeWriter))
    with translate_av_errors(), ExitStack() as stack:
        file = stack.enter_context(target.open("wb")) if isinstance(target, Path) else target
        output = av.open(file, "w", container.muxer, container_options=options)
        try:
            writer = VideoWriter(output, container, source, tracks, copies_streams)
            yield writer
            writer.finish()
            output.close()
        finally:
            with suppress(av.FFmpegError, OSError):  # a second failure would hide the cause
                output.close()
    is_same_size = all(_is_source_size(example) for _, example, _ in tracks.values())
    if source and (lost := _finish_metadata(source, target, container, is_same_size)):
        writer.notices.append(f"not kept: {', '.join(lost)}")


class VideoWriter:
    """An open output, whose streams are addressed by source stream index. `notices` names what is lost."""

    def __init__(
        self,
        output: OutputContainer,
        container: Container,
        source: VideoReader | None,
        tracks: dict[int, tuple[Track, Frame, Encoding]],
        copies_streams: bool,
    ) -> None:
        self._output, self._container = output, container
        self._encoders: dict[int, _TrackEncoder] = {}
        self._copies: dict[int, StreamCopy] = {}
        self._next_dts: dict[int, tuple[int, int]] = {}  # the least and the expected, by output stream
        self.notices: list[str] = []
        self._shift = 0.0
        is_partial = bool(source and source.is_partial)
        if source:
            output.metadata.update(select_tags(source.container.metadata, is_partial))
            output.set_chapters([] if is_partial else source.container.chapters())
            # An MPEG stream's clock starts anywhere, which players of other containers show as a pause.
            loses_mpeg_clock = _has_mpeg_clock(source.container) and not _has_mpeg_clock(output)
            if container.has_fixed_rate or loses_mpeg_clock:
                self._shift = -source.start_time
        for index in range(len(source.container.streams) if source else 1):
            if index in tracks and (container.audio_codecs != () or not self._encoders):
                self._encoders[index] = _TrackEncoder(output, container, *tracks[index], is_partial)
            elif source and copies_streams:
                copy, notice = add_copy(output, container, source.container.streams[index])
                self._copies |= {index: copy} if copy else {}
                self.notices += [notice] if notice else []
        output.start_encoding()

    def write_packet(self, index: int, packet: av.Packet | None) -> None:
        """Carry a source packet, if its stream is carried."""
        if copy := self._copies.get(index):
            for converted in copy.convert_packet(packet):
                shift_packet(converted, self._shift)
                self._mux(converted, copy.stream)

    def write_frame(self, index: int, frame: Frame | None) -> list[av.Packet]:
        """Encode and mux a frame, and return the packets that this completes.

        None ends a segment: the encoder is drained, and later frames do not depend on earlier ones.
        """
        if not (encoder := self._encoders.get(index)):
            return []
        packets = encoder.encode_frame(frame, self._shift)
        for packet in packets:
            self._mux(packet, encoder.stream)
        return packets

    def replay_packet(self, index: int, packet: av.Packet) -> None:
        """Mux a packet that `write_frame` returned in an earlier run with the same arguments."""
        encoder = self._encoders[index]
        packet.time_base = encoder.stream.time_base
        encoder.last_tick = max(encoder.last_tick, packet.pts or 0)
        self._mux(packet, encoder.stream)

    def finish(self) -> None:
        """Drain the encoders."""
        for index in self._copies:
            self.write_packet(index, None)
        for index, encoder in self._encoders.items():
            self.write_frame(index, None)
            if encoder.has_gaps and self._container.has_fixed_rate and self._container != AVI:
                self.notices.append(
                    f"{self._container.name} has no timestamps, so the frame rate is now constant"
                )

    def _mux(self, packet: av.Packet, stream: Stream) -> None:
        packet.rescale_ts(stream.time_base)
        packet.stream = stream
        # Muxers reject decoding times that are missing or repeat, as at the start of a segment.
        least, expected = self._next_dts.get(stream.index, (-(2**62), 0))
        pts = next(value for value in (packet.pts, packet.dts, expected) if value is not None)
        dts = max(least, pts if packet.dts is None else min(packet.dts, pts))
        packet.pts, packet.dts = max(pts, dts), dts
        may_repeat = stream.type == "subtitle" and self._container in (MKV, WEBM)
        self._next_dts[stream.index] = dts + (not may_repeat), dts + (packet.duration or 0)
        self._output.mux(packet)


class _TrackEncoder:
    """An output stream, and an encoder that is replaced after each segment."""

    def __init__(
        self,
        output: OutputContainer,
        container: Container,
        track: Track,
        example: Frame,
        encoding: Encoding,
        is_partial: bool,
    ) -> None:
        self._container, self._arguments = container, (track, example, encoding)
        self._has_global_header = bool(output.format.flags & Flags.global_header.value)
        # The inverse of the rate would round variable timestamps.
        self._time_base = 1 / track.rate if container.has_fixed_rate else 1 * track.first_frame.time_base
        self._flagger = FieldFlagger(example.stored, encoding.field_order) if encoding.field_order else None
        self._durations: dict[int | None, int] = {}  # of the frames inside the encoder, which discards them
        self.last_tick, self.has_gaps = -(2**62), False
        self._encoder: av.VideoCodecContext | None = None
        encoder = self._get_encoder()
        with av.open(io.BytesIO(), "w", container.muxer) as dummy:
            # A stream that is added from a template opens no encoder of its own.
            source = _get_side_data_template(track, example, encoder, container)
            template = source or dummy.add_stream(encoding.library)
            stream = output.add_stream_from_template(template, opaque=True)
        assert isinstance(stream, av.VideoStream)
        self.stream, context = stream, stream.codec_context
        describe_frames(context, track, example, encoding)
        context.extradata, context.reorder_depth = encoder.extradata, encoder.reorder_depth
        stream.time_base, context.bit_rate = self._time_base, 0
        stream.set_display_matrix(example.format.display_matrix)
        if track.stream:
            stream.metadata.update(select_tags(track.stream.metadata, is_partial))
            stream.disposition = track.stream.disposition & ~Disposition.multilayer
        if encoding.library == "libx265" and container in (MP4, MOV):
            context.codec_tag = "hvc1"  # Apple's players accept no other

    def encode_frame(self, frame: Frame | None, shift: float) -> list[av.Packet]:
        if frame is None and self._encoder is None:
            return []
        stored = self._stamp_frame(frame.stored, shift) if frame else None
        with self._translate_errors():
            packets: list[av.Packet] = self._get_encoder().encode(stored)
        if frame is None:
            self._encoder = None
        for packet in packets:
            packet.duration = self._durations.pop(packet.pts, packet.duration)
        return [*map(_pad_packet, packets)] if self._container == PS else packets

    def _get_encoder(self) -> av.VideoCodecContext:
        if self._encoder is None:
            with self._translate_errors():
                self._encoder = open_encoder(*self._arguments, self._time_base, self._has_global_header)
        return self._encoder

    def _stamp_frame(self, frame: av.VideoFrame, shift: float) -> av.VideoFrame:
        assert frame.pts is not None
        scale, tick_length = frame.time_base / self._time_base, self.stream.time_base / self._time_base
        pts = round(frame.pts * scale + Fraction(shift) / self._time_base)
        if math.floor(pts / tick_length + Fraction(1, 2)) <= self.last_tick:  # the muxer's clock is coarser
            pts = math.ceil((self.last_tick + 1) * tick_length)
        tick = math.floor(pts / tick_length + Fraction(1, 2))
        self.has_gaps |= 0 <= self.last_tick < tick - 1
        self.last_tick, self._durations[pts] = tick, max(1, round(frame.duration * scale))
        frame = self._flagger.flag_frame(frame) if self._flagger else frame
        frame.time_base, frame.pts = self._time_base, pts
        return frame

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        _, example, encoding = self._arguments
        try:
            yield
        except av.FFmpegError as error:
            frames = f"{example.stored.width}x{example.stored.height} frames"
            # The libraries report a failed allocation as a generic error, and bad arguments as ValueError.
            if isinstance(error, ValueError) and not isinstance(error, av.InvalidDataError):
                raise DerainError(f"{encoding.library} cannot encode {frames}; try another --codec") from None
            raise DerainError(
                f"out of memory: {encoding.library} failed on {frames} ({error.strerror})"
            ) from None


def _get_side_data_template(
    track: Track, example: Frame, encoder: av.VideoCodecContext, container: Container
) -> av.VideoStream | None:
    """PyAV can set a stream's projection, stereo layout and HDR boxes only by copying the source stream."""
    stream = track.stream
    if (
        not stream
        or stream.codec_context.codec.id != encoder.codec.id
        or stream.disposition & Disposition.multilayer
    ):
        return None
    names = stream.codec_context.coded_side_data.keys() - {"display_matrix", "cpb_properties"}
    declares_dolby_vision = "dovi_conf" in names and container not in (MP4, MOV)
    return stream if names and _is_source_size(example) and not declares_dolby_vision else None


def _is_source_size(example: Frame) -> bool:
    return (example.stored.width, example.stored.height) == example.format.size


def _pad_packet(packet: av.Packet) -> av.Packet:
    """MPEG-PS stores one timestamp per pack, so fill one. H.264 and HEVC allow trailing zeros."""
    padded = av.Packet(bytes(packet).ljust(_PS_PACK_SIZE, b"\0"))
    for name in ("time_base", "pts", "dts", "duration", "is_keyframe"):
        setattr(padded, name, getattr(packet, name))
    return padded


def _has_mpeg_clock(container: av.container.Container) -> bool:
    return container.format.name in ("mpegts", "mpeg", "vob")


def _choose_muxer_options(container: Container, source: VideoReader | None, is_pipe: bool) -> dict[str, str]:
    options = {"flush_packets": "1", "max_interleave_delta": "1"} if is_pipe else {}
    if container in (MKV, WEBM):
        options["avoid_negative_ts"] = "disabled"  # audio priming would shift every frame
        options |= {"cluster_size_limit": "0"} if is_pipe else {}
    elif container.muxer == "mpegts":
        options |= {"mpegts_m2ts_mode": str(int(container == M2TS)), "omit_video_pes_length": "0"}
    elif container == Y4M:
        options["strict"] = "unofficial"  # allows more than 8 bits
    elif container in (MP4, MOV) and source:
        decoders = filter(None, (stream.codec_context for stream in source.container.streams.video))
        if not any("dovi_conf" in decoder.coded_side_data for decoder in decoders):
            options["strict"] = "unofficial"  # writes projection boxes, but would declare Dolby Vision too
        if any("." in key or key.lower() in ("make", "model") for key in source.container.metadata):
            options["movflags"] = "use_metadata_tags"  # vendor keys, such as a phone's location
    return options


def _finish_metadata(
    source: VideoReader, target: Path | PipeWriter, container: Container, is_same_size: bool
) -> list[str]:
    lost = []
    if isinstance(source.source, Path) and source.container.format.name.startswith("mov"):
        if is_copied := container in (MP4, MOV):
            assert isinstance(target, Path)
            copy_user_data(source.source, target, with_tracks=is_same_size)
        lost = [f"the {name} box" for name in list_dropped_boxes(source.source, is_copied=is_copied)]
    if isinstance(target, Path):
        return list_lost_metadata(source, target) + lost
    # A pipe cannot be read back.
    return [f"possibly {name}" for name in sorted(list_side_data(source.tracks.values()))] + lost
