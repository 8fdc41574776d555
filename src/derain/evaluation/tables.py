"""Arrange scores as tables of strings."""

from collections.abc import Mapping, Sequence
from typing import Any

from derain.evaluation.scores import ScoreRow
from derain.utils.tables import Table

_HEADINGS = {
    "psnr": "PSNR",
    "ssim": "SSIM",
    "lpips_vgg": "LPIPS (VGG)",
    "psnr_median": "median PSNR",
    "psnr_worst": "worst PSNR",
}
_DECIMALS = {"psnr": 3, "ssim": 4, "lpips_vgg": 4, "psnr_median": 2, "psnr_worst": 2, "harm": 2}


def build_table(records: Sequence[Mapping[str, Any]]) -> Table:
    """Return a header and one row per record."""
    rows = (
        [f"{value:.{_DECIMALS[key]}f}" if key in _DECIMALS else str(value) for key, value in record.items()]
        for record in records
    )
    return [[_HEADINGS.get(key, key) for key in records[0]], *rows]


def build_pivot_tables(rows: Sequence[ScoreRow]) -> list[Table]:
    """Return a table of models by data sets for each protocol, or none if there is only one data set."""
    keys = [key for key in ("psnr", "ssim", "lpips_vgg") if key in rows[0].get_summary()]
    template = " / ".join(f"{{{key}:.{_DECIMALS[key] - 1}f}}" for key in keys)
    cells = {(row.protocol, row.model, row.dataset): template.format(**row.get_summary()) for row in rows}
    protocols, models, datasets = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    return [
        [
            [f"{' / '.join(_HEADINGS[key] for key in keys)}, protocol {protocol}", *datasets],
            *([model, *(cells[protocol, model, dataset] for dataset in datasets)] for model in models),
        ]
        for protocol in protocols
        if len(datasets) > 1
    ]
