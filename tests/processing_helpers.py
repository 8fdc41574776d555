"""Helpers for the tests of `derain run`."""

import json
import os
from pathlib import Path

import pytest
from samples import list_files, make_noise, write_clip

posix_only = pytest.mark.skipif(os.name != "posix", reason="uses signals, links, modes or a pseudo-terminal")


def read_files(directory):
    return {name: Path(directory, name).read_bytes() for name in list_files(directory)}


def parse_records(output):
    return {record["input"]: record for record in map(json.loads, output.splitlines())}


def write_damaged_clip(path):
    """A Matroska file that ends a third of the way through."""
    path = write_clip(path, "ffv1", times=range(0, 72 * 1001, 1001), image=make_noise((64, 96, 3)))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 3])
    return path
