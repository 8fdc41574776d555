"""The Inception-style rain/clear classifier whose features PHMNet's contrastive term compares."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from derain.catalog import Capabilities
from derain.networks.base import Network
from derain.utils.config import PositiveInt


@dataclass(frozen=True)
class ClassifierSettings:
    """The `[network]` table of `classifier`. `width` is the channel count of each branch."""

    width: PositiveInt = 16


def _build_conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2)
    nn.init.kaiming_normal_(conv.weight)
    return nn.Sequential(conv, nn.ReLU(inplace=True))


class InceptionBlock(nn.Module):
    """Four concatenated branches: 1x1, 3x3, 5x5 (as two 3x3) and pooled."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        branches = [_build_conv(inputs, width, 1)]
        for depth in (1, 2):
            reduction = _build_conv(inputs, width, 1)
            branches.append(nn.Sequential(reduction, *(_build_conv(width, width, 3) for _ in range(depth))))
        branches.append(nn.Sequential(nn.MaxPool2d(3, 1, padding=1), _build_conv(inputs, width, 1)))
        self.branches = nn.ModuleList(branches)

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([branch(features) for branch in self.branches], dim=1)


class RainClassifier(Network):
    """Classifies whole images as rainy or rain-free."""

    settings_class = ClassifierSettings
    training_task = "derain.training.tasks.classifier:ClassifierTask"
    capabilities = Capabilities("classifier")
    size_multiple = 8

    def __init__(self, settings: ClassifierSettings) -> None:
        super().__init__(settings)
        width = settings.width
        self.body = nn.Sequential(
            _build_conv(3, width, 5, stride=2),
            _build_conv(width, 2 * width, 3, stride=2),
            InceptionBlock(2 * width, width),
            nn.MaxPool2d(2),
            InceptionBlock(4 * width, width),
            InceptionBlock(4 * width, width),
        )
        self.verdict = nn.Linear(4 * width, 1)

    def forward_features(self, images: Tensor) -> Tensor:
        """Map N x 3 x H x W images in [0, 1] to N x 4*width x H/8 x W/8 features."""
        return self.body(4 * images - 2)

    def forward(self, images: Tensor) -> Tensor:
        """Map N x 3 x H x W images in [0, 1] to N logits, positive for rain."""
        return self.verdict(self.forward_features(images).mean((2, 3))).float()[:, 0]
