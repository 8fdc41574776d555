"""Carry the streams that are not derained: audio, subtitles, attachments and data."""

import io
from collections.abc import Iterator
from contextlib import suppress

import av
from av.container import OutputContainer
from av.stream import Discard, Stream

from derain.errors import DerainError
from derain.media.video.containers import MOV, MP4, WEBM, Container

# Samples before time 0 that are an encoder's priming, and not audio that an edit list hides.
_MAX_PRIMING_SAMPLES = 2112 + 1024
_LAYOUTS = {1: "mono", 2: "stereo", 3: "3.0", 4: "4.0", 5: "5.0", 6: "5.1", 8: "7.1"}


class StreamCopy:
    """A stream whose packets are copied. `stream` is the output's."""

    def __init__(self, source: Stream, stream: Stream, container: Container) -> None:
        self._source, self.stream = source, stream
        self._has_edit_list = container in (MP4, MOV)
        self._keeps_lead_in: bool | None = None
        stream.metadata.update(source.metadata)
        stream.disposition = source.disposition
        if isinstance(stream, av.AudioStream) and stream.codec_context.initial_padding > _MAX_PRIMING_SAMPLES:
            stream.codec_context.initial_padding = 0  # else Matroska skips the hidden length again

    def convert_packet(self, packet: av.Packet | None) -> Iterator[av.Packet]:
        """Yield the output's packets for a source packet, or for None at the end."""
        if packet is None or (packet.is_corrupt and self._has_edit_list):
            return
        if self._keeps_lead_in is None:
            rate = self._source.codec_context.sample_rate if isinstance(self._source, av.AudioStream) else 0
            is_priming = -(packet.pts or 0) * packet.time_base * rate <= _MAX_PRIMING_SAMPLES
            self._keeps_lead_in = self._has_edit_list or is_priming
        # The muxer's own edit list hides what comes before time 0, but nothing later.
        if not packet.is_discard or (self._keeps_lead_in and (packet.pts or 0) < 0):
            yield packet


class _AudioTranscoder(StreamCopy):
    def convert_packet(self, packet: av.Packet | None) -> Iterator[av.Packet]:
        source, stream = self._source, self.stream
        assert isinstance(source, av.AudioStream) and isinstance(stream, av.AudioStream)
        frames = []
        with suppress(av.InvalidDataError):  # a damaged packet becomes a gap
            frames = source.decode(packet)
        for frame in frames:
            yield from stream.encode(frame)
        if packet is None:
            yield from stream.encode(None)


def add_copy(
    output: OutputContainer, container: Container, source: Stream
) -> tuple[StreamCopy | None, str | None]:
    """Add a stream that carries `source`, if the container can.

    Returns:
        The copy or None, and a notice if anything is lost.

    Raises:
        DerainError: The user chose a container that would lose audio or subtitles.
    """
    source_format = source.container.format.name.split(",")
    if source.type == "data" and (source.discard == Discard.all or "timecode" in source.metadata):
        return None, None  # the muxer rebuilds chapter and timecode tracks from chapters and tags
    # The meaning of a data track depends on its container.
    is_foreign_data = source.type == "data" and not (source.name and container.muxer in source_format)
    if source.type != "video" and not is_foreign_data and _can_copy(source, container):
        return StreamCopy(source, _add_from_template(output, source), container), None
    name = (
        f"{source.name or 'unknown'} {source.type}"
        if source.type != "video"
        else "video without frames, or cover image"
    )
    if source.type in ("audio", "subtitle") and source.codec_context and container.audio_codecs != ():
        if isinstance(source, av.AudioStream) and container.audio_encoder and source.codec_context.channels:
            stream = _add_audio_encoder(output, container.audio_encoder, source.codec_context)
            change = f"stream {source.index} ({name}) is transcoded to {container.audio_encoder}"
            notice = f"{change}, because it cannot be copied into {container.name}"
            return _AudioTranscoder(source, stream, container), notice
        is_converted = {source_format[0], container.muxer} in ({"mov", "matroska"}, {"mp4", "matroska"})
        if container == WEBM or (source.type == "subtitle" and is_converted):
            raise DerainError(f"{container.name} can't hold its {name} stream; try another format")
    return None, f"stream {source.index} ({name}) is left out"


def _add_from_template(output: OutputContainer, source: Stream) -> Stream:
    stream = output.add_stream_from_template(source, opaque=True)
    if (
        isinstance(stream, av.AudioStream)
        and output.format.name == "mpegts"
        and not stream.codec_context.sample_rate
    ):
        # Live audio may not have begun yet. The muxer requires these values, but does not store them.
        stream.codec_context.sample_rate, stream.codec_context.layout = 48000, "stereo"
    return stream


def _add_audio_encoder(output: OutputContainer, name: str, decoder: av.AudioCodecContext) -> Stream:
    rates = av.Codec(name, "w").audio_rates or [decoder.sample_rate]
    rate = decoder.sample_rate if decoder.sample_rate in rates else 48000
    channel_count = min(decoder.channels, 6 if name == "ac3" else 8)
    return output.add_stream(
        name, rate, layout=_LAYOUTS.get(channel_count, "5.1"), bit_rate=min(96000, 4 * rate) * channel_count
    )


def _can_copy(stream: Stream, container: Container) -> bool:
    if container.audio_codecs is not None and stream.type != "data":
        name = stream.codec_context.codec.canonical_name if stream.codec_context else None
        is_native_subtitle = stream.type == "subtitle" and stream.container.format.name == container.muxer
        if name not in container.audio_codecs and not is_native_subtitle:
            return False
    try:
        with av.open(io.BytesIO(), "w", container.muxer) as trial:
            _add_from_template(trial, stream).metadata.update(stream.metadata)
            trial.start_encoding()
    except (ValueError, av.FFmpegError):
        return False
    return True
