"""Transfer uint8 images to a device and back, and replay repeated work as a CUDA graph."""

import threading
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from derain.backends.torch_ops import to_image
from derain.imaging.arrays import Array

# A shape that repeats this often is a video's, and worth capturing.
_CALLS_BEFORE_GRAPH = 3
# Held while kernels are queued, not while they run: graph capture excludes other launches.
LAUNCH_LOCK = threading.Lock()


class StreamWorker:
    """One thread's CUDA stream and pinned buffers, so that its transfers overlap other threads' kernels.

    Args:
        shape: N x H x W x 3. The transfers are uint8, a quarter of the size of float32.
        process: Modifies a `torch_ops` image batch in place.
    """

    def __init__(self, shape: tuple[int, ...], device: str, process: Callable[[Tensor], None]) -> None:
        is_gpu = device == "cuda"
        with LAUNCH_LOCK:
            self._stream = torch.cuda.Stream() if is_gpu else None
            self._host_buffer = torch.empty(shape, dtype=torch.uint8, pin_memory=is_gpu)
            self._is_finite = torch.empty((), dtype=torch.bool, pin_memory=is_gpu)
            self._input = torch.empty(shape, dtype=torch.uint8, device=device)
        self._process, self._call_count = process, 0
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, images: list[Array]) -> tuple[list[Array], bool]:
        """Return the processed images, and whether all values were finite."""
        np.stack(images, out=self._host_buffer.numpy())
        with LAUNCH_LOCK, torch.cuda.stream(self._stream):
            self._input.copy_(self._host_buffer, non_blocking=True)
            for host, result in zip((self._host_buffer, self._is_finite), self._launch(), strict=True):
                host.copy_(result, non_blocking=True)
            event = self._stream.record_event() if self._stream else None
        if event:
            event.synchronize()
        return list(self._host_buffer.numpy().copy()), bool(self._is_finite)

    def _launch(self) -> tuple[Tensor, Tensor]:
        self._call_count += 1
        if not self._stream or self._call_count <= _CALLS_BEFORE_GRAPH:
            return self._compute()
        if not self._graph:
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._outputs = self._compute()
        self._graph.replay()
        return self._outputs

    def _compute(self) -> tuple[Tensor, Tensor]:
        batch = self._input / 255
        self._process(to_image(batch.permute(0, 3, 1, 2)))
        is_finite = batch.sum().isfinite()
        return batch.mul_(255).round_().byte(), is_finite
