"""PHMNet: Yu et al., "Progressive Hybrid-Modulated Network for Single Image Deraining", 2023.

Equation numbers are the paper's (doi 10.3390/math11030691). J is the rain-free branch, R the rain branch.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from derain.networks.base import Estimate, Network
from derain.utils.config import PositiveInt, Range

POOL_SIZES = (2, 4, 8, 16)


@dataclass(frozen=True)
class PHMNetSettings:
    """The `[network]` table of `phmnet`. docs/phmnet.md describes each key."""

    width: Annotated[int, Range(3)] = 64
    modules: PositiveInt = 8
    modulation: bool = True  # Table 2
    attention: Literal["SS", "SC", "CS", "CC"] = "SS"  # Table 3: spatial or channel, in each unit
    # Neither initialization is in the paper; its recipe disables both.
    near_identity_init: bool = True
    scaled_init: bool = True  # with modulation, the modules' initial weights are 4 times larger


@dataclass(frozen=True, kw_only=True)
class PHMNetEstimate(Estimate):
    """The refined image, the rain layer and the coarse image."""

    coarse: Tensor  # the first stage's N x 3 x H x W result


class SpatialAttention(nn.Module):
    """Eq. 5 and 6."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(2, 1, 7, padding=3)

    def forward(self, features: Tensor) -> Tensor:
        if self.training and features.is_cpu:
            return torch.sigmoid(self.conv(_pool_channels_last(features)))
        pooled = [features.amax(1, keepdim=True), features.mean(1, keepdim=True)]
        return torch.sigmoid(self.conv(torch.cat(pooled, dim=1)))


def _pool_channels_last(features: Tensor) -> Tensor:
    """Compute the channel maximum and mean with operations whose gradients stay channels-last."""
    pixels = features.permute(0, 2, 3, 1)
    width = pixels.shape[-1]
    maximum = F.max_pool2d(pixels.reshape(1, 1, -1, width), (1, width)).view(*pixels.shape[:3], 1)
    return torch.cat([maximum, pixels @ pixels.new_full((width, 1), 1 / width)], dim=-1).permute(0, 3, 1, 2)


class ChannelAttention(nn.Module):
    """The same two poolings over the spatial axes, for Table 3."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(2 * width, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        pooled = [features.amax((2, 3), keepdim=True), features.mean((2, 3), keepdim=True)]
        return torch.sigmoid(self.conv(torch.cat(pooled, dim=1)))


class Modulation(nn.Module):
    """One branch's attention mask, applied to both branches with weights that sum to one."""

    def __init__(self, attention: str, width: int) -> None:
        super().__init__()
        self.attention = SpatialAttention() if attention == "S" else ChannelAttention(width)
        self.balance = nn.Parameter(torch.zeros(1))

    def forward(self, source: Tensor, scene: Tensor, rain: Tensor) -> tuple[Tensor, Tensor]:
        mask = self.attention(source)
        weight = torch.sigmoid(self.balance).to(mask.dtype)
        return weight * mask * scene, (1 - weight) * mask * rain


class HybridModulatedModule(nn.Module):
    """Eq. 4. Without modulation it is a residual block in each branch."""

    def __init__(self, settings: PHMNetSettings) -> None:
        super().__init__()
        width = settings.width
        convs = [nn.Conv2d(width, width, 3, padding=1) for _ in range(4)]
        self.scene_1, self.scene_2, self.rain_1, self.rain_2 = convs
        self.alpha = Modulation(settings.attention[0], width) if settings.modulation else None
        self.beta = Modulation(settings.attention[1], width) if settings.modulation else None
        if settings.modulation and settings.scaled_init:
            for conv in convs:
                conv.weight.data *= 4  # weight times mask starts near a quarter

    def forward(self, scene: Tensor, rain: Tensor) -> tuple[Tensor, Tensor]:
        j, r = self.alpha(scene, scene, rain) if self.alpha else (scene, rain)
        j, r = F.relu(self.scene_1(j)), F.relu(self.rain_1(r))
        j, r = self.beta(r, j, r) if self.beta else (j, r)
        return scene + F.relu(self.scene_2(j)), rain + F.relu(self.rain_2(r))


class MultiLevelRefinedModule(nn.Module):
    """Eq. 3, with the multi-level refined module of section 3.4."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.fuse_1 = nn.Conv2d(6, width, 3, padding=1)
        self.fuse_2 = nn.Conv2d(width, width, 3, padding=1)
        self.output = nn.Conv2d((1 + len(POOL_SIZES)) * width, 3, 3, padding=1)

    def forward(self, coarse: Tensor, rain: Tensor) -> Tensor:
        fused = self.fuse_2(F.relu(self.fuse_1(torch.cat([coarse, rain], dim=1))))
        levels = [F.interpolate(F.avg_pool2d(fused, size), scale_factor=size) for size in POOL_SIZES]
        return (torch.tanh(self.output(torch.cat([fused, *levels], dim=1)).float()) + 1) / 2


class PHMNet(Network):
    """A coarse stage with a rain-free (`scene`) branch and a rain branch, then a refinement stage."""

    settings_class = PHMNetSettings
    training_task = "derain.training.tasks.phmnet:PHMNetTask"
    size_multiple = POOL_SIZES[-1]

    def __init__(self, settings: PHMNetSettings) -> None:
        super().__init__(settings)
        width = settings.width
        self.scene_stem, self.rain_stem = nn.Conv2d(3, width, 1), nn.Conv2d(3, width, 1)
        self.cascade = nn.ModuleList(HybridModulatedModule(settings) for _ in range(settings.modules))
        self.scene_head = nn.Conv2d(width, 3, 3, padding=1)
        self.rain_head = nn.Conv2d(width, 3, 3, padding=1)
        self.refinement = MultiLevelRefinedModule(width)
        if settings.near_identity_init:
            self._init_near_identity()

        per_module = 8 if settings.modulation else 2
        is_global = settings.modulation and "C" in settings.attention
        self.halo = None if is_global else per_module * settings.modules + 3 + POOL_SIZES[-1]

    def forward(self, rainy: Tensor) -> PHMNetEstimate:
        """Eq. 2 and 3: derain N x 3 x H x W images in [0, 1], and estimate their rain layer."""
        first_scene = self.scene_stem(rainy)
        scene, rain = first_scene, self.rain_stem(rainy)
        for module in self.cascade:
            scene, rain = module(scene, rain)
        coarse, rain = self.scene_head(scene + first_scene).float(), self.rain_head(rain).float()
        return PHMNetEstimate(self.refinement(coarse, rain), rain, coarse=coarse)

    @torch.no_grad()
    def _init_near_identity(self) -> None:
        """Not in the paper. There is no global skip, and learning the identity takes most of a short run."""
        for conv in (self.scene_stem, self.rain_stem):
            conv.weight[3:] *= 3
            conv.get_parameter("bias")[3:] = -conv.weight[3:].sum((1, 2, 3)) / 2
        _init_pointwise(self.scene_stem, torch.eye(3))
        _init_pointwise(self.scene_head, torch.eye(3) / 2)  # the long skip doubles it
        _init_pointwise(self.rain_head, torch.zeros(3, 3))
        for module in self.cascade:
            for parameter in module.get_submodule("scene_2").parameters():
                parameter[:3] /= 20

        # ReLUs at the knots sum to a piecewise-linear function, fitted to invert the final tanh.
        ramps = min(self.settings.width // 3, 8)
        knots = (1 - torch.cos(torch.arange(ramps) * torch.pi / ramps)) / 2
        levels = torch.linspace(0.01, 0.99, 99)[:, None]
        basis = torch.cat([F.relu(levels - knots), torch.ones_like(levels)], dim=1)
        slope = levels * (1 - levels)
        fit = (torch.linalg.pinv(basis * slope) @ (torch.atanh(2 * levels - 1) * slope))[:, 0]
        refinement = self.refinement
        _init_pointwise(refinement.fuse_1, torch.eye(3).repeat(ramps, 1), -knots.repeat_interleave(3))
        _init_pointwise(refinement.fuse_2, torch.kron(fit[None, :-1], torch.eye(3)), fit[-1])
        _init_pointwise(refinement.output, torch.eye(3))


def _init_pointwise(conv: nn.Conv2d, matrix: Tensor, bias: Tensor | float = 0) -> None:
    """Make the first output channels `matrix` times the first input channels, at the same pixel."""
    (outputs, inputs), center = matrix.shape, conv.kernel_size[0] // 2
    conv.weight[:outputs] = 0
    conv.weight[:outputs, :inputs, center, center] = matrix
    conv.get_parameter("bias")[:outputs] = bias
