"""The interface between a network and the training loop and exporter."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from derain.datasets.images import RgbImage
from derain.networks.base import EmptySettings, Network
from derain.training.distributed import DistributedContext
from derain.training.recipe import Recipe

Forward = Callable[..., Any]  # the network, under autocast and DistributedDataParallel
Losses = dict[str, Tensor]


class ValidationResult(NamedTuple):
    """The metrics of one validation, and an optional preview image."""

    metrics: dict[str, float]  # named METRIC/DATASET; higher is better
    preview: RgbImage | None = None  # for TensorBoard


class Task(ABC):
    """Everything that is specific to training and exporting one network.

    The loop calls `open_data` once, then `compute_losses` on each batch of `load_batches` in order, so a
    task may carry state between steps. The export methods are class methods, which need no recipe.

    Attributes:
        loss_settings_class: The dataclass that a recipe's `[loss]` table is parsed into.
        batch_class: A NamedTuple of tensors.
        data_sources: The accepted values of `data.source`.
        unsupported_data_keys: Keys of `[data]` that must be 0 or empty.
        dynamic_axes: The names of each ONNX input's dynamic axes, by input name.
        has_early_exit: Whether the graph skips its output `correction` where its output `gate` is 0.
        holds_out_pairs: Set by the loop before `open_data`: whether to validate on a part of the training
            pairs if the recipe has no validation data.
        raindrop_network: Set by the loop before `open_data`: the frozen raindrop stage that the run
            inherited, which runs before the network.
        validation_notice: Set by `open_data`, and printed: what the scores are measured on.
    """

    loss_settings_class: ClassVar[type] = EmptySettings
    batch_class: ClassVar[type[Any]]
    data_sources: ClassVar[tuple[str, ...]] = ("photos", "pairs", "drawn")
    unsupported_data_keys: ClassVar[tuple[str, ...]] = ()
    dynamic_axes: ClassVar[dict[str, dict[int, str]]] = {"rainy": {0: "batch", 2: "height", 3: "width"}}
    has_early_exit = False
    holds_out_pairs = False
    raindrop_network: Network | None = None
    validation_notice = ""

    def __init__(self, recipe: Recipe, context: DistributedContext) -> None:
        self.recipe, self.context, self.settings = recipe, context, recipe.loss_settings

    @abstractmethod
    def open_data(self) -> int:
        """Open the training and validation data, and return the number of samples in an epoch."""

    @abstractmethod
    def load_batches(self, requests: Iterator[tuple[int, int]]) -> Generator[tuple[Tensor, ...], None, None]:
        """Yield this process's part of a batch, on its device, for each (step, crop size)."""

    @abstractmethod
    def compute_losses(self, forward: Forward, batch: Any, step: int) -> Losses:
        """Return the weighted scalar terms by name, for a `batch_class`. Their sum is minimized."""

    @abstractmethod
    def validate(self, network: Network) -> ValidationResult:
        """Score `network`, which is in evaluation mode, on the validation data."""

    def get_graph_key(self, step: int) -> int:
        """Return the first step with the same loss formula, which `compute_losses` receives as its step.

        Steps with one key share a compiled function and a CUDA graph.
        """
        return 0

    def compute_training_hashes(self) -> bytes:
        """Return the perceptual hashes of the training images, for train/test leakage checks."""
        return b""

    @classmethod
    def create_example_inputs(cls, batch_size: int, height: int, width: int) -> dict[str, Tensor]:
        """Return the ONNX inputs by name, for images of this size."""
        return {"rainy": torch.zeros(batch_size, 3, height, width)}

    @classmethod
    @abstractmethod
    def compute_export_outputs(cls, network: Any, *inputs: Tensor) -> dict[str, Tensor]:
        """Return the ONNX outputs by name, for inputs in the order of `create_example_inputs`."""
