"""The rain classifier's task."""

from statistics import fmean
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from derain.datasets.images import RgbImage
from derain.networks import Network
from derain.training.data.loader import Batches
from derain.training.data.unpaired import UnpairedBatches
from derain.training.tasks.base import Forward, Losses, ValidationResult
from derain.training.tasks.image import ImageBatch, ImageTask


@torch.no_grad()
def predict_rain(classifier: Network, image: RgbImage) -> bool:
    """Classify one H x W x 3 uint8 image."""
    images = torch.tensor(image, device=next(classifier.parameters()).device).permute(2, 0, 1)[None] / 255
    return bool(classifier(classifier.pad_input(images)) > 0)


class ClassifierTask(ImageTask):
    """Cross-entropy; accuracy; exports `rainy` to `log_odds`."""

    data_sources = (*ImageTask.data_sources, "unpaired")

    def _open_rendered_batches(self) -> Batches:
        if self.recipe.data.source == "unpaired":
            return UnpairedBatches(self.recipe, self.context)
        return super()._open_rendered_batches()

    def get_graph_key(self, step: int) -> int:
        return step % 2

    def compute_losses(self, forward: Forward, batch: ImageBatch, step: int) -> Losses:
        rainy, clean = batch
        # Each sample contributes one of its two images, so the classifier never sees a pair.
        uses_rainy = (torch.arange(len(rainy), device=rainy.device) + step) % 2 == 0
        images = torch.where(uses_rainy[:, None, None, None], rainy, clean)
        has_rain = (images != clean).flatten(1).any(1)
        return {"cross_entropy": F.binary_cross_entropy_with_logits(forward(images), has_rain.float())}

    def validate(self, network: Network) -> ValidationResult:
        metrics = {}
        for name, pairs in self.datasets.items():
            correct = []
            for rainy, clean in (pair.read() for pair in pairs):
                correct.append(not predict_rain(network, clean))
                if rainy is not clean:
                    correct.append(predict_rain(network, rainy))
            metrics[f"accuracy/{name}"] = fmean(correct)
        return ValidationResult(metrics)

    @classmethod
    def compute_export_outputs(cls, network: Any, *inputs: Tensor) -> dict[str, Tensor]:
        return {"log_odds": network(network.pad_input(*inputs))}
