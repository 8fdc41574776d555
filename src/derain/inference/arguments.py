"""Validate the arguments of the Python API. Each failure is a UsageError that names the parameter."""

import reprlib
from numbers import Integral, Real
from typing import Any

from derain.errors import UsageError

MAX_THREADS = 1024


def validate_fraction(name: str, value: Any) -> float:
    """Return `value`, a number from 0 to 1, as a float."""
    if not isinstance(value, Real) or not 0 <= value <= 1:  # type: ignore[operator]
        raise UsageError(f"{name} must be from 0 to 1, not {_describe(value)}")
    return float(value)


def validate_integer(name: str, value: Any, minimum: int, maximum: int) -> int:
    """Return `value`, an integer from `minimum` to `maximum`, as an int."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise UsageError(f"{name} must be an integer, not {_describe(value)}")
    if not minimum <= int(value) <= maximum:
        raise UsageError(f"{name} must be at least {minimum} and at most {maximum}, not {_describe(value)}")
    return int(value)


def _describe(value: Any) -> str:
    if isinstance(value, int) and abs(value) > 10**30:  # `repr` rejects integers of over 4,300 digits
        return f"an integer of {value.bit_length()} bits"
    return " ".join(reprlib.repr(value).split())
