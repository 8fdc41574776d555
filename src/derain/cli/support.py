"""What the commands share: options, messages and the check for an extra."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import click

from derain.errors import UsageError
from derain.utils.tables import escape_control_characters

Item = TypeVar("Item")

# Unchecked, since a bad input is reported with the others and must not stop them.
PATH = click.Path(path_type=Path, readable=False)

overwrite_option = click.option("--overwrite", is_flag=True, help="Replace files that already exist.")
device_option = click.option("--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto")
threads_option = click.option("--threads", type=click.IntRange(1), help="Inference threads.  [default: all]")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def print_error(message: object) -> None:
    """Print one line to standard error, with control characters escaped."""
    print(escape_control_characters(message), file=sys.stderr)


def track_progress(items: Iterable[Item], description: str) -> Iterable[Item]:
    """Iterate over `items`, with a progress bar if standard error is a terminal."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import track

    if not sys.stderr.isatty():
        return items
    label = escape(escape_control_characters(description))
    return track(items, label, console=Console(stderr=True), transient=True)


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Turn a failed import inside the block into a UsageError that names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        advice = f"for derain[{extra}], run in the source directory: pip install '.[{extra}]'"
        raise UsageError(f"{error.name} is missing; {advice}") from None
