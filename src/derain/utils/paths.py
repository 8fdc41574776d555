"""Decide whether two paths name the same directory entry."""

import os
import tempfile
import unicodedata
from collections import defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path


def resolve_path(path: Path) -> Path:
    """Like `Path.resolve`, which raises RuntimeError on a symbolic link loop before Python 3.13."""
    return Path(os.path.realpath(path))


class PathKeys:
    """Gives equal keys to all spellings of one directory entry, whether or not it exists yet.

    Spellings may differ by links to directories and, if the file system ignores them, by case and Unicode
    normalization. A symbolic link to a file is an entry of its own.
    """

    def __init__(self) -> None:
        self._spellings: defaultdict[str, list[Path]] = defaultdict(list)
        self._resolve_directory = cache(resolve_path)

    def get_key(self, path: Path) -> Path:
        entry = self._resolve_directory(path.parent) / path.name
        folded = unicodedata.normalize("NFD", unicodedata.normalize("NFD", str(entry)).upper().casefold())
        for known in self._spellings[folded]:
            if _is_same_entry(known, entry):
                return known
        self._spellings[folded].append(entry)
        return entry


def _is_same_entry(first: Path, second: Path) -> bool:
    if first == second:
        return True
    if os.path.lexists(first) != os.path.lexists(second):
        return False
    with suppress(OSError):
        if os.path.samestat(first.lstat(), second.lstat()):
            return True
    return _is_same_entry(first.parent, second.parent) and _names_collide(first, second.name)


def _names_collide(path: Path, other_name: str) -> bool:
    """Ask the file system that `path` will be on: each has its own rules."""
    with suppress(OSError):
        directory = next(filter(os.path.isdir, path.parents), None)
        with tempfile.TemporaryDirectory(prefix=".derain-", dir=directory) as probe:
            Path(probe, path.name).touch()
            return Path(probe, other_name).exists()
    return False
