"""Infer how to call an image-to-image ONNX model that has no card, from its input and from trial runs."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from derain.backends.onnx_session import OnnxSession
from derain.errors import DerainError
from derain.imaging.arrays import Array, get_max_value

_DTYPES = {"tensor(float)": "f4", "tensor(float16)": "f2", "tensor(double)": "f8", "tensor(uint8)": "u1"}
_SIZE_MULTIPLES = sorted(odd << shift for odd in (1, 3, 5, 7) for shift in range(9) if odd << shift <= 256)
# A traced graph can declare dynamic axes and still accept only the size of its example.
_TRACED_SIZES = (64, 128, 224, 256, 384, 512)
_TRIAL_SIZE = 64
_MAX_FIXED_PIXELS = 8192**2


@dataclass(frozen=True)
class Signature:
    """The conventions of a model's input and output.

    Attributes:
        layout: `NCHW`, `NHWC`, `CHW` or `HWC`.
        fixed_size: The input's height and width, each None if it is dynamic.
        output_name: The output that holds the image; empty until the trial runs have found it.
    """

    input_name: str
    dtype: np.dtype[Any]
    layout: str
    channels: int
    batch_size: int
    fixed_size: tuple[int | None, int | None]
    size_multiple: int = 1
    min_size: int = 1
    output_name: str = ""

    def to_input(self, chw: Array) -> dict[str, Array]:
        """Convert a C x H x W array in [0, 1] to the model's inputs."""
        values = chw if self.layout.endswith("CHW") else chw.transpose(1, 2, 0)
        if self.dtype.kind == "u":
            values = np.rint(values.clip(0, 1) * 255)
        if self.layout.startswith("N"):
            values = np.broadcast_to(values, (self.batch_size, *values.shape))
        return {self.input_name: np.ascontiguousarray(values, self.dtype)}

    def from_output(self, output: Any, shape: tuple[int, ...]) -> Array | None:
        """Convert an output to float32 of `shape`, C x H x W, or return None if it is no such image."""
        if not isinstance(output, np.ndarray) or output.dtype.kind not in "fu" or output.ndim not in (3, 4):
            return None
        values = output[0] if output.ndim == 4 and len(output) else output
        candidates = [values, np.moveaxis(values, -1, 0)][:: 1 if self.layout.endswith("CHW") else -1]
        chw = next((candidate for candidate in candidates if candidate.shape == shape), None)
        return None if chw is None else chw.astype(np.float32) / np.float32(get_max_value(output))


def infer_signature(session: OnnxSession, path: Path) -> tuple[Signature, Array]:
    """Return the first signature under which the model runs, and its output for a trial image.

    Raises:
        DerainError: If the model does not map one image to an image of the same size.
    """
    prefix = f"{path}: has no model card, and is not an image-to-image model"
    if len(session.inputs) != 1:
        raise DerainError(f"{prefix}: it must have one input, not {list(session.inputs)}")
    ((name, (element_type, shape)),) = session.inputs.items()
    if element_type not in _DTYPES:
        raise DerainError(f"{prefix}: its input must be float or uint8, not {element_type}")
    layouts = list(_list_layouts(name, np.dtype(_DTYPES[element_type]), shape))
    if not layouts:
        raise DerainError(f"{prefix}: its input must be an image of 1 or 3 channels, not {shape}")
    first_error = None
    for signature in _list_size_constraints(layouts):
        multiple = signature.size_multiple
        size = math.ceil(_TRIAL_SIZE / multiple) * multiple
        try:
            # The two sizes have no common divisor above `multiple`.
            signature, output = _run_trial(session, signature, (size, size + multiple), prefix)
            if not all(signature.fixed_size):
                _run_trial(session, signature, (size + multiple, size), prefix)
        except DerainError as error:
            first_error = first_error or error
            continue
        return replace(signature, min_size=_find_min_size(session, signature, size)), output
    raise first_error or DerainError(prefix)


def _list_layouts(name: str, dtype: np.dtype[Any], shape: list[Any]) -> Iterator[Signature]:
    for layout in ("NCHW", "NHWC") if len(shape) == 4 else ("CHW", "HWC") if len(shape) == 3 else ():
        sizes = zip(layout, shape, strict=True)
        fixed = {axis: size for axis, size in sizes if isinstance(size, int) and size > 0}
        is_plausible = fixed.get("H", 5) > 4 and fixed.get("W", 5) > 4
        if is_plausible and math.prod(fixed.values()) <= 3 * _MAX_FIXED_PIXELS:
            for channels in (3, 1):
                if fixed.get("C", channels) == channels:
                    fixed_size = fixed.get("H"), fixed.get("W")
                    yield Signature(name, dtype, layout, channels, fixed.get("N", 1), fixed_size)


def _list_size_constraints(layouts: list[Signature]) -> Iterator[Signature]:
    yield from (layout for layout in layouts if all(layout.fixed_size))
    dynamic = [layout for layout in layouts if not all(layout.fixed_size)]
    yield from (replace(layout, size_multiple=size) for size in _SIZE_MULTIPLES for layout in dynamic)
    for size in _TRACED_SIZES:
        for layout in dynamic:
            yield replace(layout, fixed_size=(layout.fixed_size[0] or size, layout.fixed_size[1] or size))


def _run_trial(
    session: OnnxSession, signature: Signature, size: tuple[int, int], prefix: str = ""
) -> tuple[Signature, Array]:
    height, width = (fixed or length for fixed, length in zip(signature.fixed_size, size, strict=True))
    ramp = np.linspace(0.3, 0.7, width, dtype=np.float32)
    image = np.broadcast_to(ramp, (signature.channels, height, width))
    inputs = signature.to_input(image)
    outputs = dict(zip(session.output_names, session.run(inputs), strict=True))
    converted = {name: signature.from_output(output, image.shape) for name, output in outputs.items()}
    images = {name: chw for name, chw in converted.items() if chw is not None}
    errors = {name: np.nan_to_num(abs(chw - image).mean(), nan=np.inf) for name, chw in images.items()}
    if not errors:
        shapes = ", ".join(str(getattr(output, "shape", "a sequence")) for output in outputs.values())
        raise DerainError(f"{prefix}: it maps the shape {inputs[signature.input_name].shape} to {shapes}")
    # The first output that resembles the input: a rain layer or a mask does not.
    name = next(name for name, error in errors.items() if error <= min(errors.values()) + 0.1)
    return replace(signature, output_name=name), images[name]


def _find_min_size(session: OnnxSession, signature: Signature, working_size: int) -> int:
    with suppress(DerainError):
        while working_size > signature.size_multiple and not all(signature.fixed_size):
            size = working_size // signature.size_multiple // 2 * signature.size_multiple
            _run_trial(session, signature, (size, size))
            working_size = size
    return working_size
