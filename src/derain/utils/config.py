"""Parse TOML or JSON mappings into dataclasses, and reject unknown keys and invalid values by name.

Not a library, because training must start on a stock GPU image, with no compiled dependency added.
"""

import dataclasses
import difflib
import math
import types
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from derain.errors import UsageError

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Range:
    """Inclusive bounds of a number, for `Annotated`."""

    low: float
    high: float = math.inf


PositiveInt = Annotated[int, Range(1)]
NonNegativeInt = Annotated[int, Range(0)]
NonNegativeFloat = Annotated[float, Range(0)]
PositiveFloat = Annotated[float, Range(1e-12)]
UnitFloat = Annotated[float, Range(0, 1)]

_MAX_DEPTH = 32
_TYPE_NAMES = {int: "an integer", float: "a number", str: "a string", bool: "true or false"}


def _check_size(value: Any, key: str, depth: int = 0) -> None:
    if depth > _MAX_DEPTH:
        raise UsageError(f"{key} is nested more than {_MAX_DEPTH} levels deep")
    if isinstance(value, int) and abs(value) >= 2**63:
        raise UsageError(f"{key} must fit in 64 bits")
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            _check_size(item, key, depth + 1)


def parse_config(config_class: type[T], mapping: Any, prefix: str = "") -> T:
    """Validate a mapping against a dataclass's type hints, and instantiate the dataclass.

    Args:
        config_class: Its `__post_init__` may raise a ValueError whose message starts with a key.
        mapping: The parsed TOML or JSON.
        prefix: Put before each key in error messages, such as "network.".

    Raises:
        UsageError: A key is unknown or missing, or its value is invalid.
    """
    if not isinstance(mapping, Mapping):
        raise UsageError(f"{prefix.rstrip('.')} must be a table, not {mapping!r}")
    hints = get_type_hints(config_class, include_extras=True)
    fields = {field.name: field for field in dataclasses.fields(config_class)}  # type: ignore[arg-type]
    for key in mapping:
        _check_size(mapping[key], prefix + key)
        if key not in fields:
            close = difflib.get_close_matches(key, fields, n=1)
            advice = f"did you mean {prefix}{close[0]}?" if close else f"the keys are {', '.join(fields)}"
            raise UsageError(f"unknown key {prefix}{key}; {advice}")
    for key, field in fields.items():
        if key not in mapping and field.default is field.default_factory is dataclasses.MISSING:
            raise UsageError(f"{prefix}{key} is missing")
    values = {key: _parse_value(hints[key], value, prefix + key) for key, value in mapping.items()}
    try:
        return config_class(**values)
    except ValueError as error:
        raise UsageError(f"{prefix}{error}") from None


def _parse_value(hint: Any, value: Any, key: str) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if hint is Any:
        return value
    if origin in (Union, types.UnionType):  # only ever `X | None`
        return None if value is None else _parse_value(arguments[0], value, key)
    if origin is Annotated:
        value, bounds = _parse_value(arguments[0], value, key), arguments[1]
        if not bounds.low <= value <= bounds.high:
            upper = "" if math.isinf(bounds.high) else f" and at most {bounds.high:g}"
            raise UsageError(f"{key} must be at least {bounds.low:g}{upper}, not {value!r}")
        return value
    if origin is Literal:
        if not any(value == option and type(value) is type(option) for option in arguments):
            raise UsageError(f"{key} must be one of {', '.join(map(str, arguments))}, not {value!r}")
        return value
    if origin is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_parse_value(arguments[0], item, key) for item in items)
    if origin is dict:
        if not isinstance(value, Mapping):
            raise UsageError(f"{key} must be a table, not {value!r}")
        return {name: _parse_value(arguments[1], item, f"{key}.{name}") for name, item in value.items()}
    if hint not in _TYPE_NAMES:
        return parse_config(hint, value, f"{key}.")
    if hint is float and type(value) is int:
        return float(value)
    if type(value) is not hint or (hint is float and not math.isfinite(value)):
        raise UsageError(f"{key} must be {_TYPE_NAMES[hint]}, not {value!r}")
    return value
