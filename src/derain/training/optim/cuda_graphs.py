"""Record a step's thousands of small GPU launches once, as a CUDA graph, and replay them as one."""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor

# These calls select kernels and compile, which a CUDA graph cannot capture.
_CALLS_BEFORE_RECORDING = 3


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    result: Any


class CudaGraphRunner:
    """Records one function for each variant and set of shapes. Disabled, or on a CPU, it only calls it."""

    def __init__(self, device: torch.device, *, enabled: bool) -> None:
        self._stream = torch.cuda.Stream(device) if enabled and device.type == "cuda" else None
        self._calls: Counter[Hashable] = Counter()
        self._recordings: dict[Hashable, _Recording] = {}

    def run(self, function: Callable[..., Any], variant: Hashable, *tensors: Tensor) -> Any:
        """Return `function(variant, *tensors)`. The next call overwrites the result.

        `function` must be the same in every call, and any other tensor that it uses must keep its address.
        """
        if self._stream is None:
            return function(variant, *tensors)
        key = (variant, *(tensor.shape for tensor in tensors))
        self._calls[key] += 1
        if self._calls[key] <= _CALLS_BEFORE_RECORDING:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                result = function(variant, *(tensor.clone() for tensor in tensors))
            torch.cuda.current_stream().wait_stream(self._stream)
            return result
        if key not in self._recordings:
            graph, inputs = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in tensors]
            # Another thread may be pinning the next batch.
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                self._recordings[key] = _Recording(graph, inputs, function(variant, *inputs))
        graph, inputs, result = self._recordings[key]
        torch._foreach_copy_(inputs, tensors)
        graph.replay()
        return result
