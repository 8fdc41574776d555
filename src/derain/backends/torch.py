"""The PyTorch back end, for a GPU and for validation during training."""

import os
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from derain.backends import numpy_ops, torch_ops
from derain.backends.base import Backend, Pixels, is_bounded
from derain.backends.cuda_streams import LAUNCH_LOCK, StreamWorker
from derain.catalog import ModelSpec
from derain.errors import DerainError
from derain.imaging.arrays import Array, ChwArray, Result, to_chw
from derain.networks import Network, restore_network
from derain.networks.exported import ExportedModel, read_exported


class TorchBackend(Backend):
    """Networks in memory, which it neither moves nor modifies.

    Args:
        network: The streak network.
        raindrop_network: The network of the raindrop stage, on the same device. It runs in float32.
        half: Whether the streak network runs under float16 autocast.
    """

    def __init__(
        self, spec: ModelSpec, network: Network, raindrop_network: Network | None = None, half: bool = False
    ) -> None:
        self.spec, self._network, self._raindrop_network = spec, network, raindrop_network
        self.has_raindrop_stage, self._half = raindrop_network is not None, half
        self._device = next(network.parameters()).device
        self.device = self._device.type

    def get_ops(self, image: Pixels) -> ModuleType:
        return torch_ops if isinstance(image, Tensor) else numpy_ops

    def is_on_device(self, tensor: Tensor) -> bool:
        return tensor.device == self._device

    @contextmanager
    def use_device(self) -> Iterator[None]:
        with translate_memory_errors(), LAUNCH_LOCK:
            yield

    def estimate(self, image: Array) -> tuple[ChwArray, ChwArray | None]:
        clean, rain = self._run_on_array(self._network, to_chw(image), ["clean", "rain"], self._half)
        return clean, rain

    def estimate_raindrops(self, downsampled: Pixels) -> Pixels:
        if isinstance(downsampled, Tensor):
            return self._run(self._raindrop_network, downsampled, ["correction"])[0]
        (correction,) = self._run_on_array(self._raindrop_network, downsampled, ["correction"])
        self.check_finite(is_bounded(correction))
        return correction

    def derain(self, image: Pixels, strength: float, with_rain: bool) -> Result:
        if isinstance(image, Tensor):
            (clean,) = self._run(self._network, torch_ops.to_chw(image), ["clean"], self._half)
            return image.lerp(torch_ops.clamp(torch_ops.to_image(clean)), strength), None  # type: ignore[return-value]

        def process(batch: Pixels) -> None:
            batch[...] = self.derain(batch, strength, False)[0]

        is_rgb8 = image.dtype == np.uint8 and image.shape[2] == 3
        if is_rgb8 and not with_rain and (results := self.run_on_device([image], process, strength)):
            return results[0], None
        return super().derain(image, strength, with_rain)

    def _run_on_array(self, network: Any, rainy: ChwArray, names: list[str], half: bool = False) -> list[Any]:
        with self.use_device():
            outputs = self._run(network, torch.from_numpy(rainy)[None].to(self._device), names, half)
            return [None if output is None else output[0].cpu().numpy() for output in outputs]

    def _run(self, network: Any, rainy: Tensor, names: list[str], half: bool = False) -> list[Any]:
        # A CUDA graph cannot hold autocast's cached weights.
        autocast = torch.autocast(self.device, torch.float16, cache_enabled=False) if half else nullcontext()
        with translate_memory_errors(), torch.no_grad(), autocast:
            result = network(network.pad_input(rainy).contiguous(memory_format=torch.channels_last))
        height, width = rainy.shape[2:]
        outputs = (getattr(result, name) for name in names)
        return [None if output is None else output[..., :height, :width].float() for output in outputs]


class DeviceBackend(TorchBackend):
    """An exported model's weights on `device`, with batched transfers and CUDA graphs."""

    batch_pixels = 4_200_000

    def __init__(self, path: Path, device: str, half: bool = True) -> None:
        card, _, stage = model = read_exported(path)
        raindrop_network = _restore_on_device(read_exported(path, stage), path, device) if stage else None
        super().__init__(card, _restore_on_device(model, path, device), raindrop_network, half)
        self.name, self._workers, self._pid = path, threading.local(), os.getpid()

    def get_process_backend(self) -> Backend:
        if os.getpid() == self._pid:
            return self
        if not self.fork_fallback:
            raise DerainError("CUDA is not available in a forked process; create the Derainer in the worker")
        return self.fork_fallback

    def run_on_device(
        self, images: list[Array], process: Callable[[Pixels], None], cache_key: Hashable
    ) -> list[Array]:
        shape = (len(images), *images[0].shape)
        with translate_memory_errors():
            # Removed while in use, so that a worker that fails is released with its memory.
            key, worker = self._workers.__dict__.pop("last", (None, None))
            if key != (shape, cache_key):
                worker = StreamWorker(shape, self.device, process)
            results, is_finite = worker(images)
            self._workers.last = (shape, cache_key), worker
        self.check_finite(is_finite)
        return results


class TorchRunner:
    """An exported model with named inputs on `device`, in float32. It has `OnnxSession`'s `run` method."""

    def __init__(self, path: Path, device: str) -> None:
        self._network, self._device = _restore_on_device(read_exported(path), path, device), device

    def run(
        self, inputs: Mapping[str, Array], outputs: Sequence[str], threads: int | None = None
    ) -> list[Array]:
        """Pass `inputs` to the network as keyword arguments, and return its result's `outputs` attributes."""
        with translate_memory_errors(), LAUNCH_LOCK:
            tensors = {name: torch.from_numpy(inputs[name].copy()).to(self._device) for name in inputs}
            result = self._network(**tensors)
            return [getattr(result, name).cpu().numpy() for name in outputs]


def _restore_on_device(model: ExportedModel, path: Path, device: str) -> Network:
    network = restore_network(model.card.network, model.weights, path).requires_grad_(False)
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


@contextmanager
def translate_memory_errors() -> Iterator[None]:
    """Raise PyTorch's out-of-memory errors as MemoryError."""
    try:
        yield
    except RuntimeError as error:
        # The CPU allocator raises a plain RuntimeError.
        if isinstance(error, torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error):
            raise MemoryError("PyTorch is out of memory") from None
        raise
