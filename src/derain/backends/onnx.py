"""The CPU back end: an exported model in ONNX Runtime."""

import copy
from pathlib import Path
from typing import Self

import numpy as np

from derain.backends.base import Backend, is_bounded
from derain.backends.onnx_session import LOAD_FAILURE, OnnxSession
from derain.backends.padding import to_padded_chw, to_padded_pixels
from derain.catalog import (
    CARD_KEY,
    INT8_KEY,
    PACKED_KEY,
    STAGES_KEY,
    WIPER_KEY,
    Card,
    locate_model,
    parse_card,
)
from derain.errors import DerainError, UsageError
from derain.imaging.arrays import Array, ChwArray, Result, apply_change, blend_output, to_chw

_MAX_MODEL_BYTES = 2**31  # the limit of Protocol Buffers; larger models have external weights


def open_model_file(path: Path, threads: int | None) -> OnnxSession:
    """Open an ONNX file or, for a single-graph export, the model with separate stages that it embeds."""
    try:
        if path.stat().st_size > _MAX_MODEL_BYTES:
            raise DerainError(f"{path}: not an ONNX model: larger than 2 GiB")
        session = OnnxSession(path.read_bytes(), threads, path)
    except OSError as error:
        raise DerainError(f"{path}: {error.strerror}") from None
    return session.open_embedded(STAGES_KEY) if STAGES_KEY in session.metadata else session


class OnnxBackend(Backend):
    """A model with a card. `session` is the result of `open_model_file` for `model`."""

    spec: Card

    def __init__(self, model: str | Path, session: OnnxSession) -> None:
        self.name = path = locate_model(model)
        self._session = session
        self.spec, self.threads = parse_card(session.metadata.get(CARD_KEY), path), session.threads
        if (purpose := self.spec.capabilities.purpose) != "derain":
            raise UsageError(f"{model}: is a {purpose} model, which doesn't remove rain by itself")
        if list(session.inputs) != ["rainy"] or "clean" not in session.output_names:
            raise DerainError(f"{path}: {LOAD_FAILURE}: its graph does not map `rainy` to `clean`")
        self._output_names = [name for name in ("clean", "rain") if name in session.output_names]
        keys = [key for key in (WIPER_KEY, PACKED_KEY, INT8_KEY) if key in session.metadata]
        self._embedded = {key: session.open_embedded(key) for key in keys}
        self.has_raindrop_stage, self.is_int8 = WIPER_KEY in keys, INT8_KEY in keys

    def estimate(self, image: Array) -> tuple[ChwArray, ChwArray | None]:
        (height, width, _), rainy = image.shape, to_padded_chw(image, self.spec)
        outputs = self._session.run({"rainy": rainy[None]}, self._output_names, self.threads)
        self._check_shapes(outputs, *[(1, *rainy.shape)] * len(outputs))
        clean, *rain = (output[0, :, :height, :width] for output in outputs)
        return clean, rain[0] if rain else None

    def estimate_raindrops(self, downsampled: ChwArray) -> ChwArray:
        outputs = self._embedded[WIPER_KEY].run({"rainy": downsampled[None]}, threads=self.threads)
        self._check_shapes(outputs, (1, 4, *downsampled.shape[1:]))
        correction = outputs[0][0]
        self.check_finite(is_bounded(correction))
        return correction

    def derain(self, image: Array, strength: float, with_rain: bool) -> Result:
        height, width, channels = image.shape
        is_plain = image.dtype == np.uint8 and channels == 3 and strength == 1
        if self.is_int8:
            pixels = to_padded_pixels(image, self.spec, np.uint8)
            inputs, names = {"pixels": pixels.reshape(len(pixels), -1)}, ["clean" if is_plain else "change"]
            (output,) = self._embedded[INT8_KEY].run(inputs, names, self.threads)
            self._check_shapes([output.ravel()], (pixels.size,))
            output = output.reshape(pixels.shape)[:height, :width]
            self.check_finite(is_plain or is_bounded(output))
            clean = output if is_plain else apply_change(image, output, strength)
            return clean, blend_output(image, to_chw(clean), None, 1, True)[1] if with_rain else None
        if PACKED_KEY not in self._embedded or not is_plain or with_rain:
            return super().derain(image, strength, with_rain)
        rainy = to_padded_pixels(image, self.spec, np.float32)
        levels = rainy.reshape(len(rainy), -1)
        clean, check = self._embedded[PACKED_KEY].run({"levels": levels}, ["pixels", "check"], self.threads)
        self._check_shapes([clean], levels.shape)
        self.check_finite(np.isfinite(check).all())
        return clean.reshape(rainy.shape)[:height, :width], None

    def without_int8(self) -> Self:
        other = copy.copy(self)
        other.is_int8 = False
        return other

    def _check_shapes(self, outputs: list[Array], *expected: tuple[int, ...]) -> None:
        if (shapes := tuple(np.shape(output) for output in outputs)) != expected:
            raise DerainError(f"{self.name}: {LOAD_FAILURE}: its output shapes are {shapes}, not {expected}")
