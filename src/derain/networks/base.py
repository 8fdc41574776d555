"""The base class of every network, and of image networks' outputs."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from derain.catalog import Capabilities


@dataclass(frozen=True)
class Estimate:
    """An image network's output. Subclasses add the auxiliary outputs that a loss needs.

    Attributes:
        clean: N x 3 x H x W, nominally in [0, 1] and not clipped.
        rain: The rain layer, of the same shape, if the network estimates it separately.
    """

    clean: Tensor
    rain: Tensor | None = None


@dataclass(frozen=True)
class EmptySettings:
    """The settings of a network or a loss that has none."""


class Network(nn.Module):
    """By default, `forward` maps N x 3 x H x W RGB images in [0, 1] to an `Estimate`.

    Attributes:
        settings_class: The dataclass that a recipe's `[network]` table is parsed into.
        training_task: The `module:Class` of its task. It is imported only for training and export.
        capabilities: What the inference pipeline and the exporter may do with it.
        size_multiple: H and W must be multiples of this.
        halo: The receptive-field radius in pixels. None means unbounded, so images are never tiled.
    """

    settings_class: ClassVar[type] = EmptySettings
    training_task: ClassVar[str] = "derain.training.tasks.image:ImageTask"
    capabilities = Capabilities()
    size_multiple = 1
    halo: int | None = None

    def __init__(self, settings: Any) -> None:
        super().__init__()
        self.settings = settings

    @classmethod
    def get_task_class(cls) -> Any:
        """Import the subclass of `training.tasks.base.Task` that `training_task` names."""
        return resolve_name(cls.training_task)

    def pad_input(self, images: Tensor) -> Tensor:
        """Pad N x C x H x W images at the bottom and right to a size that `forward` accepts.

        The padding is symmetric: a replicated edge looks rain-free, so the rain beside it would be kept.
        """
        for axis in (2, 3):
            size, multiple, min_size = images.shape[axis], self.size_multiple, self.capabilities.min_size
            # Division instead of a remainder: ONNX export has no remainder with Python's sign.
            padded_size = (torch.sym_max(size, min_size) + multiple - 1) // multiple * multiple
            indices = torch.arange(size, padded_size, device=images.device)
            phase = indices - indices // (2 * size) * (2 * size)
            mirrored = torch.minimum(phase, 2 * size - 1 - phase)
            images = torch.cat([images, images.index_select(axis, mirrored)], axis)
        return images
