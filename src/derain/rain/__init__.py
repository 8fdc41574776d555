"""The rain renderer: `draw_storm` samples rain parameters, and `render` applies them to images.

Only rendering needs PyTorch. It is imported on first use, so that `derain synth --help` can list the presets.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from derain.rain.parameters import Camera, Drops, Ground, Layer, Ripples, Storm, Streaks, Veil  # noqa: F401
from derain.rain.presets import RAIN_PRESETS, draw_storm  # noqa: F401

if TYPE_CHECKING:
    from derain.rain.renderer import render, render_image  # noqa: F401


def __getattr__(name: str) -> Any:
    if name not in ("render_image", "render"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("derain.rain.renderer"), name)
