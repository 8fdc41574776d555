"""A run's state, as one safetensors file that is replaced atomically."""

import json
from base64 import b64decode
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from derain.datasets.leakage import merge_hashes
from derain.errors import DerainError, UsageError
from derain.training.recipe import parse_recipe
from derain.utils.config import NonNegativeFloat, NonNegativeInt, parse_config
from derain.utils.files import atomic_write

FORMAT = 2
FILE_NAME = "checkpoint.safetensors"
_RAINDROP_STAGE = "raindrop_stage/onnx"


@dataclass
class Progress:
    """The counters of a run. The field names are stored."""

    step: NonNegativeInt = 0
    seconds: NonNegativeFloat = 0.0  # spent on steps, without validation
    validations: NonNegativeInt = 0
    hardware: str = ""
    loss_scaler: dict[str, Any] = field(default_factory=dict)
    backgrounds: str = ""  # as in a card
    # Since format 2:
    holds_out_pairs: bool = False
    initial_metrics: dict[str, float] = field(default_factory=dict)  # of the weights before the first step


@dataclass
class Checkpoint:
    """The resolved recipe, the counters, and tensors named GROUP/NAME.

    Attributes:
        raindrop_stage: The ONNX file of the raindrop stage that the run inherited, or empty. It is a copy,
            so that the export does not depend on the file that the run started from.
    """

    recipe: dict[str, Any]
    progress: Progress
    tensors: dict[str, Tensor]
    raindrop_stage: bytes = b""

    def get_group(self, group: str) -> dict[str, Tensor]:
        """Return one group's tensors by NAME."""
        names = (name for name in self.tensors if name.startswith(f"{group}/"))
        return {name.removeprefix(f"{group}/"): self.tensors[name] for name in names}


def save_checkpoint(run: Path, checkpoint: Checkpoint) -> None:
    """Replace the checkpoint in the directory `run`."""
    header = {"format": FORMAT, "recipe": checkpoint.recipe, "progress": asdict(checkpoint.progress)}
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in checkpoint.tensors.items()}
    if checkpoint.raindrop_stage:
        tensors[_RAINDROP_STAGE] = torch.frombuffer(bytearray(checkpoint.raindrop_stage), dtype=torch.uint8)
    with atomic_write(run / FILE_NAME, overwrite=True) as temporary_path:
        temporary_path.write_bytes(save(tensors, {"derain": json.dumps(header)}))


def load_checkpoint(run: Path) -> Checkpoint:
    """Read a checkpoint, given its file or its run directory."""
    path = run if run.is_file() else run / FILE_NAME
    if not path.exists():
        raise DerainError(f"{run}: no training run is there")
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["derain"])
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if (version := header["format"]) > FORMAT:
            raise DerainError(
                f"{path}: has format {version}, and this release reads {FORMAT}; upgrade derain"
            )
        progress = parse_config(Progress, header["progress"], "progress.")
        merge_hashes(b64decode(progress.backgrounds))
        stage = tensors.pop(_RAINDROP_STAGE, torch.empty(0)).numpy().tobytes()
        checkpoint = Checkpoint(asdict(parse_recipe(header["recipe"])), progress, tensors, stage)
    except UsageError as error:
        raise DerainError(f"{path}: cannot be loaded: {error}") from None
    except (SafetensorError, KeyError, ValueError, TypeError, AttributeError, RecursionError):
        raise DerainError(f"{path}: damaged, or not a derain checkpoint") from None
    if not all(weight.isfinite().all() for weight in checkpoint.get_group("average").values()):
        raise DerainError(f"{path}: damaged: its weights are not finite")
    return checkpoint
