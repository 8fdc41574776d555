"""Train 3x3 convolutions on a CPU core with the kernels in winograd.cpp, compiled on first use."""

import ctypes
import math
import subprocess
import tempfile
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from derain.errors import UsageError

_MIN_LANES, _AVX512_LANES = 8, 16
_KERNEL_TRANSFORM_1D = ((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 24))


class _Shape(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int) for name in ("count", "height", "width", "inputs", "outputs"))


def use_winograd(network: nn.Module) -> None:
    """Compute the eligible convolutions with Winograd kernels. Their weights and results stay the same."""
    for conv in network.modules():
        if not isinstance(conv, nn.Conv2d) or math.gcd(conv.in_channels, conv.out_channels) % _MIN_LANES:
            continue
        form = (conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups, conv.padding_mode)
        if form == ((3, 3), (1, 1), (1, 1), (1, 1), 1, "zeros") and conv.bias is not None:
            _load_kernels(_get_lane_count(conv.in_channels, conv.out_channels))
            conv.forward = partial(_convolve, conv)  # type: ignore[method-assign]


def _convolve(conv: nn.Conv2d, input: Tensor) -> Any:
    return _Convolution.apply(input.contiguous(memory_format=torch.channels_last), conv.weight, conv.bias)


@cache
def _get_lane_count(inputs: int, outputs: int) -> int:
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return _AVX512_LANES if has_avx512 and math.gcd(inputs, outputs) % _AVX512_LANES == 0 else _MIN_LANES


@cache
def _load_kernels(lane_count: int) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as directory:
        source, library = Path(__file__).with_suffix(".cpp"), Path(directory) / "winograd.so"
        flags = ["-std=gnu++17", "-O3", "-march=native", "-fno-strict-aliasing", "-shared", "-fPIC"]
        flags.append(f"-DLANES={lane_count}")
        try:
            subprocess.run(["c++", *flags, source, "-o", library], check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise UsageError("--winograd needs a working C++ compiler named c++, such as GCC's") from error
        return ctypes.CDLL(str(library))


@cache
def _get_kernel_transform() -> Tensor:
    transform = torch.tensor(_KERNEL_TRANSFORM_1D) / 24
    return torch.kron(transform, transform)


def _call_kernel(name: str, input: Tensor, outputs: int, *others: Tensor) -> None:
    count, inputs, height, width = input.shape
    pointers = (ctypes.c_void_p(tensor.data_ptr()) for tensor in (input, *others))
    kernels = _load_kernels(_get_lane_count(inputs, outputs))
    getattr(kernels, name)(_Shape(count, height, width, inputs, outputs), *pointers)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, input: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(input, weight)
        shape = (len(input), len(weight), *input.shape[2:])
        output = torch.empty(shape, memory_format=torch.channels_last)
        kernels = _get_kernel_transform() @ weight.permute(2, 3, 1, 0).reshape(9, -1)
        _call_kernel("forward", input, len(weight), kernels, bias, output)
        return output

    @staticmethod
    def backward(context: Any, grad_output: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        input, weight = context.saved_tensors
        outputs, inputs = weight.shape[:2]
        transposed = _get_kernel_transform() @ weight.permute(2, 3, 0, 1).reshape(9, -1)
        grad_output = grad_output.contiguous(memory_format=torch.channels_last)
        grad_input, grad_kernels = torch.zeros_like(input), torch.zeros_like(transposed)
        grad_bias = torch.zeros(outputs)
        _call_kernel("backward", input, outputs, transposed, grad_output, grad_input, grad_kernels, grad_bias)
        grad_weight = (_get_kernel_transform().T @ grad_kernels).view(3, 3, inputs, outputs)
        return grad_input, grad_weight.permute(3, 2, 0, 1), grad_bias
