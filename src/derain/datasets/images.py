"""List and read a data set's images and image pairs."""

from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import UnidentifiedImageError

from derain.datasets.decoding import decode_rgb
from derain.errors import DerainError
from derain.utils.files import list_visible_files

RgbImage = NDArray[np.uint8]
Half = Literal["left", "right"]

_EXTENSIONS = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff", ".avif")


def list_image_names(directory: Path) -> list[str]:
    """Return the images at any depth, as sorted paths relative to `directory`."""
    if not directory.is_dir():
        raise DerainError(f"{directory}: no such directory")
    return [name for name in list_visible_files(directory) if name.lower().endswith(_EXTENSIONS)]


def list_images(directory: Path) -> list[Path]:
    """Return the sorted paths of the images at any depth. Raises DerainError if there are none."""
    if not (names := list_image_names(directory)):
        raise DerainError(f"{directory}: contains no images ({', '.join(_EXTENSIONS)})")
    return [directory / name for name in names]


def read_rgb(path: str | Path) -> RgbImage:
    """Read an image upright, as H x W x 3 uint8. Raises DerainError with `path` and the cause."""
    try:
        return decode_rgb(Path(path))
    except UnidentifiedImageError:
        raise DerainError(f"{path}: not an image in a known format") from None
    except (OSError, RuntimeError, SyntaxError, ValueError) as error:
        raise DerainError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}") from None


class Pair(NamedTuple):
    """The paths of a rainy input and its target. They are equal for a rain-free or side-by-side image."""

    rainy: str
    clean: str
    rainy_half: Half | None = None  # of a side-by-side image

    @property
    def is_rain_free(self) -> bool:
        return self.rainy == self.clean and not self.rainy_half

    def read(self) -> tuple[RgbImage, RgbImage]:
        """Return the input and the target, each H x W x 3."""
        rainy = read_rgb(self.rainy)
        if self.rainy_half:
            if rainy.shape[1] % 2:
                raise DerainError(f"{self.rainy}: its width is odd, so it has no two equal halves")
            left, right = np.hsplit(rainy, 2)
            return (left, right) if self.rainy_half == "left" else (right, left)
        clean = rainy if self.is_rain_free else read_rgb(self.clean)
        check_same_size(self.rainy, rainy, self.clean, clean)
        return rainy, clean

    def read_clean(self) -> RgbImage:
        """Return the target alone."""
        return self.read()[1] if self.rainy_half else read_rgb(self.clean)


def check_same_size(name: str | Path, pixels: RgbImage, other_name: str, other: RgbImage) -> None:
    """Raise DerainError, with both names and sizes, if the two images differ in size."""
    if pixels.shape != other.shape:
        size, other_size = (f"{image.shape[1]}x{image.shape[0]}" for image in (pixels, other))
        raise DerainError(f"{name}: is {size}, but {other_name} is {other_size}")
