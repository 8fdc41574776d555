"""A study: variants of one recipe, and the figures that a paper gives for them."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from derain.errors import UsageError
from derain.training.recipe import Recipe
from derain.training.recipe_files import load_recipe
from derain.utils.config import parse_config

STUDIES = {path.stem: path for path in sorted(Path(__file__).with_name("studies").glob("*.toml"))}
SEED_COUNT = 3

Changes = Sequence[tuple[str, Any]]


@dataclass(frozen=True)
class Study:
    """The contents of a file in `studies/`.

    Attributes:
        recipe: The built-in recipe that every row starts from.
        training_data: The name of the data set to train on.
        datasets: The names of the data sets to score on.
        protocols: The scoring protocols.
        rows: Each row's recipe overrides, by dotted key. The first row is the full model.
        paper: The paper's PSNR, SSIM and, if it has one, LPIPS, by data set and row.
        changes: The recipe overrides of all rows.
    """

    recipe: str
    training_data: str
    datasets: tuple[str, ...]
    protocols: tuple[str, ...]
    rows: dict[str, dict[str, Any]]
    paper: dict[str, dict[str, tuple[float, ...]]]
    changes: dict[str, Any] = field(default_factory=dict)

    @property
    def is_ablation(self) -> bool:
        return len(self.rows) > 1

    @property
    def reports_lpips(self) -> bool:
        return any(len(figures) > 2 for rows in self.paper.values() for figures in rows.values())

    def build_recipes(self, training_source: str, changes: Changes = ()) -> dict[tuple[str, int], Recipe]:
        """Return each run's recipe by row and seed. An ablation's full model has `SEED_COUNT` seeds."""
        common = [*self.changes.items(), ("data.folders", training_source), *changes]
        return {
            (row, seed): load_recipe(self.recipe, [*common, *overrides.items(), ("seed", seed)])
            for index, (row, overrides) in enumerate(self.rows.items())
            for seed in range(SEED_COUNT if self.is_ablation and index == 0 else 1)
        }


def load_study(name: str) -> Study:
    """Read a built-in study, or raise UsageError."""
    if name not in STUDIES:
        raise UsageError(f"STUDY must be one of {', '.join(STUDIES)}, not {name!r}")
    return parse_config(Study, tomllib.loads(STUDIES[name].read_text(encoding="utf-8")))
