"""A clip from a fixed camera as a data set, with its temporal median as the target."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from derain.datasets.images import RgbImage
from derain.datasets.leakage import compute_thumbnail
from derain.errors import DerainError
from derain.media.video.reader import read_upright_frames

_MIN_FRAMES = 5
# The median of a longer clip uses evenly spaced frames that fit in this many bytes.
_MAX_MEDIAN_BYTES = 2**30


class Frame(NamedTuple):
    """One frame as a `Sample`. `rainy` is its name in tables and messages."""

    rainy: str
    image: RgbImage
    background: RgbImage

    def read(self) -> tuple[RgbImage, RgbImage]:
        return self.image, self.background


class Clip:
    """An iterable of frames. `background` is their temporal median, H x W x 3 uint8."""

    def __init__(self, path: Path) -> None:
        self._path, self._frame_count = path, 0
        frames: list[RgbImage] = []
        stride = 1
        for frame in self._read_frames():
            if self._frame_count % stride == 0:
                frames.append(frame)
            if len(frames) * frame.nbytes > _MAX_MEDIAN_BYTES and len(frames) >= 2 * _MIN_FRAMES:
                frames, stride = frames[::2], 2 * stride
            self._frame_count += 1
        if self._frame_count < _MIN_FRAMES:
            raise DerainError(f"{path}: a temporal median needs at least {_MIN_FRAMES} frames")
        rows = [np.median([frame[row] for frame in frames], axis=0) for row in range(len(frames[0]))]
        self.background: RgbImage = np.rint(rows).astype(np.uint8)
        reference = compute_thumbnail(self.background)
        self.has_motion = median(float(compute_thumbnail(frame) @ reference) for frame in frames) < 0.99

    def __len__(self) -> int:
        return self._frame_count

    def __iter__(self) -> Iterator[Frame]:
        for index, frame in enumerate(self._read_frames()):
            yield Frame(f"{self._path}, frame {index}", frame, self.background)

    def _read_frames(self) -> Iterator[RgbImage]:
        try:
            yield from read_upright_frames(self._path)
        except DerainError as error:
            raise DerainError(f"{self._path}: {error}") from None
