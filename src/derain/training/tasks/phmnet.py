"""PHMNet's task. Equation numbers are the paper's."""

from dataclasses import dataclass
from typing import Any, Literal

import torch.nn.functional as F
from torch import Tensor

from derain.errors import UsageError
from derain.networks.vgg import load_vgg
from derain.training.distributed import DistributedContext
from derain.training.recipe import Recipe
from derain.training.ssim import compute_ssim
from derain.training.tasks.base import Forward, Losses
from derain.training.tasks.image import ImageBatch, ImageTask
from derain.training.weights import load_network
from derain.utils.config import NonNegativeFloat

EPSILON = 1e-3


@dataclass(frozen=True)
class PHMNetLossSettings:
    """The keys of a recipe's `[loss]` table for this network."""

    coarse: NonNegativeFloat = 1.0
    refined: NonNegativeFloat = 1.0
    ssim: NonNegativeFloat = 1.0
    physical: NonNegativeFloat = 2.0
    contrastive: NonNegativeFloat = 0.001
    features: Literal["classifier", "vgg"] = "classifier"
    feature_weights: str | None = None
    pooled_features: bool = False  # compare the input of the classifier's last layer, as in section 4.3


class PHMNetTask(ImageTask):
    """The loss of Eq. 7, with a frozen feature extractor for its contrastive term."""

    loss_settings_class = PHMNetLossSettings

    def __init__(self, recipe: Recipe, context: DistributedContext) -> None:
        super().__init__(recipe, context)
        source = self.settings.feature_weights
        if self.settings.contrastive and self.settings.features == "vgg":
            self._compute_feature_maps: Forward = load_vgg(source, "loss.feature_weights").to(context.device)
        elif self.settings.contrastive:
            classifier: Any = load_network(source or "rain-classifier").requires_grad_(False)
            if classifier.capabilities.purpose != "classifier":
                raise UsageError(f"loss.feature_weights: {source} is not a rain classifier")
            self._compute_feature_maps = classifier.to(context.device).forward_features

    def extract_features(self, images: Tensor) -> Tensor:
        """Compute F_PRnet of Eq. 10: N x C x H x W feature maps, or their N x C means."""
        maps = self._compute_feature_maps(images)
        return maps.mean((2, 3)) if self.settings.pooled_features else maps

    def compute_losses(self, forward: Forward, batch: ImageBatch, step: int) -> Losses:
        estimate, weights = forward(batch.rainy), self.settings
        terms = {
            "coarse": weights.coarse * F.l1_loss(estimate.coarse, batch.clean),  # Eq. 8
            "refined": weights.refined * F.l1_loss(estimate.clean, batch.clean),
            "ssim": weights.ssim * (1 - compute_ssim(estimate.clean, batch.clean)),
            "physical": weights.physical * F.l1_loss(estimate.coarse + estimate.rain, batch.rainy),  # Eq. 9
        }
        if weights.contrastive:
            contrastive = compute_contrastive_loss(self.extract_features, estimate.clean, batch)
            terms["contrastive"] = weights.contrastive * contrastive
        return terms


def compute_contrastive_loss(extract_features: Forward, output: Tensor, batch: ImageBatch) -> Tensor:
    """Compute Eq. 10. Samples with rainy == clean are excluded, because the positive equals the negative."""
    anchor, *references = (extract_features(images).flatten(1) for images in (output, *batch[::-1]))
    to_clean, to_rainy = (1 - F.cosine_similarity(anchor, reference) for reference in references)
    has_rain = (batch.rainy != batch.clean).flatten(1).any(1)
    return (has_rain * to_clean / (to_rainy + EPSILON)).sum() / has_rain.sum().clamp(min=1)
