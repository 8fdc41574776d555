"""The back end for any image-to-image ONNX model without a card."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from derain.backends.base import Backend
from derain.backends.onnx_session import OnnxSession
from derain.backends.onnx_signature import infer_signature
from derain.backends.padding import to_padded_chw
from derain.catalog import CARD_FORMAT, Capabilities, Card
from derain.errors import DerainError
from derain.imaging.arrays import Array, ChwArray, compute_luma

# The receptive field and the memory use are unknown. These keep images up to about a megapixel whole.
_TILE_SIZE, _HALO = 640, 64
_FIXED_SIZE_HALO = 32


@dataclass(frozen=True, kw_only=True)
class InferredCard(Card):
    """The card of a model that has none. `network` holds what was inferred."""

    @property
    def fixed_size(self) -> tuple[int | None, int | None]:
        return self.network["height"], self.network["width"]


class GenericOnnxBackend(Backend):
    """A model whose conventions are inferred. `notices` states the assumptions."""

    spec: Card

    def __init__(self, path: Path, session: OnnxSession) -> None:
        self.name, self._session, self.threads = path, session, session.threads
        self._signature, trial_output = infer_signature(session, path)
        height, width = self._signature.fixed_size
        fixed_halos = [min(_FIXED_SIZE_HALO, size // 4) for size in (height, width) if size]
        self.spec = InferredCard(
            format=CARD_FORMAT,
            description="An ONNX model without a card.",
            network={"name": "onnx", "height": height, "width": width},
            capabilities=Capabilities(min_size=self._signature.min_size),
            size_multiple=self._signature.size_multiple,
            halo=min(fixed_halos, default=_HALO),
            tile=_TILE_SIZE,
            gmac=None,
            parameters=None,
            recipe={},
            training={},
            scores=(),
        )
        self.notices = tuple(f"{path.name}: {text}" for text in self._list_assumptions(trial_output))

    def estimate(self, image: Array) -> tuple[ChwArray, None]:
        signature, rainy = self._signature, to_padded_chw(image, self.spec)
        source = rainy if signature.channels == 3 else compute_luma(rainy)[None]
        (output,) = self._session.run(signature.to_input(source), [signature.output_name], self.threads)
        clean = signature.from_output(output, source.shape)
        if clean is None:
            raise DerainError(f"{self.name}: maps an image of shape {source.shape} to {output.shape}")
        if signature.channels == 1:
            clean = np.add(rainy, clean - source)
        return clean[:, : len(image), : image.shape[1]], None

    def _list_assumptions(self, trial_output: Array) -> list[str]:
        signature, halo = self._signature, self.spec.halo
        channels = "RGB" if signature.channels == 3 else "luma (its change is added to each color)"
        assumptions = [
            f"no model card; assumed that input {signature.input_name!r} is {signature.layout} "
            f"{signature.dtype} {channels} from 0 to {255 if signature.dtype.kind == 'u' else 1}, "
            f"and that output {signature.output_name!r} is the clean image"
        ]
        if any(signature.fixed_size):
            height, width = (size or "any" for size in signature.fixed_size)
            assumptions.append(
                f"the input size is fixed at {width}x{height}; smaller images are padded by mirroring, "
                f"and larger ones are tiled with a halo of {halo} pixels"
            )
        if signature.size_multiple > 1:
            assumptions.append(f"sides are padded by mirroring to a multiple of {signature.size_multiple}")
        if not all(signature.fixed_size):
            assumptions.append(f"large images are tiled, assuming a receptive-field radius of {halo} pixels")
        if not 0.2 < trial_output.mean() < 0.8:
            assumptions.append(
                f"its output for a mid-gray image has a mean of {trial_output.mean():.3g}, not 0.5; "
                "it may use another value range, or return the rain instead of the clean image"
            )
        return assumptions
