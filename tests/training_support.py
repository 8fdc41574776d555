"""Helpers for the tests of networks, training and export."""

import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from derain.networks import build_network
from derain.training.distributed import DistributedContext
from derain.training.recipe import parse_recipe
from derain.training.tasks.image import ImageBatch

CPU = DistributedContext(torch.device("cpu"))


def make_short_options(steps, **training):
    overrides = {"steps": steps, "crops": 32, "batch": 2, "validations": 1} | training
    return [f"--set=training.{key}={value}" for key, value in overrides.items()]


def create_task(network, **tables):
    recipe = parse_recipe({"network": network, "training": {"steps": 1}} | tables)
    return recipe.get_task_class()(recipe, CPU)


def create_random_unet(stride, levels, head_kernel):
    """Build a seeded U-Net with a nonzero head. Each level is a width and a block count."""
    widths, blocks = zip(*levels, strict=True)
    torch.manual_seed(0)
    network = build_network(
        {"name": "unet", "stride": stride, "widths": widths, "blocks": blocks, "head_kernel": head_kernel}
    )
    network.head.reset_parameters()
    return network


def create_random_batch(task, size=2):
    clean = torch.rand(size, 3, 32, 32) / 2
    if task.batch_class is ImageBatch:
        return ImageBatch(clean + torch.rand(size, 1, 32, 32) / 2, clean)
    inputs = map(torch.rand_like, task.create_example_inputs(size, 32, 32).values())
    return task.batch_class(*inputs, clean[:, :1], clean[:, 1:, ::2, ::2])


def are_equal(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


def read_events(run):
    return EventAccumulator(run).Reload()


@torch.no_grad()
def derain_with(network, image):
    """One plain forward pass, independent of the inference pipeline."""
    clean = network(network.pad_input(torch.tensor(image).permute(2, 0, 1)[None] / 255)).clean
    pixels = (clean[0].clamp(0, 1) * 255).round().byte().permute(1, 2, 0)
    return pixels[: image.shape[0], : image.shape[1]].numpy()
