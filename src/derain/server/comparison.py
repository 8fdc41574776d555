"""A before/after video that browsers play, whatever the input's codec, depth or orientation."""

from collections.abc import Callable
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from derain.media.video.encoders import HDR_TRANSFERS
from derain.media.video.frame import read_orientation
from derain.media.video.reader import Track, open_video

# Of each half. Twice as wide is still within H.264 level 5.1, which phones decode.
_MAX_LONG_SIDE, _MAX_SHORT_SIDE = 1920, 1080
_ENCODERS = {
    ".mp4": ("libx264", {"preset": "superfast", "crf": "20"}),
    ".webm": ("libvpx-vp9", {"deadline": "realtime", "cpu-used": "8", "row-mt": "1", "b": "0", "crf": "26"}),
}
_TIME_BASE = Fraction(1, 1000)
_BT709 = 1  # a matrix code of ITU-T H.273


def probe_video(path: Path, max_megapixels: float) -> tuple[int, int, float | None]:
    """Return the upright width, height and duration in seconds. Raises TooLargeError for larger frames."""
    with open_video(path, max_megapixels=max_megapixels) as reader:
        frame = reader.main_track.first_frame
        return *_swap_if_rotated(frame, frame.width, frame.height), reader.duration


def write_comparison(
    before_path: Path,
    after_path: Path,
    output_path: Path,
    *,
    start: float | None,
    duration: float | None,
    progress: Callable[[int], None],
) -> None:
    """Write the first video streams of two files side by side: upright, 8-bit 4:2:0, square pixels, silent.

    Args:
        before_path: The input, for the left half.
        after_path: Its derained part, for the right half and the timestamps.
        output_path: Its extension selects H.264 (.mp4) or VP9 (.webm).
        start: Where the derained part begins in the input, in seconds.
        duration: The length of that part, in seconds.
        progress: Called with the number of frames written; it may raise to cancel.
    """
    with (
        open_video(before_path, start, duration) as before,
        open_video(after_path) as after,
        av.open(output_path, "w") as output,
    ):
        track = before.main_track
        width, height = _compute_display_size(track)
        codec, options = _ENCODERS[output_path.suffix]
        stream = output.add_stream(codec, track.rate, options)
        assert isinstance(stream, av.VideoStream)
        encoder, first = stream.codec_context, track.first_frame
        encoder.width, encoder.height, encoder.pix_fmt = 2 * width, height, "yuv420p"
        encoder.time_base, encoder.colorspace, encoder.color_range = _TIME_BASE, _BT709, ColorRange.MPEG
        if first.color_trc in HDR_TRANSFERS:
            encoder.color_trc, encoder.color_primaries = first.color_trc, first.color_primaries
        reformatter, pts = VideoReformatter(), -1
        sides = (
            reader.read_rgb_frames(*_swap_if_rotated(reader.main_track.first_frame, width, height))
            for reader in (before, after)
        )
        for count, ((_, left), (seconds, right)) in enumerate(zip(*sides, strict=False), 1):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(np.hstack([left, right])), "rgb24")
            frame.colorspace = _BT709
            frame = reformatter.reformat(
                frame, format="yuv420p", dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG
            )
            pts = max(pts + 1, round(seconds / _TIME_BASE))
            frame.pts, frame.time_base = pts, _TIME_BASE
            output.mux(stream.encode(frame))
            progress(count)
        output.mux(stream.encode(None))


def _swap_if_rotated(frame: av.VideoFrame, width: int, height: int) -> tuple[int, int]:
    return (height, width) if read_orientation(frame)[1] > 4 else (width, height)


def _compute_display_size(track: Track) -> tuple[int, int]:
    frame, sample_aspect_ratio = track.first_frame, (track.stream and track.stream.sample_aspect_ratio) or 1
    sides = float(frame.width * sample_aspect_ratio), frame.height
    scale = min(1, _MAX_LONG_SIDE / max(sides), _MAX_SHORT_SIDE / min(sides))
    return _swap_if_rotated(frame, *(max(2, 2 * round(side * scale / 2)) for side in sides))
