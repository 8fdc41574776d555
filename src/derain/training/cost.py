"""Measure what a network costs to run, and reject a recipe that cannot fit in this machine."""

import math
import os
from contextlib import suppress
from typing import NamedTuple

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from derain.catalog import ModelSpec
from derain.errors import UsageError
from derain.networks import Network, build_network
from derain.training.distributed import DistributedContext
from derain.training.recipe import Recipe
from derain.utils.cores import count_usable_cores

# The number of values in a tile's largest layer. A few such layers are in memory at once.
_MAX_LAYER_SIZE = 12_000_000
_MIN_DEFAULT_TILE = 320
_MAX_HALO = 4096  # a card's limit
_BYTES_PER_PARAMETER = 20  # float32 weight, gradient, average and two moments
_BATCH_BYTES_PER_PIXEL = 48  # float32 RGB input, target, output and output gradient


class _Profile(NamedTuple):
    flops: int
    max_layer_size: float  # values per input pixel
    saved_size: float  # values per input pixel that the convolutions save for the backward pass


@torch.no_grad()
def _profile(network: Network, height: int, width: int) -> _Profile:
    task, device = network.get_task_class(), next(network.parameters()).device
    inputs = [tensor.to(device) for tensor in task.create_example_inputs(1, height, width).values()]
    padded = network.pad_input(inputs[0])
    sizes: list[int] = []
    hooks = [
        conv.register_forward_hook(lambda _, args, output: sizes.extend([args[0].numel(), output.numel()]))
        for conv in network.modules()
        if isinstance(conv, nn.Conv2d)
    ]
    with FlopCounterMode(display=False) as counter:
        task.compute_export_outputs(network, *inputs)
    for hook in hooks:
        hook.remove()
    pixel_count, max_size = padded[0, 0].numel(), max([padded.numel(), *sizes])
    return _Profile(counter.get_total_flops(), max_size / pixel_count, sum(sizes[::2]) / pixel_count)


def compute_model_spec(network: Network) -> ModelSpec:
    """Measure the multiply-adds for a 481x321 image, and derive the default tile from the largest layer."""
    profile = _profile(network, 321, 481)
    size = math.isqrt(int(_MAX_LAYER_SIZE / profile.max_layer_size)) - 2 * (network.halo or 0)
    return ModelSpec(
        capabilities=network.capabilities,
        size_multiple=network.size_multiple,
        halo=network.halo,
        tile=max(_MIN_DEFAULT_TILE, size // 64 * 64),
        gmac=round(profile.flops / 2e9, 3),
    )


def get_total_memory(device: torch.device) -> float:
    """Return the device's memory in bytes, or infinity where the system does not report it."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else math.inf


def check_resources(recipe: Recipe, context: DistributedContext) -> None:
    """Raise UsageError if a lower bound of the recipe's memory exceeds the device's. Nothing is allocated."""
    training, data, memory = recipe.training, recipe.data, get_total_memory(context.device)
    if data.workers > (max_workers := max(128, 16 * count_usable_cores())):
        raise UsageError(f"data.workers must be at most {max_workers} on this machine, not {data.workers}")
    crop, bytes_per_pixel = max(training.crops), float(_BATCH_BYTES_PER_PIXEL)
    # The meta device cannot run a network that reads tensor values; its batch alone is then the bound.
    with suppress(RuntimeError):
        with torch.device("meta"):
            network = build_network(recipe.network, memory / _BYTES_PER_PARAMETER).eval()
        if (halo := network.halo or 0) > _MAX_HALO:
            raise UsageError(
                f"network: {network.settings} has a halo of {halo} pixels; the limit is {_MAX_HALO}"
            )
        dtype = context.get_autocast_dtype(training.precision)
        bytes_per_pixel += dtype.itemsize * _profile(network, 128, 128).saved_size
    step_bytes = bytes_per_pixel * training.batch / context.processes * crop**2
    for key, size in (
        (f"training.batch = {training.batch}", step_bytes),
        (f"data.pool = {data.pool}", 6 * data.pool * crop**2),
    ):
        if size > memory:
            raise UsageError(
                f"{key} with training.crops of {crop} needs at least {size / 2**30:,.0f} GiB, "
                f"and the device has {memory / 2**30:.0f} GiB"
            )
