"""The gated U-Net of `best` and `fast`."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from derain.catalog import get_builtin_capabilities
from derain.networks.base import Estimate, Network
from derain.utils.config import PositiveInt


@dataclass(frozen=True)
class UNetSettings:
    """The `[network]` table of `unet`. docs/models.md describes each key."""

    stride: Literal[2, 4] = 2
    widths: tuple[PositiveInt, ...] = (48, 64, 96)
    blocks: tuple[PositiveInt, ...] = (1, 1, 3)
    head_kernel: Literal[1, 3] = 3

    def __post_init__(self) -> None:
        if not self.widths or len(self.widths) != len(self.blocks):
            raise ValueError("widths and network.blocks must have one entry for each level")


@dataclass(frozen=True, kw_only=True)
class UNetEstimate(Estimate):
    """The derained image, and the correction before the gate."""

    ungated_correction: Tensor  # N x 3 x H x W: what a gate of 1 would add to the input


class ResidualBlock(nn.Module):
    """Two 3x3 convolutions with an identity skip and no normalization."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.second(F.relu(self.first(features), inplace=True))


def _build_level(width: int, blocks: int) -> nn.Sequential:
    return nn.Sequential(*(ResidualBlock(width) for _ in range(blocks)))


class GatedUNet(Network):
    """A residual U-Net with no layer at full resolution, and a gate that preserves rain-free pixels."""

    settings_class = UNetSettings
    training_task = "derain.training.tasks.unet:UNetTask"

    def __init__(self, settings: UNetSettings) -> None:
        super().__init__(settings)
        stride, widths, blocks = settings.stride, settings.widths, settings.blocks
        levels = list(zip(widths, blocks, strict=True))
        self.stem = nn.Conv2d(3, widths[0], 2 * stride, stride, padding=stride // 2)
        self.encoders = nn.ModuleList(_build_level(*level) for level in levels[:-1])
        self.downs = nn.ModuleList(nn.Conv2d(fine, coarse, 2, 2) for fine, coarse in pairwise(widths))
        self.bottom = _build_level(*levels[-1])
        self.ups = nn.ModuleList(nn.Conv2d(coarse, 4 * fine, 1) for fine, coarse in pairwise(widths))
        self.decoders = nn.ModuleList(_build_level(*level) for level in levels[:-1])
        head_padding = settings.head_kernel // 2
        self.head = nn.Conv2d(widths[0], 4 * stride**2, settings.head_kernel, padding=head_padding)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

        self.size_multiple = stride * 2 ** (len(widths) - 1)
        convs = [4 * count for count in blocks[:-1]] + [2 * blocks[-1]]
        radius = sum(count * stride * 2**level for level, count in enumerate(convs))
        self.halo = stride // 2 + radius + head_padding * stride + self.size_multiple - 1
        self.capabilities = get_builtin_capabilities("unet", self.size_multiple, self.halo)

    def forward(self, rainy: Tensor) -> UNetEstimate:
        """Derain N x 3 x H x W images in [0, 1]."""
        output = self.forward_features(4 * rainy - 2)
        # A quarter of the correction, times a gate from 0 to 2. Scaling the gate's one channel is less work.
        correction, gate = output[:, :3], torch.sigmoid(output[:, 3:]) * 0.5
        return UNetEstimate(rainy + gate * correction, ungated_correction=correction / 4)

    def forward_features(self, inputs: Tensor) -> Tensor:
        """Map N x 3 x H x W inputs, centered on 0, to N x 4 x H x W float32 maps."""
        features = self.forward_levels(self.stem(inputs))
        return F.pixel_shuffle(self.head(features), self.settings.stride).float()

    def forward_levels(self, features: Tensor) -> Tensor:
        """Run the encoder and the decoder on N x widths[0] x h x w features. The shape stays the same."""
        skips = []
        for encoder, down in zip(self.encoders, self.downs, strict=True):
            skips.append(encoder(features))
            features = down(skips[-1])
        features = self.bottom(features)
        for level in reversed(range(len(skips))):
            features = self.decoders[level](skips[level] + F.pixel_shuffle(self.ups[level](features), 2))
        return features
