"""Draw what PHMNet computes for an image: the paper's Figure 6, and the outputs of both stages."""

import math
from contextlib import ExitStack

import torch
from PIL import Image, ImageDraw
from torch import Tensor

from derain.datasets.images import RgbImage
from derain.networks.phmnet import Modulation, PHMNet
from derain.training.validation import to_uint8_image

COLUMN_COUNT = 4
LABEL_HEIGHT = 16


@torch.no_grad()
def compute_panels(network: PHMNet, image: RgbImage) -> dict[str, RgbImage]:
    """Return H x W x 3 panels by label: the input, the three outputs, then each module's two masks.

    A mask is stretched to the range that its label states. A channel mask has one vertical bar per channel.
    """
    height, width = image.shape[:2]
    rainy, masks = torch.tensor(image).permute(2, 0, 1)[None] / 255, []
    with ExitStack() as stack:
        for unit in (module.attention for module in network.modules() if isinstance(module, Modulation)):
            stack.enter_context(unit.register_forward_hook(lambda _, __, mask: masks.append(mask[0])))
        estimate = network(network.pad_input(rainy))
    outputs = {
        "input": rainy,
        "coarse": estimate.coarse,
        "rain layer": estimate.rain,
        "refined": estimate.clean,
    }
    panels = {label: to_uint8_image(output[0, :, :height, :width]) for label, output in outputs.items()}
    for index, mask in enumerate(masks):
        plane = _get_mask_plane(mask, height, width)
        low, high = plane.aminmax()
        label = f"module {index // 2 + 1}, {('scene', 'rain')[index % 2]} mask: {low:.2f} to {high:.2f}"
        panels[label] = to_uint8_image(((plane - low) / (high - low).clamp(min=1e-6)).expand(3, -1, -1))
    return panels


def _get_mask_plane(mask: Tensor, height: int, width: int) -> Tensor:
    if len(mask) == 1:
        return mask[0, :height, :width]
    return mask.flatten()[torch.arange(width) * len(mask) // width].expand(height, -1)


def draw_figure(panels: dict[str, RgbImage]) -> Image.Image:
    """Arrange equally sized panels in rows of `COLUMN_COUNT`, each below its label."""
    height, width = next(iter(panels.values())).shape[:2]
    row_height = LABEL_HEIGHT + height
    figure = Image.new("RGB", (COLUMN_COUNT * width, math.ceil(len(panels) / COLUMN_COUNT) * row_height))
    for index, (label, panel) in enumerate(panels.items()):
        cell = Image.new("RGB", (width, row_height), "white")
        ImageDraw.Draw(cell).text((2, 2), label, "black")
        cell.paste(Image.fromarray(panel), (0, LABEL_HEIGHT))
        figure.paste(cell, (index % COLUMN_COUNT * width, index // COLUMN_COUNT * row_height))
    return figure
