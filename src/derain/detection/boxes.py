"""Bounding boxes and their visualization."""

import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

from derain.datasets.images import RgbImage
from derain.utils.tables import escape_control_characters

# Predictions at or above this confidence are drawn, and serve as ground truth if there are no labels.
CONFIDENCE_THRESHOLD = 0.7


class Box(NamedTuple):
    """An axis-aligned bounding box with a class name."""

    label: str
    left: float
    top: float
    right: float
    bottom: float
    confidence: float = 1.0

    def scale(self, height: int, width: int) -> "Box":
        """Convert normalized coordinates to pixels."""
        return Box(self.label, self.left * width, self.top * height, self.right * width, self.bottom * height)


def select_confident(boxes: Sequence[Box]) -> list[Box]:
    """Return the boxes at or above `CONFIDENCE_THRESHOLD`."""
    return [box for box in boxes if box.confidence >= CONFIDENCE_THRESHOLD]


def render_panels(panels: Mapping[str, tuple[RgbImage, Sequence[Box]]]) -> Image.Image:
    """Draw equally sized images side by side, each with its title and its confident boxes."""
    height, width = next(iter(panels.values()))[0].shape[:2]
    size = max(12, width // 40)
    font, canvas = ImageFont.load_default(size), Image.new("RGB", (width * len(panels), height + 2 * size))
    for column, (title, (image, boxes)) in enumerate(panels.items()):
        panel = Image.fromarray(image)
        draw, confident = ImageDraw.Draw(panel), select_confident(boxes)
        for box in confident:
            color = f"hsl({zlib.crc32(box.label.encode()) % 360}, 100%, 60%)"
            draw.rectangle(box[1:5], outline=color, width=size // 6)
            corner, text = (max(0, box.left), max(0, box.top)), f"{box.label} {box.confidence:.2f}"
            draw.rectangle(draw.textbbox(corner, text, font, "lt"), color)
            draw.text(corner, text, "black", font, "lt")
        canvas.paste(panel, (column * width, 2 * size))
        caption = f"{escape_control_characters(title)}: {len(confident)} found"
        ImageDraw.Draw(canvas).text((column * width + 4, size), caption, "white", font, "lm")
    return canvas
