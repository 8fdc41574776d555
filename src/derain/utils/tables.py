"""Write tables for terminals, Markdown and spreadsheets. In each, a user's text stays text."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

Table = Sequence[Sequence[str]]  # the first row is the header


def escape_control_characters(text: object) -> str:
    """Return `text` with unprintable characters as backslash escapes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def format_text(table: Table) -> str:
    """Return aligned columns that are never truncated or wrapped."""
    rows = [[escape_control_characters(cell) for cell in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def format_markdown(table: Table) -> str:
    """Return a Markdown table, with markup in cells escaped."""
    header, *body = (
        [re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", escape_control_characters(cell)) for cell in row]
        for row in table
    )
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body))


def format_csv(records: Sequence[Mapping[str, Any]]) -> str:
    """Return CSV with the first record's keys as the header, and spreadsheet formulas escaped."""
    file = io.StringIO()
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows([list(records[0]), *(map(_escape_formula, record.values()) for record in records)])
    return file.getvalue().rstrip("\n")


def _escape_formula(cell: Any) -> Any:
    """A spreadsheet evaluates a cell that starts like a formula, also after a `;` delimiter."""
    formula = r"(^|;)(?=[\s\"]*[=+\-@])"
    return re.sub(formula, r"\1'", escape_control_characters(cell)) if isinstance(cell, str) else cell
