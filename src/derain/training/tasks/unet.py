"""The gated U-Net's task."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from derain.tensor_ops.color import compute_luma
from derain.training.ssim import compute_ssim
from derain.training.tasks.base import Forward, Losses
from derain.training.tasks.image import ImageBatch, ImageTask
from derain.utils.config import NonNegativeFloat, NonNegativeInt, PositiveFloat

_RAIN_FREE_LIMIT, _FAINT_RAIN_LIMIT = 3.5 / 255, 20 / 255


@dataclass(frozen=True)
class UNetLossSettings:
    """The keys of a recipe's `[loss]` table for this network."""

    log_mse: NonNegativeFloat = 0.05
    error_floor: PositiveFloat = 2.5e-4
    ssim: NonNegativeFloat = 0.3
    l1: NonNegativeFloat = 0.2
    flat: NonNegativeFloat = 1.5
    preservation: NonNegativeFloat = 0.0
    open_gate_steps: NonNegativeInt = 1500


class UNetTask(ImageTask):
    """Log-MSE, SSIM and L1, with the gate bypassed for the first `open_gate_steps` steps.

    A run that starts from trained weights never bypasses it: their correction is useless without their gate.
    """

    loss_settings_class = UNetLossSettings

    @property
    def _bypass_steps(self) -> int:
        return 0 if self.recipe.start_from else self.settings.open_gate_steps

    def get_graph_key(self, step: int) -> int:
        return 0 if step < self._bypass_steps else self._bypass_steps

    def compute_losses(self, forward: Forward, batch: ImageBatch, step: int) -> Losses:
        (rainy, clean), estimate = batch, forward(batch.rainy)
        # A gate that trains before the correction is useful saturates at 0, and never recovers.
        output = rainy + estimate.ungated_correction if step < self._bypass_steps else estimate.clean
        # The logarithm weights a decibel equally in light and heavy rain.
        errors = (output - clean).square().mean((1, 2, 3))
        is_flat = (rainy == clean[:, :, :1, :1]).flatten(1).all(1)
        terms = {
            # The maximum error of a constant image is in a corner, where a mean would miss it.
            "flat": self.settings.flat * (is_flat * (output - clean).abs().amax((1, 2, 3))).mean(),
            "log_mse": self.settings.log_mse * torch.log1p(errors / self.settings.error_floor).mean(),
            "ssim": self.settings.ssim * (1 - compute_ssim(compute_luma(output), compute_luma(clean))),
            # The other gradients vanish within a level or two of the target, where rain-free pixels are.
            "l1": self.settings.l1 * (output - clean).abs().mean(),
        }
        if weight := self.settings.preservation:
            terms["preservation"] = weight * compute_preservation_loss(output, rainy, clean)
        return terms


def compute_preservation_loss(output: Tensor, rainy: Tensor, clean: Tensor) -> Tensor:
    """Return the mean absolute change of N x 3 x H x W images that the rain does not justify.

    Squared error alone smooths whatever the network cannot tell from rain. With no rain in a pixel's 3x3
    neighborhood, any change counts. In faint rain, the part outside the range from input to target counts.
    """
    rain = F.max_pool2d((rainy - clean).abs().amax(1, keepdim=True), 3, 1, 1)
    target = torch.where(rain < _RAIN_FREE_LIMIT, rainy, clean)
    nearest = output.detach().clamp(torch.minimum(rainy, target), torch.maximum(rainy, target))
    weights = ((_FAINT_RAIN_LIMIT - rain) / (_FAINT_RAIN_LIMIT - _RAIN_FREE_LIMIT)).clamp(0, 1)
    return (weights * (output - nearest).abs()).mean()
