"""The frame loop, for the command line, the server and the Python API."""

import hashlib
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from importlib.metadata import version
from itertools import islice
from pathlib import Path

import av

from derain.errors import DerainError
from derain.imaging.arrays import Array
from derain.inference import Derainer
from derain.media.file_format import Format
from derain.media.video.containers import Container, choose_output_container
from derain.media.video.encoders import choose_encoding
from derain.media.video.frame import FrameFormat
from derain.media.video.numbering import is_frame_pattern
from derain.media.video.pipes import PipeReader, PipeWriter
from derain.media.video.reader import VideoReader, describe_damage, open_video
from derain.media.video.sequences import ImageSequenceReader, ImageSequenceWriter
from derain.media.video.writer import VideoWriter, create_video
from derain.processing.frame_transforms import FrameTransform, create_transform
from derain.processing.markers import get_stamp
from derain.processing.options import Options
from derain.processing.video_checkpoint import SEGMENT_FRAMES, TrackCheckpoint, open_checkpoint_directory
from derain.processing.video_track import DerainedFrame, TrackDerainer
from derain.utils.files import atomic_write

_MAIN, _RAIN = 0, 1  # the roles of the outputs
_Writer = VideoWriter | ImageSequenceWriter


@dataclass
class VideoResult:
    """What was written.

    Attributes:
        frame_count: The frames of all video streams.
        mean_change: The mean absolute change of luma, in 8-bit levels.
        notices: One line for each thing that was dropped or converted.
        damaged_ranges: The start and end, in seconds, of each part of the source that is missing or corrupt.
        error: One line that names those ranges, if there are any.
    """

    frame_count: int = 0
    mean_change: float = 0.0
    notices: list[str] = field(default_factory=list)
    damaged_ranges: list[tuple[float, float]] = field(default_factory=list)
    error: str | None = None


def derain_video(
    source: Path | PipeReader,
    output: Path | PipeWriter | None,
    derainer: Derainer,
    options: Options,
    *,
    mask: Array | None = None,
    container: Format,
    rain_output: Path | None = None,
    progress: Callable[[int, int | None], None] | None = None,
) -> VideoResult:
    """Derain every video stream of `source`, and carry its other streams and metadata.

    Files are written atomically. A call that follows an interrupted one, with the same arguments, resumes it.

    Args:
        source: A video file, a directory of numbered images, or a pipe.
        output: A file, a pipe, or a pattern such as `%06d.png`. None writes only `rain_output`.
        derainer: The single-frame model.
        options: The options of the run. Those that `derainer` or another argument covers are ignored.
        mask: An upright H x W array that scales the change.
        container: The outputs' container, or image format if they are patterns.
        rain_output: Receives the rain layer.
        progress: Called after each frame with the finished and the expected count. It may raise to cancel.

    Returns:
        The result. A damaged source is not raised: what decodes is written, and `error` is set.
    """
    summary, targets = VideoResult(), (output, rain_output)
    is_live = isinstance(output, PipeWriter)
    if isinstance(container, Container) and not container.video_codecs and isinstance(source, Path):
        container, requested = choose_output_container(source, container, options.codec), container
        summary.notices.append(
            f"written as {container.name}, because {requested.name} cannot hold the result"
        )
    elif not isinstance(container, Container) and not all(
        is_frame_pattern(path) for path in targets if isinstance(path, Path)
    ):
        raise DerainError(
            f"a video can't be saved as {container.name}; for frames, use %06d{container.suffixes[0]}"
        )
    with ExitStack() as outputs, ExitStack() as stack:
        directory, files = None, list(targets)
        if isinstance(container, Container):
            if (
                isinstance(source, Path)
                and source.is_file()
                and isinstance(path := output or rain_output, Path)
            ):
                key = _compute_resume_key(
                    source, derainer, options, mask, [container.name, *map(bool, targets)]
                )
                directory = outputs.enter_context(open_checkpoint_directory(path, key))
            # These are renamed after the source is closed, which Windows requires if they replace it.
            files = [
                outputs.enter_context(atomic_write(path, overwrite=options.overwrite))
                if isinstance(path, Path)
                else path
                for path in targets
            ]
        reader: VideoReader | ImageSequenceReader
        if isinstance(source, Path) and source.is_dir():
            reader = ImageSequenceReader(source, options.start, options.duration)
        else:
            low_delay = is_live and isinstance(source, PipeReader) and source.demuxer_name == container.muxer
            reader = stack.enter_context(
                open_video(source, options.start, options.duration, low_delay=low_delay)
            )
        encodings = {
            index: choose_encoding(track, container, options.codec, options.crf, is_live)
            for index, track in reader.tracks.items()
        }
        examples = {
            index: FrameFormat(track.first_frame, encodings[index].pixel_format).convert_frame(
                track.first_frame
            )
            for index, track in reader.tracks.items()
        }

        def open_writer(file: Path | PipeWriter, is_main: bool) -> _Writer:
            if not isinstance(container, Container):
                assert isinstance(file, Path)
                return ImageSequenceWriter(file, container, min(reader.tracks), options.overwrite)
            tracks = {}
            for index, frame in examples.items():
                example = DerainedFrame(frame, frame.planes, None, []).compose_output(
                    options.compare and is_main
                )
                tracks[index] = reader.tracks[index], example, encodings[index]
            video = reader if isinstance(reader, VideoReader) else None
            return stack.enter_context(create_video(file, container, video, tracks, copies_streams=is_main))

        writers = {role: open_writer(file, role == _MAIN) for role, file in enumerate(files) if file}
        runs = {}
        for index, example in examples.items():
            checkpoint = None
            if directory and (reader.frame_count or 2 * SEGMENT_FRAMES) > SEGMENT_FRAMES:
                checkpoint = stack.enter_context(closing(TrackCheckpoint(directory, index)))

            def create_field_transform(
                parity: int, checkpoint: TrackCheckpoint | None = checkpoint
            ) -> FrameTransform:
                state = checkpoint.states.get(parity) if checkpoint else None
                return create_transform(
                    derainer,
                    steady=options.steady,
                    steady_model=options.steady_model,
                    live=is_live,
                    with_rain=bool(rain_output),
                    state=state,
                )

            track_derainer = TrackDerainer(
                create_field_transform, example, bool(encodings[index].field_order), mask
            )
            stack.enter_context(closing(track_derainer))
            runs[index] = _TrackRun(
                index, example.format, track_derainer, writers, checkpoint, options.compare, is_live
            )
        if resumed := sum(run.frame_count for run in runs.values()):
            summary.notices.append(f"resumed after frame {resumed}")
        _run_frame_loop(reader, runs, writers.get(_MAIN), progress)
        summary.damaged_ranges = reader.list_damaged_ranges()
    summary.frame_count = sum(run.frame_count for run in runs.values())
    summary.mean_change = sum(run.change_sum for run in runs.values()) / max(1, summary.frame_count)
    summary.notices += writers[min(writers)].notices
    if ranges := summary.damaged_ranges:
        summary.error = f"{describe_damage(ranges)}; wrote the {summary.frame_count} frames that decode"
    return summary


def _run_frame_loop(
    reader: VideoReader | ImageSequenceReader,
    runs: dict[int, "_TrackRun"],
    writer: _Writer | None,
    progress: Callable[[int, int | None], None] | None,
) -> None:
    def write_frames(run: _TrackRun, frame: av.VideoFrame | None) -> None:
        for derained in run.push(frame):
            run.write_frame(derained)
            if progress:
                done = sum(other.frame_count for other in runs.values())
                progress(done, reader.frame_count and max(done, reader.frame_count))

    for index, item in reader:
        if isinstance(item, av.VideoFrame):
            write_frames(runs[index], item)
        elif isinstance(writer, VideoWriter):
            writer.write_packet(index, item)
    for run in runs.values():
        write_frames(run, None)


class _TrackRun:
    """One video stream from decoded frames to the writers, in segments that a checkpoint records."""

    def __init__(
        self,
        index: int,
        frame_format: FrameFormat,
        derainer: TrackDerainer,
        writers: dict[int, _Writer],
        checkpoint: TrackCheckpoint | None,
        compare: bool,
        is_live: bool,
    ) -> None:
        self._index, self._format, self._derainer, self._writers = index, frame_format, derainer, writers
        self._checkpoint, self._compare, self._is_live = checkpoint, compare, is_live
        self.frame_count = self._frames_to_skip = checkpoint.frame_count if checkpoint else 0
        self.change_sum = checkpoint.change_sum if checkpoint else 0.0
        self._logged_packets = checkpoint.read_packets() if checkpoint else iter(())

    def push(self, frame: av.VideoFrame | None) -> list[DerainedFrame]:
        is_skipped = bool(frame and self._frames_to_skip)
        self._frames_to_skip -= is_skipped
        # Replay at the pace of the source, so that the muxer does not queue the other streams.
        for role, packet in islice(self._logged_packets, len(self._writers) if is_skipped else None):
            writer = self._writers[role]
            assert isinstance(writer, VideoWriter)
            writer.replay_packet(self._index, packet)
        return [] if is_skipped else self._derainer.push(frame and self._format.convert_frame(frame))

    def write_frame(self, derained: DerainedFrame) -> None:
        self.frame_count += 1
        self.change_sum += derained.compute_mean_change()
        ends_segment = not self._is_live and self.frame_count % SEGMENT_FRAMES == 0
        for role, writer in self._writers.items():
            frame = derained.compute_rain_layer() if role == _RAIN else derained.compose_output(self._compare)
            packets = writer.write_frame(self._index, frame)
            packets += writer.write_frame(self._index, None) if ends_segment else []
            if self._checkpoint:
                self._checkpoint.log_packets(role, packets)
        if ends_segment and self._checkpoint:
            self._checkpoint.save(self.frame_count, self.change_sum, derained.states)


def _compute_resume_key(
    source: Path, derainer: Derainer, options: Options, mask: Array | None, outputs: list[object]
) -> str:
    """Hash everything that the encoded frames depend on."""
    paths = [source, *([Path(options.steady_model)] if options.steady_model else [])]
    stamps = [(str(path.resolve()), get_stamp(path)) for path in paths]
    model = [derainer.card, derainer.strength, derainer.dehaze, derainer.device, derainer.int8]
    settings = [options.steady, options.compare, options.codec, options.crf, options.start, options.duration]
    description = ascii([stamps, model, settings, outputs, version("derain"), av.__version__]).encode()
    return hashlib.sha256(description + (b"" if mask is None else mask.tobytes())).hexdigest()[:16]
