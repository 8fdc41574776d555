"""Remove rain from images and video."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from derain.errors import DerainError

if TYPE_CHECKING:
    from derain.inference import Derainer, Steadier, remove_rain
    from derain.processing.api import FileResult, process_file

__all__ = ["DerainError", "Derainer", "FileResult", "Steadier", "process_file", "remove_rain"]

# ONNX Runtime sends telemetry unless this is set before it loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `derain --help` and training don't import ONNX Runtime.
    if name in __all__:
        module = "processing.api" if name in ("FileResult", "process_file") else "inference"
        return getattr(import_module(f"derain.{module}"), name)
    raise AttributeError(f"module 'derain' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *(name for name in globals() if name.startswith("__"))]
