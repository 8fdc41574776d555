"""Load weights from a run, a shipped model or an exported file."""

from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from derain.catalog import SHIPPED, Card, locate_model
from derain.errors import UsageError
from derain.networks import Network, restore_network
from derain.networks.exported import read_exported
from derain.training.checkpoint import Checkpoint, load_checkpoint


class Weights(NamedTuple):
    """A trained network, with what a run that starts from it inherits."""

    network: dict[str, Any]  # as a recipe's `[network]` table
    tensors: dict[str, Tensor]
    backgrounds: str  # as in a card
    raindrop_stage: bytes  # an ONNX file, or empty
    recipe: dict[str, Any]


def is_run(model: str) -> bool:
    """Whether `model` names a run directory or a checkpoint, as opposed to an ONNX model."""
    return model not in SHIPPED and (Path(model).is_dir() or model.endswith(".safetensors"))


def load_weights(model: str) -> Weights:
    """Read a shipped model by name, an exported file, or the averaged weights of a run or checkpoint."""
    if is_run(model):
        saved = load_checkpoint(Path(model))
        recipe, tensors, backgrounds = saved.recipe, saved.get_group("average"), saved.progress.backgrounds
        return Weights(recipe["network"], tensors, backgrounds, get_inherited_stage(saved), recipe)
    card, tensors, stage = read_exported(locate_model(model))
    return Weights(card.network, tensors, card.backgrounds, stage, card.recipe)


def load_network(model: str) -> Network:
    """Return the network of anything that `load_weights` reads, in evaluation mode."""
    return restore_network(*load_weights(model)[:2], model)


def read_raindrop_stage(model: str) -> bytes:
    """Return the raindrop stage that a shipped or exported model embeds, or else that model itself."""
    return read_exported(path := locate_model(model)).raindrop_stage or path.read_bytes()


def get_inherited_stage(checkpoint: Checkpoint) -> bytes:
    """Return a run's raindrop stage. Format 1 stored none, so it is taken from a shipped `start_from`."""
    source = checkpoint.recipe["start_from"]
    return checkpoint.raindrop_stage or (load_weights(source).raindrop_stage if source in SHIPPED else b"")


def restore_raindrop_stage(stage: bytes, source: str | Path) -> tuple[Card, Network]:
    """Return the card and the network of a raindrop stage. `source` is for error messages."""
    card, weights, _ = read_exported(Path(source), stage)
    if card.capabilities.purpose != "raindrop":
        raise UsageError(f"{source}: is not a raindrop model, and embeds none")
    return card, restore_network(card.network, weights, source)
