"""The recurrent temporal network, which corrects a derained video frame from its two neighbors."""

from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from derain.catalog import Capabilities
from derain.networks.unet import GatedUNet, UNetSettings
from derain.utils.config import PositiveInt

# The network runs on cells of 4 x 4 luma pixels. A luma plane is 16 channels, and a chroma pair is 8.
CELL_SIZE, _LUMA_CHANNELS, _CHROMA_CHANNELS = 4, 16, 8
_LUMA_TERMS, _CHROMA_TERMS = 6, 3
LUMA_GAIN, CHROMA_GAIN = 12, 20  # of the differences, before the softsign
# The flag is repeated until the stem's input is a multiple of every SIMD width.
FLAG_CHANNELS = 8
# Luma weights, a luma offset, chroma weights that Cb and Cr share, and a gate.
HEAD_CHANNELS = [*[_LUMA_CHANNELS] * (_LUMA_TERMS + 1), _CHROMA_TERMS * _CHROMA_CHANNELS // 2, 1]


@dataclass(frozen=True)
class TemporalSettings:
    """The channels and residual blocks at strides 4, 8 and 16."""

    widths: tuple[PositiveInt, ...] = (32, 48, 64)
    blocks: tuple[PositiveInt, ...] = (1, 1, 1)

    def __post_init__(self) -> None:
        if not 1 <= len(self.widths) == len(self.blocks) <= 3:
            raise ValueError("widths and network.blocks must have one entry for each of 1 to 3 levels")


@dataclass(frozen=True)
class TemporalEstimate:
    """The corrected frame in full-range YCbCr 4:2:0, not clipped."""

    luma: Tensor  # N x 1 x H x W
    chroma: Tensor  # N x 2 x H/2 x W/2


class CellInputs(NamedTuple):
    """The stem's input, and the derained planes with the differences that the head weights."""

    stem_inputs: Tensor
    luma: Tensor
    luma_terms: list[Tensor]
    chroma: Tensor
    chroma_terms: list[Tensor]


class RecurrentFusionNet(GatedUNet):
    """A U-Net that weights, per pixel, the differences between a derained frame and its aligned neighbors."""

    settings_class = TemporalSettings  # type: ignore[assignment]
    training_task = "derain.training.tasks.temporal:TemporalTask"

    def __init__(self, settings: TemporalSettings) -> None:
        super().__init__(UNetSettings(4, settings.widths, settings.blocks, head_kernel=1))
        self.settings, self.capabilities = settings, Capabilities("temporal", min_size=64)
        input_count = (1 + _LUMA_TERMS) * _LUMA_CHANNELS + _CHROMA_TERMS * _CHROMA_CHANNELS + FLAG_CHANNELS
        self.stem = nn.Conv2d(input_count, settings.widths[0], 1)
        self.head = nn.Conv2d(settings.widths[0], sum(HEAD_CHANNELS), 1)
        nn.init.zeros_(self.head.weight)
        bias = nn.init.zeros_(self.head.get_parameter("bias")).detach()
        # Rain is brighter than the scene, so training starts from a move toward each darker neighbor.
        bias[4 * _LUMA_CHANNELS : 6 * _LUMA_CHANNELS], bias[-1] = 0.8, 1

    def forward(self, lumas: Tensor, chromas: Tensor, has_next: Tensor) -> TemporalEstimate:  # type: ignore[override]
        """Correct one frame of each of N clips. The neighbors are already warped to that frame.

        Args:
            lumas: N x 4 x H x W in [0, 1]: the rainy frame, the derained frame, the previous output, and the
                next rainy frame.
            chromas: N x 8 x H/2 x W/2 in [-0.5, 0.5]: Cb and Cr of the same, but of the next derained frame.
            has_next: N x 1: 1, or 0 if both neighbors come from the same frame.
        """
        inputs, derained, luma_terms, chroma, chroma_terms = compute_cell_inputs(lumas, chromas, has_next)
        outputs = self.head(self.forward_levels(2 * self.stem(inputs))).float()

        # Slices, since `split` exports as a sequence, which ONNX Runtime copies twice.
        *weights, offset, cb_cr, gate = (
            outputs[:, a:b] for a, b in pairwise(accumulate([0, *HEAD_CHANNELS]))
        )
        change = offset / 16
        for weight, term in zip(weights, luma_terms, strict=True):
            change = change + weight * term
        for index, term in enumerate(chroma_terms):
            chroma = chroma + torch.cat([cb_cr[:, 4 * index : 4 * index + 4] / 2] * 2, 1) * term
        luma = derained + change * (gate.sigmoid() / 2)
        return TemporalEstimate(F.pixel_shuffle(luma, CELL_SIZE), F.pixel_shuffle(chroma, CELL_SIZE // 2))


def compute_cell_inputs(lumas: Tensor, chromas: Tensor, has_next: Tensor) -> CellInputs:
    """Convert the arguments of `RecurrentFusionNet.forward` to channels of cells."""
    rainy, derained, previous, following = _split_cells(lumas, CELL_SIZE)
    to_previous, to_following = previous - derained, following - derained
    transient = torch.maximum(previous, following) - rainy
    darker = [difference.clamp(max=0) for difference in (transient, to_previous, to_following)]
    luma_terms = [rainy - derained, to_previous, to_following, *darker]
    rainy_chroma, chroma, *neighbors = _split_cells(chromas, CELL_SIZE // 2)
    chroma_terms = [planes - chroma for planes in (rainy_chroma, *neighbors)]

    # A softsign compresses the range: a difference of 3 levels is as informative as one of 30.
    inputs = [rainy - 0.5, *(term / (term.abs() + 1 / LUMA_GAIN) for term in luma_terms)]
    inputs += [term / (term.abs() + 1 / CHROMA_GAIN) for term in chroma_terms]
    inputs.append((has_next[:, :, None, None] / 4).expand(-1, FLAG_CHANNELS, *rainy.shape[2:]))
    return CellInputs(torch.cat(inputs, 1), derained, luma_terms, chroma, chroma_terms)


def _split_cells(planes: Tensor, size: int) -> list[Tensor]:
    """Apply `pixel_unshuffle` to each of four frames, by transpositions that ONNX Runtime runs faster."""
    batch, channels, height, width = planes.shape
    rows = planes.reshape(-1, height // size, size, width).transpose(1, 2)
    cells = rows.reshape(-1, (height // size) * (width // size), size).transpose(1, 2)
    frames = cells.reshape(batch, 4, channels // 4 * size**2, height // size, width // size)
    return [frames[:, index] for index in range(4)]
