"""The temporal architecture of runs and models that were stored before release 0.2.0."""

from dataclasses import dataclass

import torch
from torch import Tensor

from derain.catalog import Capabilities
from derain.networks.base import Network
from derain.networks.temporal import RecurrentFusionNet, TemporalEstimate
from derain.networks.unet import GatedUNet, UNetSettings
from derain.utils.config import PositiveInt


@dataclass(frozen=True)
class SteadierSettings:
    """The `[network]` table of `steadier`. `widths` has each level's channel count."""

    widths: tuple[PositiveInt, ...] = (16, 24, 32)

    def __post_init__(self) -> None:
        if not self.widths:
            raise ValueError("widths must have one entry for each level")


class PreviousFrameBlendNet(Network):
    """Blends the derained luma with the previous output's. It ignores chroma and the next frame."""

    settings_class = SteadierSettings
    training_task = RecurrentFusionNet.training_task

    def __init__(self, settings: SteadierSettings) -> None:
        super().__init__(settings)
        blocks = (1,) * len(settings.widths)
        self.body = body = GatedUNet(UNetSettings(2, settings.widths, blocks, head_kernel=1))
        self.size_multiple, self.halo = body.size_multiple, body.halo
        self.capabilities = Capabilities("temporal", body.capabilities.min_size)

    def forward(self, lumas: Tensor, chromas: Tensor, has_next: Tensor) -> TemporalEstimate:
        """Take the inputs of `RecurrentFusionNet.forward`."""
        derained = lumas[:, 1:2]
        differences = lumas[:, ::2] - derained
        evidence = 6 * differences * (differences.abs() + 0.01).rsqrt()
        weight = 0.1 + self.body.forward_features(torch.cat([4 * derained - 2, evidence], dim=1))[:, :1] / 4
        # The clamp leaks gradient, or weights that all reach 0 early would stay there.
        weight = weight.clamp(0, 1) + 0.1 * (weight - weight.detach())
        return TemporalEstimate(derained + weight * differences[:, 1:], chromas[:, 2:4])
