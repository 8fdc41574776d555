"""A recipe: everything that decides what a run trains."""

from dataclasses import asdict, astuple, dataclass, field, make_dataclass, replace
from typing import Annotated, Any, Literal

from derain.errors import UsageError
from derain.networks import get_network_class, parse_network_settings
from derain.training.data.settings import Data
from derain.utils.config import (
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Range,
    UnitFloat,
    parse_config,
)

FORMAT = 1
# Probabilities of drawn hard negatives in stored recipes, which mined ones (`data.decoys`) replace.
_DRAWN_NEGATIVE_KEYS = ("facades", "canopies", "boards", "cloth")
_DrawnNegatives: Any = make_dataclass(
    "_DrawnNegatives", [(key, UnitFloat, 0.0) for key in _DRAWN_NEGATIVE_KEYS]
)


@dataclass(frozen=True)
class Training:
    """The `[training]` table. docs/training.md describes each key."""

    steps: PositiveInt | None = None
    minutes: PositiveFloat | None = None
    epochs: PositiveFloat | None = None
    batch: PositiveInt = 8
    crops: tuple[Annotated[int, Range(16)], ...] = (64,)
    optimiser: Literal["adam", "soap"] = "adam"
    learning_rate: PositiveFloat = 1e-3
    schedule: Literal["linear", "cosine", "hold-then-linear"] = "linear"
    warmup_steps: NonNegativeInt = 200
    weight_decay: NonNegativeFloat = 0.0
    clip_norm: NonNegativeFloat = 1.0
    ema: UnitFloat = 0.999
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    compile: bool = False
    cuda_graphs: bool = False
    validations: PositiveInt = 10
    save_seconds: NonNegativeFloat = 60.0

    def __post_init__(self) -> None:
        if [self.steps, self.minutes, self.epochs].count(None) != 2:
            raise ValueError("steps, training.minutes or training.epochs must be set, and only one of them")
        if not self.crops:
            raise ValueError("crops must contain at least one size")


@dataclass(frozen=True)
class Recipe:
    """`network` holds the network's name and settings, and `loss` the settings of that network's loss."""

    network: dict[str, Any]
    training: Training
    format: int = FORMAT
    seed: Annotated[int, Range(0, 2**32)] = 0
    start_from: str | None = None
    loss: dict[str, Any] = field(default_factory=dict)
    data: Data = field(default_factory=Data)

    def __post_init__(self) -> None:
        # Defaults are written out, so that a stored recipe keeps its meaning if they change.
        self.network.update(asdict(parse_network_settings(self.network)))
        self.loss.update(asdict(self.loss_settings))
        if self.training.epochs and self.data.source != "pairs":
            raise ValueError(f'training.epochs needs data.source = "pairs", not "{self.data.source}"')
        if 0 < self.data.pool < self.training.batch:
            raise ValueError("data.pool must hold at least one training.batch")
        name, task = self.network["name"], self.get_task_class()
        if self.data.source not in task.data_sources:
            raise ValueError(f"data.source must be {' or '.join(task.data_sources)} for the network {name}")
        for key in task.unsupported_data_keys:
            if getattr(self.data, key):
                raise ValueError(f"data.{key} must be 0 or empty for the network {name}")

    def get_task_class(self) -> Any:
        """Import the task of the recipe's network."""
        return get_network_class(self.network["name"]).get_task_class()

    @property
    def loss_settings(self) -> Any:
        """`loss`, as the task's settings dataclass."""
        return parse_config(self.get_task_class().loss_settings_class, self.loss, "loss.")


def parse_recipe(table: dict[str, Any]) -> Recipe:
    """Validate a parsed recipe, or raise a UsageError that names the key."""
    if isinstance(version := table.get("format"), int) and version != FORMAT:
        raise UsageError(f"format is {version}, and this release reads {FORMAT}; upgrade derain")
    data = table.get("data")
    if not isinstance(data, dict):
        return parse_config(Recipe, table)
    current = {key: value for key, value in data.items() if key not in _DRAWN_NEGATIVE_KEYS}
    drawn = {key: value for key, value in data.items() if key in _DRAWN_NEGATIVE_KEYS}
    return _migrate_drawn_negatives(parse_config(Recipe, table | {"data": current}), drawn)


def _migrate_drawn_negatives(recipe: Recipe, drawn: dict[str, Any]) -> Recipe:
    """Raise `data.decoys` to the sum of the `drawn` probabilities, for a network that takes that key."""
    probability = min(1, sum(astuple(parse_config(_DrawnNegatives, drawn, "data."))))
    if probability <= recipe.data.decoys or "decoys" in recipe.get_task_class().unsupported_data_keys:
        return recipe
    return replace(recipe, data=replace(recipe.data, decoys=probability))
