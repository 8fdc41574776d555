"""Make the docs' figures: python docs/make_figures.py

The scene is SpaceX's public-domain photo of the DSCOVR launch, which scikit-image carries.
"""

import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from skimage.data import rocket

from derain import remove_rain
from derain.catalog import SAMPLE
from derain.rain import RAIN_PRESETS, draw_storm, render_image

DOCS = Path(__file__).parent
COLUMNS = 7


def render_preset(kind: str, seed: int) -> Image.Image:
    return Image.fromarray(render_image(rocket(), draw_storm(kind, seed))[0])


sample = np.array(Image.open(SAMPLE))
Image.fromarray(np.hstack([sample, remove_rain(sample)])).save(DOCS / "before-after.jpg", quality=88)

grid = Image.new("RGB", (COLUMNS * 200, math.ceil(len(RAIN_PRESETS) / COLUMNS) * 240), "white")
for index, kind in enumerate(RAIN_PRESETS):
    tile = render_preset(kind, 2).crop((200, 187, 400, 427))
    ImageDraw.Draw(tile).text((8, 4), kind, font_size=20, stroke_width=2, stroke_fill="black")
    grid.paste(tile, (index % COLUMNS * 200, index // COLUMNS * 240))
grid.save(DOCS / "kinds.jpg", quality=85)
