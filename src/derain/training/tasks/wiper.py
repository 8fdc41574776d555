"""The raindrop network's task."""

import math
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from derain.catalog import get_downsample_factor
from derain.networks.wiper import apply_correction
from derain.training.data.downsampled import DownsampledPairedBatches, DownsampledRenderedBatches
from derain.training.tasks.base import Forward, Losses
from derain.training.tasks.image import ImageBatch, ImageTask
from derain.utils.config import NonNegativeFloat, UnitFloat


@dataclass(frozen=True)
class RaindropLossSettings:
    """The keys of a recipe's `[loss]` table for this network."""

    verdict: NonNegativeFloat = 0.3
    dry: UnitFloat = 1.0


class RaindropTask(ImageTask):
    """Trains the maps and the classification head on downsampled images; exports `rainy` to `correction`."""

    loss_settings_class = RaindropLossSettings
    rendered_batches_class, paired_batches_class = DownsampledRenderedBatches, DownsampledPairedBatches
    unsupported_data_keys = ("clips", "decoys")
    has_early_exit = True

    def compute_losses(self, forward: Forward, batch: ImageBatch, step: int) -> Losses:
        (rainy, clean), estimate = batch, forward(batch.rainy)
        has_drops, logit = (rainy != clean).flatten(1).any(1).float(), estimate.logit.flatten()
        errors = (apply_correction(rainy, estimate.maps) - clean).square().mean((1, 2, 3))
        # The gate preserves rain-free images. Maps that must also preserve them remove less of each drop.
        weights = torch.maximum(has_drops, logit.detach().sigmoid()).clamp(min=self.settings.dry)
        return {
            "log_mse": (weights * torch.log1p(errors / 5e-4)).mean(),
            "verdict": self.settings.verdict * F.binary_cross_entropy_with_logits(logit, has_drops),
        }

    @classmethod
    def create_example_inputs(cls, batch_size: int, height: int, width: int) -> dict[str, Tensor]:
        sizes = (math.ceil(size / get_downsample_factor(height, width)) for size in (height, width))
        return super().create_example_inputs(batch_size, *sizes)

    @classmethod
    def select_outputs(cls, estimate: Any) -> dict[str, Tensor]:
        return {"correction": estimate.correction, "gate": estimate.gate}
