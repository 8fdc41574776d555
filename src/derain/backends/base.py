"""The interface between the inference pipeline and a runtime."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from derain.backends import numpy_ops
from derain.catalog import ModelSpec
from derain.errors import DerainError
from derain.imaging.arrays import Array, ChwArray, Result, blend_output

Pixels = Any  # an image of `numpy_ops`, or an image batch of `torch_ops`


class Backend(ABC):
    """A loaded model, which any thread may call. Methods raise MemoryError when an allocation fails."""

    spec: ModelSpec
    name: Path | str = "network"  # for error messages
    notices: tuple[str, ...] = ()  # what was assumed about a model without a card
    fork_fallback: "Backend | None" = None
    has_raindrop_stage = False
    is_int8 = False
    device = "cpu"
    threads = 1  # CPU threads per call
    concurrency = 1  # the number of threads that call it at once
    batch_pixels = 0  # images of equal size are stacked up to this pixel count

    def get_ops(self, image: Pixels) -> ModuleType:
        """Return the module of operations for `image`: `numpy_ops` or `torch_ops`."""
        return numpy_ops

    def shared_by(self, concurrency: int) -> Self:
        """Return the same model, configured for `concurrency` simultaneous calls."""
        shared = copy.copy(self)
        # Each caller acts as one of the runtime's threads, and more threads than cores only slow it.
        shared.concurrency, shared.threads = concurrency, max(1, self.threads - concurrency + 1)
        return shared

    def without_int8(self) -> Self:
        """Return the same model, which never runs a quantized graph."""
        return self

    def get_process_backend(self) -> "Backend":
        """Return this back end or, in a forked child that cannot use it, its `fork_fallback`."""
        return self

    def is_on_device(self, tensor: Any) -> bool:
        """Return whether the back end can process a PyTorch tensor without moving it."""
        return False

    def use_device(self) -> AbstractContextManager[Any]:
        """Return the context in which the pipeline runs on a tensor for which `is_on_device` holds."""
        return nullcontext()

    @abstractmethod
    def estimate(self, image: Array) -> tuple[ChwArray, ChwArray | None]:
        """Map an H x W x 1 or 3 image to the 3 x H x W clean image and, if estimated, rain layer."""

    def estimate_raindrops(self, downsampled: Pixels) -> Pixels:
        """Map 3 x h x w in [0, 1] to a 4 x h x w correction, if `has_raindrop_stage`."""
        raise NotImplementedError

    def derain(self, image: Pixels, strength: float, with_rain: bool) -> Result:
        """Run the streak network once. Returns new images with the shape and dtype of `image`."""
        clean, rain = self.estimate(image)
        self.check_finite(is_bounded(clean) and (rain is None or is_bounded(rain)))
        return blend_output(image, clean, rain, strength, with_rain)

    def run_on_device(
        self, images: list[Array], process: Callable[[Pixels], None], cache_key: Hashable
    ) -> list[Array] | None:
        """Upload uint8 RGB images of one size, `process` the batch in place, and download it.

        Returns None if the back end has no device memory. Calls with equal `cache_key` may be replayed.
        """
        return None

    def check_finite(self, is_finite: Any) -> None:
        """Raise a DerainError unless `is_finite`."""
        if not is_finite:
            raise DerainError(f"{self.name}: the model's output is not finite")


def is_bounded(values: Array) -> bool:
    """Return whether float32 `values` are finite, and stay so when scaled to 16 bits."""
    return bool(values.min() > -1e30 and values.max() < 1e30)
