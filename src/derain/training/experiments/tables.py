"""Format a study's results as Markdown tables, beside the paper's figures."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from statistics import fmean, stdev
from typing import Any

from derain.training.experiments.study import SEED_COUNT, Study
from derain.utils.tables import Table, format_markdown

_METRICS = ("psnr", "ssim", "lpips_vgg")
_DECIMALS = (2, 4, 4)
_IS_HIGHER_BETTER = (True, True, False)
_STUDENT_T = 4.303  # the 97.5th percentile for SEED_COUNT - 1 = 2 degrees of freedom

Figures = Sequence[float]  # in the order of _METRICS
Scores = Mapping[tuple[str, str, str], list[Figures]]  # each seed's, by data set, protocol and row


def compute_noise_margin(values: Sequence[float]) -> float:
    """Return the half-width of the 95% prediction interval for one more seed, from `SEED_COUNT` seeds."""
    return _STUDENT_T * stdev(values) * math.sqrt(1 + 1 / SEED_COUNT)


def format_results(study: Study, runs: Sequence[Mapping[str, Any]], overrides: Mapping[str, Any]) -> str:
    """Return the tables of the finished `runs`, after a line that states how long they trained."""
    scores: Scores = defaultdict(list)
    for run in runs:
        for summary in run["scores"]:
            figures = [summary[metric] for metric in _METRICS if metric in summary]
            scores[summary["dataset"], summary["protocol"], run["row"]].append(figures)
    datasets = list(dict.fromkeys(dataset for dataset, _, _ in scores))
    if study.is_ablation:
        tables = [_build_ablation_table(study, scores, *key) for key in product(datasets, study.protocols)]
    else:
        tables = [_build_cross_dataset_table(study, scores, datasets)]
    steps = _format_range((run["steps"] for run in runs), ",")
    minutes = _format_range((run["seconds"] / 60 for run in runs), ".1f")
    hardware = "; ".join(dict.fromkeys(run["hardware"] for run in runs))
    caption = f"Each run: {steps} steps in {minutes} minutes ({hardware})."
    caption += "".join(f" Override: `{key} = {value}`." for key, value in overrides.items())
    metrics = "Figures are PSNR in dB / SSIM" + " / LPIPS, where measured" * study.reports_lpips
    return "\n\n".join([f"{caption} {metrics}.", *map(format_markdown, tables)])


def _build_ablation_table(study: Study, scores: Scores, dataset: str, protocol: str) -> Table:
    full_row, *other_rows = study.rows
    ((paper_dataset, paper),) = study.paper.items()
    seeds = scores[dataset, protocol, full_row]
    baseline, margins = _average(seeds), []
    noise = f"seeds {', '.join(f'{figures[0]:.2f}' for figures in seeds)}"
    if len(seeds) == SEED_COUNT:
        margins = [compute_noise_margin(column) for column in zip(*seeds, strict=False)]
        noise += f"; noise margin {_format_figures(margins)}"
    table = [
        [
            f"{dataset}, protocol {protocol}",
            "Ours",
            "Difference",
            f"The paper's, on {paper_dataset}",
            "Verdict",
        ],
        [full_row, _format_figures(baseline), "", _format_figures(paper[full_row]), noise],
    ]
    for row in other_rows:
        published = _format_difference(paper[row], paper[full_row]) if row in paper else ""
        if not scores[dataset, protocol, row]:
            table.append([row, "not run", "", published, ""])
            continue
        (figures,) = scores[dataset, protocol, row]
        verdict = " / ".join(map(_get_verdict, figures, baseline, margins, _IS_HIGHER_BETTER))
        table.append(
            [row, _format_figures(figures), _format_difference(figures, baseline), published, verdict]
        )
    return table


def _get_verdict(value: float, baseline: float, margin: float, is_higher_better: bool) -> str:
    if abs(value - baseline) <= margin:
        return "within noise"
    return "better" if (value > baseline) == is_higher_better else "worse"


def _build_cross_dataset_table(study: Study, scores: Scores, datasets: Sequence[str]) -> Table:
    """DAMNet's Table 5. Every mean is over the measured `datasets`, so that the rows are comparable."""
    (row,) = study.rows
    lines: dict[str, dict[str, Figures]] = {
        f"ours, protocol {protocol}": {dataset: scores[dataset, protocol, row][0] for dataset in datasets}
        for protocol in study.protocols
    }
    for dataset, rows in study.paper.items():
        for method, figures in rows.items():
            lines.setdefault(f"the paper's {method}", {})[dataset] = figures
    table = [["", *study.datasets, f"Mean of {', '.join(datasets)}"]]
    for label, line in lines.items():
        cells = [_format_figures(line[name]) if name in line else "not measured" for name in study.datasets]
        table.append([label, *cells, _format_figures(_average(line[name] for name in datasets))])
    return table


def _average(rows: Iterable[Figures]) -> Figures:
    return [fmean(column) for column in zip(*rows, strict=False)]


def _format_figures(figures: Iterable[float], sign: str = "") -> str:
    return " / ".join(f"{value:{sign}.{count}f}" for value, count in zip(figures, _DECIMALS, strict=False))


def _format_difference(figures: Figures, baseline: Figures) -> str:
    return _format_figures((value - base for value, base in zip(figures, baseline, strict=False)), "+")


def _format_range(values: Iterable[float], format_spec: str) -> str:
    ordered = sorted(values)
    return " to ".join(dict.fromkeys(format(value, format_spec) for value in (ordered[0], ordered[-1])))
