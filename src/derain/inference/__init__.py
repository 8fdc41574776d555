"""Run a model on images of any size and dtype. `pipeline.run_pipeline` shows the stages."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from derain.inference.derainer import Derainer, remove_rain
    from derain.inference.steadier import Steadier

__all__ = ["Derainer", "Steadier", "remove_rain"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that training can import the pipeline without ONNX Runtime.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{'steadier' if name == 'Steadier' else 'derainer'}"), name)
