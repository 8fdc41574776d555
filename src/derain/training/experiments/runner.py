"""Train and score the runs of studies. Finished work is read back from the output directory."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from derain.datasets import find_pairs
from derain.datasets.images import RgbImage
from derain.errors import UsageError
from derain.evaluation.scores import compute_scores
from derain.networks.lpips import LPIPS
from derain.training.checkpoint import FILE_NAME, Progress, load_checkpoint
from derain.training.distributed import DistributedContext
from derain.training.experiments.study import STUDIES, Changes, Study, load_study
from derain.training.experiments.tables import format_results
from derain.training.loop import train
from derain.training.recipe import Recipe
from derain.training.validation import create_image_function
from derain.training.weights import load_network
from derain.utils.files import atomic_write, get_sidecar_path
from derain.utils.locks import try_lock

_SCORES_FILE_NAME = "scores.json"


class StudyRunner:
    """Validates every recipe and data set when it is constructed, so that no late run fails on them.

    Args:
        names: The studies to run.
        sources: Arguments for `find_pairs`, by the data set names that the studies use.
        changes: Recipe overrides for every run. A row's own overrides take precedence.
        output_directory: Receives STUDY/ROW-SEED/ for each run, and STUDY.json and STUDY.md.
        with_lpips: Whether to add LPIPS to the studies whose paper reports it.
    """

    def __init__(
        self,
        names: Sequence[str],
        sources: Mapping[str, str],
        changes: Changes,
        output_directory: Path,
        with_lpips: bool = False,
    ) -> None:
        self._sources, self._changes, self._output_directory = sources, changes, output_directory
        self._studies = {name: load_study(name) for name in names}
        known = {key for study in map(load_study, STUDIES) for key in (study.training_data, *study.datasets)}
        if unknown := sources.keys() - known:
            raise UsageError(f"--dataset must name one of {', '.join(sorted(known))}, not {min(unknown)!r}")
        self._recipes = {name: self._plan_runs(name, study) for name, study in self._studies.items()}
        scored = {key for study in self._studies.values() for key in study.datasets} & sources.keys()
        self._pairs = {key: find_pairs(sources[key]) for key in scored}
        self._lpips = LPIPS() if with_lpips else None

    def _plan_runs(self, name: str, study: Study) -> dict[tuple[str, int], Recipe]:
        if study.training_data not in self._sources:
            raise UsageError(f"{name} needs --dataset {study.training_data}=DIRECTORY to train on")
        if not self._sources.keys() & study.datasets:
            raise UsageError(f"{name} needs a --dataset to score on: {', '.join(study.datasets)}")
        source = self._sources[study.training_data]
        recipes = study.build_recipes(source, self._changes)
        find_pairs(source if next(iter(recipes.values())).data.source == "pairs" else f"dry:{source}")
        return recipes

    def run_studies(self, context: DistributedContext, on_run: Callable[[Path], None]) -> Iterator[Path]:
        """Yield the path of each study's tables. `on_run` is called with each run directory at its start."""
        if context.processes > 1:
            raise UsageError(
                "each run trains in one process; start the command several times instead of torchrun"
            )
        for name in self._studies:
            yield self._run_study(name, context, on_run)

    def _run_study(self, name: str, context: DistributedContext, on_run: Callable[[Path], None]) -> Path:
        """Complete each run that no other process has locked. The last process to end writes all results."""
        study, recipes = self._studies[name], self._recipes[name]
        directory = self._output_directory / name
        directory.mkdir(parents=True, exist_ok=True)
        keys = {directory / f"{row}-{seed}": (row, seed) for row, seed in recipes}
        records: dict[Path, dict[str, Any]] = {}
        while True:
            with _lock_first_available(run for run in keys if run not in records) as run:
                if run is None:
                    return directory.with_suffix(".md")
                on_run(run)
                row, seed = keys[run]
                progress = _complete_training(recipes[row, seed], run, context)
                records[run] = {"row": row, "seed": seed, "steps": progress.step, "seconds": progress.seconds}
                records[run] |= {
                    "hardware": progress.hardware,
                    "scores": self._score_run(study, run, context),
                }
                self._write_results(study, [records[run] for run in keys if run in records], directory)

    def _write_results(self, study: Study, runs: list[dict[str, Any]], directory: Path) -> None:
        if runs[0]["row"] != next(iter(study.rows)):
            return  # every table compares with the full model, which other processes are still training
        results = {"study": asdict(study), "overrides": dict(self._changes), "runs": runs}
        _write_text(directory.with_suffix(".json"), json.dumps(results, indent=1))
        _write_text(directory.with_suffix(".md"), format_results(study, runs, dict(self._changes)))

    def _score_run(self, study: Study, run: Path, context: DistributedContext) -> list[dict[str, Any]]:
        """Return the summary of each data set and protocol. Only those not yet in the run are computed."""
        path, lpips = run / _SCORES_FILE_NAME, self._lpips if study.reports_lpips else None
        cache = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
        derain: Callable[[RgbImage], RgbImage] | None = None
        summaries = []
        for name in (name for name in study.datasets if name in self._pairs):
            key = f"{name}={self._sources[name]}"
            if key not in cache or (lpips and "lpips_vgg" not in cache[key][0]):
                derain = derain or create_image_function(load_network(str(run)).to(context.device))
                rows = compute_scores(name, self._pairs[name], {run.name: derain}, study.protocols, lpips)
                cache[key] = [row.get_summary() for row in rows]
                _write_text(path, json.dumps(cache, indent=1))
            summaries += cache[key]
        return summaries


@contextmanager
def _lock_first_available(runs: Iterable[Path]) -> Iterator[Path | None]:
    """Lock and yield the first of `runs` that no other process has locked, or yield None."""
    for run in runs:
        with try_lock(lock_path := get_sidecar_path(run, "lock")) as is_locked:
            if is_locked or not lock_path.exists():  # a file system without locks leaves no lock file
                yield run
                return
    yield None


def _complete_training(recipe: Recipe, run: Path, context: DistributedContext) -> Progress:
    """Resume the run. A finished one is detected here, because `train` would first load its data."""
    if (run / FILE_NAME).exists():
        saved = load_checkpoint(run)
        if saved.recipe == asdict(recipe) and saved.progress.step == recipe.training.steps:
            return saved.progress
    return train(recipe, run, context, resume=True)


def _write_text(path: Path, text: str) -> None:
    with atomic_write(path, overwrite=True) as temporary_path:
        temporary_path.write_text(text + "\n", encoding="utf-8")
