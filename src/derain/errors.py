"""Errors that the user can fix, which the CLI prints as one line."""

import re
from typing import Any

OUT_OF_MEMORY = "out of memory"
# How C++, ONNX Runtime, PyTorch, OpenCV and the C library word a failed allocation.
_ALLOCATION_FAILURE = r"(?i)bad.alloc|out of memory|(failed to|can't|cannot) allocate|insufficient memory"


class DerainError(Exception):
    """An input could not be processed. The message names it and the cause."""


class TooLargeError(DerainError):
    """An input exceeds a documented limit."""


class UsageError(DerainError, ValueError):
    """The call itself is wrong: an unknown name, or a value out of range."""


class OutputExistsError(DerainError):
    """An output exists, and `overwrite` is false."""


class PartialOutputError(DerainError):
    """A video is damaged. Its decodable frames were written, and `result` describes them."""

    result: Any = None


def describe_error(error: BaseException) -> str:
    """Return the cause of any exception as one line."""
    if isinstance(error, DerainError):
        return str(error)
    if isinstance(error, MemoryError) or re.search(_ALLOCATION_FAILURE, str(error)):
        return OUT_OF_MEMORY
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return " ".join(f"{type(error).__name__}: {error}".split())
