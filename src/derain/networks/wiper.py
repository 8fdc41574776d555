"""The raindrop stage: removes drops on glass and the veil, from a downsampled copy of the whole image."""

from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from derain.catalog import Capabilities
from derain.networks.base import Network
from derain.networks.unet import GatedUNet, ResidualBlock, UNetSettings
from derain.utils.config import PositiveInt


@dataclass(frozen=True)
class RaindropSettings:
    """The `[network]` table of `wiper`. docs/models.md describes each key."""

    widths: tuple[PositiveInt, ...] = (24, 40, 64)
    mender: UNetSettings | None = None  # the refinement branch: adds to the maps, not to the logit

    def __post_init__(self) -> None:
        if len(self.widths) != 3:
            raise ValueError("widths must have three entries, one for each level")


@dataclass(frozen=True)
class RaindropEstimate:
    """The output of `RaindropNet`."""

    maps: Tensor  # N x 4 x H x W: the contrast gain, then a shift for each channel
    logit: Tensor  # N x 1 x 1 x 1: positive if the image has drops or a veil
    gate: Tensor  # N x 1 x 1 x 1, in [0, 1]: multiplies the maps

    @property
    def correction(self) -> Tensor:
        """The gated maps."""
        return self.gate * self.maps


class RaindropNet(Network):
    """Predicts smooth gain and shift maps, gated by a classification head (`verdict`) on the whole image."""

    settings_class = RaindropSettings
    training_task = "derain.training.tasks.wiper:RaindropTask"
    capabilities = Capabilities("raindrop")

    def __init__(self, settings: RaindropSettings) -> None:
        super().__init__(settings)
        widths = settings.widths
        self.stem = nn.Sequential(
            nn.Conv2d(3, 16, 4, 2, padding=1), nn.ReLU(), nn.Conv2d(16, widths[0], 2, 2)
        )
        self.encoders = nn.ModuleList(ResidualBlock(width) for width in widths)
        self.downs = nn.ModuleList(nn.Conv2d(fine, coarse, 2, 2) for fine, coarse in pairwise(widths))
        self.context = _build_mlp(widths[-1], widths[-1])
        self.ups = nn.ModuleList(nn.Conv2d(coarse, 4 * fine, 1) for fine, coarse in pairwise(widths))
        self.decoders = nn.ModuleList(ResidualBlock(width) for width in widths)
        self.verdict = _build_mlp(widths[-1], 1)
        self.head = nn.Conv2d(widths[0], 16, 3, padding=1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)
        self.mender = GatedUNet(settings.mender) if settings.mender else None
        self.size_multiple = max(16, self.mender.size_multiple if self.mender else 1)

    def forward(self, rainy: Tensor) -> RaindropEstimate:
        """Estimate the correction of N x 3 x H x W downsampled images in [0, 1]."""
        skips = [self.encoders[0](self.stem(4 * rainy - 2))]
        for down, encoder in zip(self.downs, self.encoders[1:], strict=True):
            skips.append(encoder(down(skips[-1])))
        features = self.decoders[-1](skips[-1] + self.context(_pool_globally(skips[-1]))[:, :, None, None])
        logit = self.verdict(_pool_globally(features))[:, :, None, None].float()
        for level in reversed(range(len(self.ups))):
            features = self.decoders[level](skips[level] + F.pixel_shuffle(self.ups[level](features), 2))
        maps = F.pixel_shuffle(self.head(features), 2).float() / 4
        maps = F.interpolate(maps, scale_factor=2, mode="bilinear")
        if self.mender:
            maps = maps + self.mender.forward_features(4 * rainy - 2) / 4
        # The gate is exactly 0 below odds of 7 to 1, which hazy grass in a rain-free image can reach.
        return RaindropEstimate(maps, logit, (logit / 2 - 1).clamp(0, 1))


def apply_correction(images: Tensor, maps: Tensor) -> Tensor:
    """Apply N x 4 x H x W `maps` (the contrast gain, then the RGB shift) to N x 3 x H x W images."""
    return images + maps[:, :1] * (images - 0.5) + maps[:, 1:]


def _build_mlp(width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, outputs))


def _pool_globally(features: Tensor) -> Tensor:
    active = F.relu(features)
    return torch.cat([active.mean((2, 3)), active.amax((2, 3)) / 4], dim=1)
