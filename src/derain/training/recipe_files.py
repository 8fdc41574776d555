"""Read a recipe from TOML, with the overrides from the command line."""

import os
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from functools import reduce
from pathlib import Path
from typing import Any

from derain.errors import UsageError
from derain.networks import get_network_class
from derain.training.checkpoint import FILE_NAME, load_checkpoint
from derain.training.recipe import Recipe, parse_recipe
from derain.training.weights import load_weights

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).with_name("recipes").glob("*.toml"))}

_BUDGETS = ("steps", "minutes", "epochs")
_MAX_FILES = 32
_MAX_FILE_BYTES = 2**20
_MAX_DOTS_PER_LINE = 256  # tomllib takes quadratic time and memory in the parts of a dotted key


def load_recipe(
    name: str, changes: Sequence[tuple[str, Any]] = (), resumed_run: Path | None = None
) -> Recipe:
    """Load a built-in recipe, a TOML file or a run's recipe. Each change is a dotted key and its value.

    A recipe without `[network]` takes its network and its loss weights from `start_from` or, if it
    continues `resumed_run`, from that run, so that `start_from` need not exist any more.
    """
    table = _read_recipe(name, Path(), [])
    try:
        for key, value in changes:
            _set_key(table, key, value)
        if "network" not in table and isinstance(table.get("start_from"), str):
            checkpoint = resumed_run and resumed_run / FILE_NAME
            source = str(checkpoint) if checkpoint and checkpoint.is_file() else table["start_from"]
            table = _merge(_read_source_tables(source), table)
        return parse_recipe(table)
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from None


def _read_source_tables(model: str) -> dict[str, Any]:
    """Return a trained model's `[network]`, and the numbers of its `[loss]`: a card keeps no whole paths."""
    network, *_, recipe = load_weights(model)
    loss = recipe["loss"] if isinstance(recipe.get("loss"), dict) else {}
    settings_class = get_network_class(network["name"]).get_task_class().loss_settings_class
    keys = [key.name for key in fields(settings_class) if isinstance(loss.get(key.name), int | float)]
    return {"network": network, "loss": {key: loss[key] for key in keys}}


def _read_recipe(name: str, directory: Path, visited: list[Path]) -> dict[str, Any]:
    """Return a recipe's table, merged over those that it `extends`, which are relative to its file."""
    path = BUILT_IN.get(name, directory / name)
    if not os.path.exists(path):  # noqa: PTH110 - Path.exists raises for a name that is too long
        raise UsageError(f"{path}: no such file; the built-in recipes are {', '.join(BUILT_IN)}")
    if path.is_dir():
        return load_checkpoint(path).recipe
    visited.append(path)
    if len(visited) > _MAX_FILES:
        raise UsageError(f"{visited[0]}: extends has a cycle, or names more than {_MAX_FILES} files")
    try:
        with path.open(encoding="utf-8-sig") as file:
            table = _parse_toml(file.read(_MAX_FILE_BYTES + 1))
    except UnicodeDecodeError:
        raise UsageError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from None
    parents = table.pop("extends", [])
    parents = parents if isinstance(parents, list) else [parents]
    if not all(isinstance(parent, str) for parent in parents):
        raise UsageError(f"{path}: extends must be a recipe's name or path, or a list of them")
    return reduce(_merge, [*(_read_recipe(parent, path.parent, visited) for parent in parents), table])


def _parse_toml(text: str) -> dict[str, Any]:
    if len(text) > _MAX_FILE_BYTES:
        raise UsageError("larger than 1 MiB, which no recipe is")
    with suppress(RecursionError):
        if all(line.count(".") <= _MAX_DOTS_PER_LINE for line in text.split("\n")):
            return tomllib.loads(text)
    raise UsageError("the TOML is nested too deeply")


def _merge(base: dict[str, Any], child: dict[str, Any]) -> dict[str, Any]:
    """Merge the top-level tables key by key. Any deeper value, such as `data.rain`, is replaced whole."""
    tables = {key: dict(value) for key, value in base.items() if isinstance(value, dict)}
    overrides = {key: value for key, value in child.items() if isinstance(value, dict)}
    name = tables.get("network", {}).get("name")
    if name and overrides.get("network", {}).get("name", name) != name:
        tables |= {"network": {}, "loss": {}}  # their keys belong to the other network
    if overrides.get("training", {}).keys() & _BUDGETS:
        _clear_budget(tables.get("training", {}))
    return base | tables | child | {key: tables.get(key, {}) | overrides[key] for key in overrides}


def _clear_budget(training: dict[str, Any]) -> None:
    for budget in _BUDGETS:
        training.pop(budget, None)


def parse_change(text: str) -> tuple[str, Any]:
    """Read KEY=VALUE, where the value is TOML or else bare text."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise UsageError(f"--set takes KEY=VALUE, such as training.minutes=5, not {text!r}")
    try:
        return key, _parse_toml(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value
    except ValueError as error:
        raise UsageError(f"--set {key}: {error}") from None


def _set_key(table: dict[str, Any], key: str, value: Any) -> None:
    *parents, last = key.split(".")
    for parent in parents:
        table = table.setdefault(parent, {})
        if not isinstance(table, dict):
            raise UsageError(f"unknown key {key}; {parent} is not a table")
    if parents == ["training"] and last in _BUDGETS:
        _clear_budget(table)
    table[last] = value
