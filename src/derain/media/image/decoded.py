"""A decoded image, and the interface of the decoders."""

import mmap
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from derain.errors import DerainError, TooLargeError
from derain.imaging.arrays import Array
from derain.imaging.orientation import get_upright_view
from derain.media.formats import Format
from derain.media.image.metadata import Metadata

MAX_MEGAPIXELS = 500


@dataclass(frozen=True)
class DecodedImage:
    """Pixels as the file stores them, with the file's metadata.

    Attributes:
        pixels: H x W x C, uint8, uint16 or float32 in [0, 1]: gray or RGB, then any straight alpha.
        format: The source's format.
        lossless: Whether the source was stored without loss.
        bit_depth: Bits per sample in an AVIF or HEIC source. 10 and 12 are shifted up to fill uint16.
        orientation: The EXIF orientation of `pixels`, from 1 to 8.
        extra_channels: H x W x K, the channels of a TIFF that are neither color nor alpha.
        is_copyable: Whether the source file can stand for an output with the same pixels. It cannot if its
            color mode was converted, or if it declares an item that it lacks.
    """

    pixels: Array
    format: Format
    metadata: Metadata = field(default_factory=Metadata)
    lossless: bool = True
    bit_depth: int | None = None
    orientation: int = 1
    extra_channels: Array | None = None
    is_copyable: bool = True

    @property
    def upright(self) -> Array:
        """A writable view of `pixels`, as a viewer shows them."""
        return get_upright_view(self.pixels, self.orientation)

    @property
    def has_alpha(self) -> bool:
        return self.pixels.shape[2] in (2, 4)

    def with_upright_pixels(self, upright: Array) -> Self:
        """Return a copy with the pixels `upright`, which have the upright size or a multiple of its width."""
        height, width = upright.shape[:2]
        metadata, extra_channels = self.metadata, self.extra_channels
        if self.orientation != 1 or (height, width) != self.pixels.shape[:2]:
            metadata = metadata.with_upright_geometry(width, height, is_transposed=self.orientation > 4)
        if extra_channels is not None:
            extra_channels = get_upright_view(extra_channels, self.orientation)
            extra_channels = np.tile(extra_channels, (1, width // extra_channels.shape[1], 1))
        pixels = np.ascontiguousarray(upright)
        return replace(self, pixels=pixels, orientation=1, metadata=metadata, extra_channels=extra_channels)


class Decoder(ABC):
    """The decoder of one format. Its constructor reads the file's header, and no pixels."""

    size: tuple[int, int]  # width and height
    is_multiframe = False

    @abstractmethod
    def __init__(self, path: Path) -> None: ...

    @abstractmethod
    def decode(self) -> DecodedImage:
        """Decode the main image."""


class CorruptImageError(DerainError):
    """An image file cannot be decoded."""

    def __init__(self, file_format: Format, cause: object) -> None:
        super().__init__(f"corrupt or truncated {file_format.name}: {' '.join(str(cause).split())}")


def check_size(width: int, height: int, megapixels: float = MAX_MEGAPIXELS) -> None:
    """Raise TooLargeError if `width` x `height` exceeds `megapixels`."""
    if width * height > megapixels * 1e6:
        raise TooLargeError(f"{width}x{height} is past the limit of {megapixels:g} megapixels")


def map_file(path: Path) -> mmap.mmap:
    """Map a file read-only, so that parsing its structure does not load its pixel data."""
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
