"""The shipped models, and the card that every exported model stores."""

import math
import os
from pathlib import Path

from derain.catalog.capabilities import Capabilities, ModelSpec, get_builtin_capabilities  # noqa: F401
from derain.catalog.card import CARD_FORMAT, Card, parse_card  # noqa: F401
from derain.errors import UsageError

DERAINERS = ("best", "fast", "phmnet", "damnet")
SHIPPED = (*DERAINERS, "steadier", "rain-classifier")
SAMPLE = Path(__file__).with_name("sample.jpg")
RAINDROP_MIN_SIZE, RAINDROP_MAX_SIZE = 128, 240  # the short side at which the raindrop stage runs

# Keys of an exported file's metadata. All values but the card are ONNX models in Base64.
CARD_KEY = "derain.card"
WIPER_KEY = "derain.wiper"  # the raindrop stage
PACKED_KEY = "derain.packed"  # the same network as a faster graph for uint8 RGB
INT8_KEY = "derain.int8"  # the same network, quantized
STAGES_KEY = "derain.stages"  # in a single-graph export, the file with separate stages that derain runs


def locate_model(model: str | Path) -> Path:
    """Return the file of a shipped model, given its name, or of any other, given its path."""
    if not isinstance(model, str | os.PathLike):
        raise UsageError(f"model must be a name or a path, not {type(model).__name__}")
    path = Path(__file__).with_name("weights") / f"{model}.onnx" if model in SHIPPED else Path(model)
    if not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises for a name that is too long
        raise UsageError(f"{model}: no such model; use {', '.join(DERAINERS)} or an ONNX file's path")
    return path


def get_downsample_factor(height: int, width: int) -> int:
    """Return the raindrop stage's downsampling factor, or 0 if the image is too small for that stage."""
    return math.ceil(min(height, width) / RAINDROP_MAX_SIZE) if min(height, width) >= RAINDROP_MIN_SIZE else 0
