"""Open a model, and select its back end for a device."""

import ctypes
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

import numpy as np

from derain.backends.base import Backend
from derain.backends.onnx import OnnxBackend, open_model_file
from derain.backends.onnx_generic import GenericOnnxBackend
from derain.catalog import CARD_KEY, INT8_KEY, Card, locate_model, parse_card
from derain.errors import UsageError
from derain.imaging.arrays import Array

# Enough for the last call to be replayed from a CUDA graph.
_TRIAL_CALLS = 5


class Runner(Protocol):
    """A model with named inputs and outputs, as arrays on the host. It does not pad or tile."""

    def run(
        self, inputs: Mapping[str, Array], outputs: Sequence[str], threads: int | None = None
    ) -> list[Array]: ...


def open_runner(
    model: str | Path, device: str, threads: int | None, int8: bool = True
) -> tuple[Card, Runner]:
    """Return a model's card, and the model in ONNX Runtime for the `device` cpu or in PyTorch for cuda."""
    path = locate_model(model)
    session = open_model_file(path, threads)
    card = parse_card(session.metadata.get(CARD_KEY), path)
    if device == "cpu":
        return card, session.open_embedded(INT8_KEY) if int8 and INT8_KEY in session.metadata else session
    from derain.backends.torch import TorchRunner

    return card, TorchRunner(path, device)


def open_cpu_backend(model: str | Path, threads: int | None) -> OnnxBackend | GenericOnnxBackend:
    """Open a shipped model by name, or any ONNX model by path, with or without a card."""
    path = locate_model(model)
    session = open_model_file(path, threads)
    return OnnxBackend(model, session) if CARD_KEY in session.metadata else GenericOnnxBackend(path, session)


def select_backend(cpu_backend: Backend, device: str) -> Backend:
    """Return the back end for `device`: cpu, cuda, or auto, which is cuda if a GPU works."""
    if not isinstance(device, str) or device not in ("auto", "cpu", "cuda"):
        raise UsageError(f"device must be auto, cpu or cuda, not {device!r}")
    if device == "cpu":
        return cpu_backend
    with suppress(Exception) if device == "auto" else _report_device_errors(device):
        return _open_verified_gpu_backend(cpu_backend, device)
    return cpu_backend


def open_tensor_backend(cpu_backend: Backend, device: str) -> Backend:
    """Return the back end for tensors on the PyTorch `device`. A model without a card stays on the CPU."""
    if not isinstance(cpu_backend, OnnxBackend):
        return cpu_backend
    with _report_device_errors(device):
        return _open_device_backend(cpu_backend, device)


@contextmanager
def _report_device_errors(device: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # drivers, builds and GPUs fail in too many ways to list
        cause = str(error).strip().partition("\n")[0]
        if isinstance(error, ImportError):
            cause = f"{error.name} is missing; in derain's directory, run: pip install '.[gpu]'"
        raise UsageError(f"device {device}: {cause}") from None


def _open_device_backend(cpu_backend: Backend, device: str) -> Backend:
    from derain.backends.torch import DeviceBackend

    return DeviceBackend(Path(cpu_backend.name), device, device.startswith("cuda"))


def _open_verified_gpu_backend(cpu_backend: Backend, requested_device: str) -> Backend:
    if not isinstance(cpu_backend, OnnxBackend):
        raise RuntimeError(f"{cpu_backend.name} has no model card, so it runs only on the CPU")
    _check_driver()
    gpu_backend = _open_device_backend(cpu_backend, "cuda")
    reference = cpu_backend.without_int8()
    ramp = np.indices((48, 64, 3)).sum(0).astype(np.uint8) + 40
    for call in range(_TRIAL_CALLS):
        ramp[:, 9 * call] += 60
        actual, expected = (model.derain(ramp, 1, False)[0] for model in (gpu_backend, reference))
        if np.abs(actual.astype(int) - expected).max() > 3:
            raise RuntimeError("the GPU's results differ from the CPU's")
    gpu_backend.fork_fallback = cpu_backend if requested_device == "auto" else None
    return gpu_backend


def _check_driver() -> None:
    """Query the driver directly, since importing PyTorch takes seconds."""
    with suppress(OSError):
        if ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1").cuInit(0) == 0:
            return
    raise RuntimeError("this machine has no NVIDIA GPU with a working driver")
