"""DAMNet's task."""

from dataclasses import dataclass

import torch.nn.functional as F

from derain.training.ssim import compute_ssim
from derain.training.tasks.base import Forward, Losses
from derain.training.tasks.image import ImageBatch, ImageTask
from derain.utils.config import NonNegativeFloat


@dataclass(frozen=True)
class DAMNetLossSettings:
    """The keys of a recipe's `[loss]` table for this network."""

    head_ssim: NonNegativeFloat = 0.1
    final_ssim: NonNegativeFloat = 0.5
    mse: NonNegativeFloat = 1.0
    l1: NonNegativeFloat = 0.0  # not in Eq. 6: EfDeRain's loss, for Table 6's finalLoss


class DAMNetTask(ImageTask):
    """The joint loss of Eq. 6, plus the constant that makes its minimum 0."""

    loss_settings_class = DAMNetLossSettings

    def compute_losses(self, forward: Forward, batch: ImageBatch, step: int) -> Losses:
        estimate, clean = forward(batch.rainy), batch.clean
        terms = {
            "final_ssim": self.settings.final_ssim * (1 - compute_ssim(estimate.clean, clean)),
            "mse": self.settings.mse * F.mse_loss(estimate.clean, clean),
        }
        if self.settings.l1:
            terms["l1"] = self.settings.l1 * F.l1_loss(estimate.clean, clean)
        for index, head in enumerate(estimate.heads if self.settings.head_ssim else ()):
            terms[f"head_ssim_{index}"] = self.settings.head_ssim * (1 - compute_ssim(head, clean))
        return terms
