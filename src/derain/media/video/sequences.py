"""Numbered images as the frames of a video."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from derain.errors import DerainError
from derain.imaging.arrays import Array
from derain.media.file_format import Format
from derain.media.formats import detect_format
from derain.media.image.decoded import DecodedImage
from derain.media.image.reader import ImageReader
from derain.media.image.writer import write_image
from derain.media.video.frame import Frame, FrameFormat, Planes
from derain.media.video.numbering import format_frame_name, group_numbered_frames
from derain.media.video.reader import MAX_MEGAPIXELS, Track
from derain.media.video.timeline import Window
from derain.utils.files import atomic_write

FRAME_RATE = Fraction(25)


def convert_image_to_frame(image: DecodedImage) -> Frame:
    """Return an image's upright gray or RGB channels as a frame. Floats become 16-bit."""
    pixels = image.upright[..., : 3 if image.pixels.shape[2] > 2 else 1]
    if pixels.dtype.kind == "f":
        pixels = np.rint(pixels.clip(0, 1) * 65535).astype(np.uint16)
    is_rgb = pixels.shape[2] == 3
    name = ("gbrp" if is_rgb else "gray") + ("16le" if pixels.itemsize == 2 else "")
    stored = av.VideoFrame(pixels.shape[1], pixels.shape[0], name)
    stored.time_base, stored.pts, stored.duration, stored.color_range = 1 / FRAME_RATE, 0, 1, 2
    frame = Frame(stored, FrameFormat(stored, name))
    for plane, channel in zip(frame.planes, (1, 2, 0) if is_rgb else (0,), strict=True):
        plane[...] = pixels[..., channel]
    return frame


def convert_planes_to_pixels(planes: Planes) -> Array:
    """Return the planes of a frame from `convert_image_to_frame` as H x W x 1 gray or H x W x 3 RGB."""
    return np.dstack([planes[2], planes[0], planes[1]] if len(planes) == 3 else planes)


def read_image_frames(paths: Iterable[Path]) -> Iterator[Frame]:
    """Yield images as frames. An error names its file."""
    for path in paths:
        try:
            yield convert_image_to_frame(ImageReader(path, detect_format(path), MAX_MEGAPIXELS).read())
        except DerainError as error:
            raise DerainError(f"{path.name}: {error}") from None


class ImageSequenceReader:
    """A directory of numbered images as one track at FRAME_RATE, with the interface of `VideoReader`."""

    def __init__(self, directory: Path, start: float | None = None, duration: float | None = None) -> None:
        clips = group_numbered_frames(directory.iterdir())
        if len(clips) != 1:
            raise DerainError(
                f"a video needs one sequence of numbered images, but the directory has {len(clips)}"
            )
        window = Window(0, start, duration)
        self._paths = [
            path for index, path in enumerate(clips[0]) if window.start <= index / FRAME_RATE < window.end
        ]
        if not self._paths:
            raise DerainError(f"no frame follows --start {start:g}, at {FRAME_RATE} frames per second")
        self.frame_count = len(self._paths)
        self.tracks = {0: Track(next(iter(self))[1], FRAME_RATE)}

    def __iter__(self) -> Iterator[tuple[int, av.VideoFrame]]:
        size = None
        for index, frame in enumerate(read_image_frames(self._paths)):
            if frame.format.size != (size := size or frame.format.size):
                raise DerainError(f"{self._paths[index].name}: its size differs from the first frame's")
            # Packed RGB is encoded as YUV, which every player shows.
            stored = (
                frame.stored.reformat(format=frame.format.rgb_name) if frame.format.is_rgb else frame.stored
            )
            stored.pts = index
            yield 0, stored

    def list_damaged_ranges(self) -> list[tuple[float, float]]:
        """Return no ranges: a damaged image raises."""
        return []


class ImageSequenceWriter:
    """Writes the track `index` as upright RGB images, numbered from 1 in a pattern such as `%06d.png`."""

    def __init__(self, pattern: Path, image_format: Format, index: int, overwrite: bool) -> None:
        self._pattern, self._format, self._index, self._overwrite = pattern, image_format, index, overwrite
        self._frame_count = self._existing_count = 0
        self._notices: set[str] = set()

    @property
    def notices(self) -> list[str]:
        """What was left out or skipped so far."""
        skipped = f"{self._existing_count} frames already existed; pass --overwrite to replace them"
        return sorted(self._notices) + [skipped] * bool(self._existing_count)

    def write_frame(self, index: int, frame: Frame | None) -> list[av.Packet]:
        """Write the next image, unless it exists."""
        if index != self._index:
            self._notices.add(f"video stream {index} is left out")
        elif frame:
            self._frame_count += 1
            path = format_frame_name(self._pattern, self._frame_count)
            if path.exists() and not self._overwrite:
                self._existing_count += 1
            else:
                with atomic_write(path, overwrite=self._overwrite) as temporary_path:
                    image = DecodedImage(np.ascontiguousarray(frame.to_rgb()), self._format)
                    self._notices.update(write_image(image, temporary_path, self._format))
        return []
