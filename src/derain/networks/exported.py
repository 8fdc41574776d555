"""Read the weights back from an exported file."""

from base64 import b64decode
from pathlib import Path
from typing import NamedTuple

import onnx
import torch
from google.protobuf.message import DecodeError
from onnx.numpy_helper import to_array
from torch import Tensor

from derain.catalog import CARD_KEY, STAGES_KEY, WIPER_KEY, Card, parse_card
from derain.errors import DerainError

# An exported file holds every weight under this prefix and its PyTorch name, so it needs no checkpoint.
WEIGHT_PREFIX = "network."


class ExportedModel(NamedTuple):
    """The contents of an exported file."""

    card: Card
    weights: dict[str, Tensor]  # a state dict
    raindrop_stage: bytes  # an ONNX file, or empty


def read_exported(path: Path, content: bytes | None = None) -> ExportedModel:
    """Parse the file `path`, or else `content`, a model that it embeds. Raises DerainError if corrupt."""
    content = path.read_bytes() if content is None else content
    try:
        model = onnx.load_from_string(content)
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        stages, raindrop_stage = (b64decode(metadata.get(key, "")) for key in (STAGES_KEY, WIPER_KEY))
    except (DecodeError, ValueError):
        raise DerainError(f"{path}: damaged, or not an ONNX model") from None
    if stages:  # a single-graph export
        return read_exported(path, stages)
    card = parse_card(metadata.get(CARD_KEY), path)
    try:
        stored = (tensor for tensor in model.graph.initializer if tensor.name.startswith(WEIGHT_PREFIX))
        arrays = {tensor.name.removeprefix(WEIGHT_PREFIX): to_array(tensor) for tensor in stored}
        return ExportedModel(card, {name: torch.tensor(arrays[name]) for name in arrays}, raindrop_stage)
    except (ValueError, TypeError, KeyError, onnx.checker.ValidationError):
        raise DerainError(f"{path}: damaged: a weight tensor cannot be read") from None
