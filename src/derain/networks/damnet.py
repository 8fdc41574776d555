"""DAMNet: Zhao et al., "A Dual Adjacent Indexing and Multi-Deraining Network for Real-Time Image Deraining".

Equation numbers are the paper's (doi 10.3390/fractalfract7010024).
"""

from dataclasses import dataclass
from itertools import chain, product
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from derain.networks.base import Estimate, Network
from derain.utils.config import PositiveInt, UnitFloat

FINAL_LAYER = 4
CENTER_TAP = 4
HEAD_CHANNELS = 27  # nine taps of three colors


@dataclass(frozen=True)
class DAMNetSettings:
    """The `[network]` table of `damnet`. docs/damnet.md describes each key.

    The defaults are the shipped model's readings of the paper; the paper's recipes select others.
    """

    width: PositiveInt = 64
    dual_adjacent: bool = True  # Table 6
    channel_mix: UnitFloat = 0.5  # d' of Eq. 2; d is the rest
    layers: tuple[Literal[0, 1, 2, 3, 4], ...] = (0, 1, 2, 3, 4)  # Table 6: the deraining layers kept
    wrap_channels: bool = True  # whether blue's adjacent channel is red; otherwise it is green
    interpolation: Literal["corners", "centered", "periodic"] = "corners"  # the positions in Eq. 1 and 2
    container: Literal["dilated", "periodic"] = "dilated"
    center_tap: Literal["map", "input"] = "map"
    fusion: Literal["images", "weights"] = "images"  # "weights" is DR_total x RS of Eq. 6

    def __post_init__(self) -> None:
        if self.width % 2:
            raise ValueError("width must be even, for PixelShuffle")
        if not set(self.layers) - {FINAL_LAYER}:
            raise ValueError("layers must hold at least one of the heads 0 to 3")


@dataclass(frozen=True, kw_only=True)
class DAMNetEstimate(Estimate):
    """The final image, and each deraining head's."""

    heads: tuple[Tensor, ...]  # each head's N x 3 x H x W result, finest first


def index_dual_adjacent(previous: Tensor, step: int, settings: DAMNetSettings) -> Tensor:
    """Eq. 1 and 2: compute the N x 3 x H x W map of the head at scale `step` from the previous map."""
    if settings.interpolation == "periodic":
        plane = _interpolate_periodic(_interpolate_periodic(previous, step, 3), step, 2)
    else:
        plane = _average_corners(previous, step if settings.interpolation == "centered" else step // 2)
    adjacent = torch.cat([plane[:, 1:], plane[:, :1] if settings.wrap_channels else plane[:, 1:2]], dim=1)
    return (1 - settings.channel_mix) * plane + settings.channel_mix * adjacent


def _average_corners(images: Tensor, size: int) -> Tensor:
    """Interpolate at the center of a square of side `size`. An odd `size` shifts by half a pixel."""
    before, after = size // 2, size - size // 2
    padded = F.pad(images, (before, after, before, after), mode="replicate")
    rows = padded[..., :-size] + padded[..., size:]
    return (rows[..., :-size, :] + rows[..., size:, :]) / 4


def _interpolate_periodic(images: Tensor, step: int, axis: int) -> Tensor:
    """Eq. 1 along `axis`, 2 or 3: x1 and x2 are multiples of `step`, and x - x1 is 0 to `step` - 1."""
    size = images.shape[axis]
    x = torch.arange(size, device=images.device)
    x1 = x // step * step
    x2 = x1 + step * (x1 + step < size)
    fractions = ((x - x1) / step).unsqueeze(3 - axis)
    return images.index_select(axis, x1) * (1 - fractions) + images.index_select(axis, x2) * fractions


def unfold_neighborhood(image: Tensor, step: int, is_periodic: bool) -> list[Tensor]:
    """RS, the paper's container: nine copies of N x C x H x W images, shifted by `step`, in row-major order.

    With `is_periodic`, each subgrid `[i::step, j::step]` of section 3.2 replicates its own border, so all
    taps of a pixel have its offset. Otherwise the image's border is replicated, as in a dilated convolution.
    """
    height, width = image.shape[2:]
    if is_periodic:
        padded = _repeat_border_period(_repeat_border_period(image, step, 3), step, 2)
    else:
        padded = F.pad(image, (step,) * 4, mode="replicate")
    corners = product(range(0, 3 * step, step), repeat=2)
    return [padded[..., top : top + height, left : left + width] for top, left in corners]


def _repeat_border_period(image: Tensor, step: int, axis: int) -> Tensor:
    # Indices instead of slices, whose symbolic sizes make the ONNX export take minutes.
    size = image.shape[axis]
    indices = torch.arange(size + 2 * step, device=image.device) - step
    return image.index_select(axis, indices + step * (indices < 0) - step * (indices >= size))


def apply_filters(weights: Tensor, taps: list[Tensor]) -> Tensor:
    """DR x RS: sum the N x 3 x H x W `taps`, each times its three channels of `weights`."""
    # The center weight's 1 is added here, not in a bias, where half precision would round its changes.
    result = taps[CENTER_TAP]
    for weight, tap in zip(weights.float().unflatten(1, (-1, 3)).unbind(1), taps, strict=True):
        result = result + weight * tap
    return result


class DerainingHead(nn.Module):
    """Eq. 5: predicts DR, nine weights for each pixel and channel, from features at 1 / `scale`."""

    def __init__(self, width: int, scale: int) -> None:
        super().__init__()
        self.scale = scale
        self.conv = nn.Conv2d(width, HEAD_CHANNELS * scale**2, 1)
        for parameter in self.conv.parameters():
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor) -> Tensor:
        return F.pixel_shuffle(self.conv(features).contiguous(), self.scale)


class _PointwiseConv(nn.Conv2d):
    """A 1x1 convolution that trains as a matrix product, to avoid conversions to and from channels-last."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return super().forward(input)
        matrices = self.weight.flatten(1).expand(input.shape[0], -1, -1)
        bias = self.get_parameter("bias")[:, None]
        return torch.baddbmm(bias, matrices, input.flatten(2)).unflatten(2, input.shape[2:])


def _build_final_layer(fusion: str, head_count: int) -> nn.Conv2d:
    """Build a layer that starts at the finest head's image, or at the mean of the heads' weights."""
    if fusion == "images":
        conv = nn.Conv2d(3 * head_count, 3, 3, padding=1, padding_mode="replicate")
    else:
        conv = _PointwiseConv(HEAD_CHANNELS * head_count, HEAD_CHANNELS * head_count, 1)
    nn.init.dirac_(conv.weight)
    nn.init.zeros_(conv.get_parameter("bias"))
    if fusion == "weights":
        conv.weight.data /= head_count
    return conv


def _build_block(inputs: int, width: int) -> nn.Sequential:
    convs = [nn.Conv2d(count, width, 3, padding=1) for count in (inputs, width, width)]
    for conv in convs:
        nn.init.kaiming_normal_(conv.weight)
    return nn.Sequential(*(layer for conv in convs for layer in (conv, nn.ReLU(inplace=True))))


class DAMNet(Network):
    """A U-Net whose heads predict per-pixel filters at four scales (section 3.1)."""

    settings_class = DAMNetSettings
    training_task = "derain.training.tasks.damnet:DAMNetTask"
    size_multiple = 8
    halo = 72

    def __init__(self, settings: DAMNetSettings) -> None:
        super().__init__(settings)
        w = settings.width
        self.levels: list[int] = sorted(set(settings.layers) - {FINAL_LAYER})
        self.encoder = nn.ModuleList([_build_block(3, w), _build_block(w, 2 * w), _build_block(2 * w, 4 * w)])
        decoder = [_build_block(4 * w, 8 * w), _build_block(6 * w, 4 * w), _build_block(3 * w, 2 * w)]
        self.decoder = nn.ModuleList([*decoder, nn.Identity()][: 4 - self.levels[0]])
        widths = (w // 2 + w, 2 * w, 4 * w, 8 * w)
        self.heads = nn.ModuleList(DerainingHead(widths[level], 2**level) for level in self.levels)
        has_final_layer = FINAL_LAYER in settings.layers
        self.final = _build_final_layer(settings.fusion, len(self.levels)) if has_final_layer else None

    def forward(self, rainy: Tensor) -> DAMNetEstimate:
        """Derain N x 3 x H x W images in [0, 1]."""
        features, skips = 2 * rainy - 1, []
        for block in self.encoder:
            skips.append(block(features))
            features = F.avg_pool2d(skips[-1], 2)
        decoded = {}
        for level, block in zip((3, 2, 1, 0), self.decoder, strict=False):
            if level < 3:
                features = torch.cat([F.pixel_shuffle(features, 2), skips[level]], dim=1)
            features = decoded[level] = block(features)

        weights = [head(decoded[level]) for level, head in zip(self.levels, self.heads, strict=True)]
        containers = self._build_containers(rainy.contiguous())
        results = tuple(map(apply_filters, weights, containers))
        if self.final is None:
            return DAMNetEstimate(torch.stack(results).mean(0), heads=results)
        if self.settings.fusion == "weights":
            total = self.final(torch.cat(weights, dim=1))
            return DAMNetEstimate(apply_filters(total, list(chain(*containers))), heads=results)
        with torch.autocast(rainy.device.type, enabled=False):  # half precision can't represent 8-bit pixels
            return DAMNetEstimate(self.final(torch.cat(results, dim=1)), heads=results)

    def _build_containers(self, rainy: Tensor) -> list[list[Tensor]]:
        """Return the nine taps of each head."""
        settings, maps = self.settings, [rainy]  # Origin_F, then DA_F1 to DA_F3
        for level in range(1, self.levels[-1] + 1):
            maps.append(
                index_dual_adjacent(maps[-1], 2**level, settings) if settings.dual_adjacent else rainy
            )
        is_periodic = settings.container == "periodic"
        containers = [unfold_neighborhood(maps[level], 2**level, is_periodic) for level in self.levels]
        if settings.center_tap == "input":
            for taps in containers:
                taps[CENTER_TAP] = rainy
        return containers
