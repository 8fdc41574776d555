"""The device that this process trains on, and its rank among the processes that `torchrun` started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

from derain.errors import UsageError


@dataclass(frozen=True)
class DistributedContext:
    """A process's device and rank, and the collective operations. With one process they do nothing."""

    device: torch.device
    rank: int = 0
    processes: int = 1
    winograd: bool = False  # our own kernels for 3x3 convolutions

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    def get_sample_indices(self, step: int, batch: int) -> range:
        """Return the indices of this process's samples in a step, counted from the start of the run."""
        return range(step * batch + self.rank, (step + 1) * batch, self.processes)

    def broadcast_from_main(self, value: Any) -> Any:
        values = [value]
        if self.processes > 1:
            dist.broadcast_object_list(values)
        return values[0]

    def all_reduce_mean(self, value: torch.Tensor) -> torch.Tensor:
        if self.processes > 1:
            dist.all_reduce(value)
        return value / self.processes

    def get_autocast_dtype(self, precision: str) -> torch.dtype:
        """Return the autocast dtype for a value of `training.precision`."""
        if self.winograd:
            if precision not in ("auto", "float32"):
                raise UsageError(f"--winograd computes in float32, but training.precision is {precision}")
            return torch.float32
        if precision != "auto":
            return getattr(torch, precision)
        if self.device.type == "cuda":
            has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
            return torch.bfloat16 if has_bfloat16 else torch.float16
        # Where the CPU has instructions for it, bfloat16 nearly halves a step; elsewhere it is far slower.
        return torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32

    def describe(self) -> str:
        """Describe the hardware, for the model card."""
        name = f"{torch.cpu.get_capabilities().get('cpu_name', 'CPU')}, threads: {torch.get_num_threads()}"
        if self.device.type == "cuda":
            name = torch.cuda.get_device_name(self.device)
        name += ", Winograd" if self.winograd else ""
        return name if self.processes == 1 else f"{self.processes} x {name}"


@contextmanager
def open_distributed_context(device: str, winograd: bool = False) -> Iterator[DistributedContext]:
    """Select the device (auto, cpu or cuda), and join the process group if `torchrun` made one."""
    if device == "cuda" and not torch.cuda.is_available():
        raise UsageError("--device cuda: PyTorch finds no GPU on this machine")
    if device == "cuda" and winograd:
        raise UsageError("--winograd trains on the CPU, so it can't be combined with --device cuda")
    selected = torch.device("cpu")
    if device != "cpu" and not winograd and torch.cuda.is_available():
        selected = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(selected)
        torch.backends.cudnn.benchmark = True
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield DistributedContext(selected, winograd=winograd)
        return
    dist.init_process_group("nccl" if selected.type == "cuda" else "gloo")
    try:
        yield DistributedContext(selected, dist.get_rank(), dist.get_world_size(), winograd)
    finally:
        dist.destroy_process_group()
