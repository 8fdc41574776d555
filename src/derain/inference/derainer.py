"""The public API: `Derainer` and `remove_rain`."""

import copy
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
from PIL import Image

from derain.backends.base import Backend
from derain.backends.devices import open_cpu_backend, open_tensor_backend, select_backend
from derain.catalog.capabilities import MAX_TILE_SIZE, MIN_TILE_SIZE
from derain.errors import UsageError
from derain.imaging.arrays import Array
from derain.inference.arguments import MAX_THREADS, validate_fraction, validate_integer
from derain.inference.batching import derain_arrays, derain_stream
from derain.inference.memory import report_out_of_memory
from derain.inference.pil_images import transform_pil_image
from derain.inference.pipeline import PipelineOptions
from derain.inference.tensors import derain_tensor, is_tensor
from derain.inference.tile_policy import TilePolicy

if TYPE_CHECKING:
    from torch import Tensor

ImageT = TypeVar("ImageT", Array, Image.Image, "Tensor")


class Derainer:
    """A model that is loaded once and called many times, from any thread or forked process.

    Args:
        model: A shipped model's name, or the path of an image-to-image ONNX file.
        strength: The fraction of the change to apply, from 0 to 1.
        tile: The largest side that is processed at once, without the halo.
        device: `cpu`, `cuda`, or `auto`, which is `cuda` if a GPU works.
        threads: The number of CPU threads. The default is all usable cores.
        dehaze: The fraction of the veil of distant rain to remove, from 0 to 1.
        int8: Whether a CPU runs the model's int8 graph, if it has one. False gives the float32 result.

    Attributes:
        card: The model's `catalog.Card`.
        notices: For a model without a card, one line for each assumption about it.

    Raises:
        DerainError: If the model is damaged; and its subclass UsageError, a ValueError, for an invalid
            argument here or in any method.
    """

    def __init__(
        self,
        model: str | Path = "best",
        *,
        strength: float = 1.0,
        tile: int | None = None,
        device: str = "auto",
        threads: int | None = None,
        dehaze: float = 0.0,
        int8: bool = True,
    ) -> None:
        tile = None if tile is None else validate_integer("tile", tile, MIN_TILE_SIZE, MAX_TILE_SIZE)
        threads = None if threads is None else validate_integer("threads", threads, 1, MAX_THREADS)
        self.strength = validate_fraction("strength", strength)
        self.dehaze = validate_fraction("dehaze", dehaze)
        with report_out_of_memory():
            cpu_backend = open_cpu_backend(model, threads)
        self._cpu_backend = cpu_backend = cpu_backend if int8 else cpu_backend.without_int8()
        self._backend = select_backend(cpu_backend, device)
        self._tensor_backends: dict[str, Backend] = {}
        self._tile_policy = TilePolicy(tile)
        self.device, self.int8 = self._backend.device, self._backend.is_int8
        self.card, self.threads, self.notices = cpu_backend.spec, cpu_backend.threads, cpu_backend.notices

    def __call__(self, image: ImageT, mask: Any = None) -> ImageT:
        """Return a derained copy of `image`, with the same type, shape, dtype and device.

        Args:
            image: A PIL image; an H x W, H x W x C or N x H x W x C array with 1 to 4 channels; or a
                C x H x W or N x C x H x W tensor with 1 or 3. RGB, as uint8, uint16 or float in [0, 1].
            mask: Upright H x W or N x H x W weights: bool, uint8, uint16, float in [0, 1], or a PIL image.
                White is derained, black is returned exactly, and gray scales the change.
        """
        if isinstance(image, Image.Image):
            return transform_pil_image(image, lambda pixels: self.in_place(pixels, mask=mask))
        if isinstance(image, np.ndarray):
            result = image.copy()
            self.in_place(result, mask=mask)
            return result
        if not is_tensor(image):
            raise UsageError(
                f"image must be a tensor, a NumPy array or a PIL image, not {type(image).__name__}"
            )
        backend = self._get_tensor_backend(image)
        with report_out_of_memory(backend.device):
            return derain_tensor(image, mask, backend, self._options)

    def in_place(self, image: Array, rain: Array | None = None, mask: Any = None) -> None:
        """Derain a writable array in place. `rain`, of the same shape and dtype, receives the rain layer."""
        derain_arrays(image, rain, mask, self._backend.get_process_backend(), self._options)

    def map(self, images: Iterable[Array]) -> Iterator[Array]:
        """Derain a stream of arrays, in order. Several run at once, and on a GPU in batches."""
        is_image = isinstance(images, np.ndarray) and (images.ndim < 3 or images.shape[2:] in ((3,), (4,)))
        if is_image or not isinstance(images, Iterable):
            raise UsageError(f"images must be an iterable of images, not one {type(images).__name__}")
        return derain_stream(images, self._backend.get_process_backend(), self._options)

    def at_strength(self, strength: float) -> Self:
        """Return the same loaded model with another `strength`."""
        return self._replace(strength=validate_fraction("strength", strength))

    def with_dehaze(self, dehaze: float) -> Self:
        """Return the same loaded model with another `dehaze`."""
        return self._replace(dehaze=validate_fraction("dehaze", dehaze))

    def _limit_tile(self, size: int) -> Self:
        """Return the same loaded model, with tiles of at most `size` pixels a side."""
        return self._replace(_tile_policy=replace(self._tile_policy, max_size=size))

    def shared_by(self, callers: int) -> Self:
        """Return the same loaded model, with its threads divided among `callers` simultaneous calls."""
        callers = validate_integer("callers", callers, 1, MAX_THREADS)
        return self._replace(_backend=self._backend.shared_by(callers))

    @property
    def _options(self) -> PipelineOptions:
        return PipelineOptions(self.strength, self.dehaze, self._tile_policy)

    def _replace(self, **attributes: Any) -> Self:
        other = copy.copy(self)
        vars(other).update(attributes)
        return other

    def _get_tensor_backend(self, tensor: "Tensor") -> Backend:
        backend, device = self._backend.get_process_backend(), str(tensor.device)
        if device == "cpu" or backend.is_on_device(tensor):
            return backend
        if device not in self._tensor_backends:
            self._tensor_backends[device] = open_tensor_backend(self._cpu_backend, device)
        return self._tensor_backends[device]


@cache
def _get_default_derainer() -> Derainer:
    return Derainer()


def remove_rain(image: ImageT, mask: Any = None) -> ImageT:
    """Derain `image` with the model `best`. See `Derainer.__call__` for the arguments."""
    return _get_default_derainer()(image, mask)
