"""Decide whether an int8 graph is accurate enough to store."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from derain.datasets import Pair
from derain.evaluation.scores import Sample, ScoreRow, compute_scores
from derain.export.calibration import render_validation_pairs

if TYPE_CHECKING:
    from derain.inference import Derainer

MAX_PSNR_LOSS = 0.1  # dB of mean PSNR on rainy pairs
# dB of median PSNR on rain-free images. A model that is below it in float32 may lose `_MAX_RAIN_FREE_LOSS`.
_MIN_RAIN_FREE_PSNR, _MIN_REAL_TIME_RAIN_FREE_PSNR = 55, 50
_MAX_RAIN_FREE_LOSS = 1


class Comparison(NamedTuple):
    """One data set's scores in both precisions. `failure` describes the bound that int8 breaks, if any."""

    float32: ScoreRow
    int8: ScoreRow
    failure: str

    def get_summary(self) -> dict[str, Any]:
        """Return the record for the card."""
        return {"dataset": self.int8.dataset} | {
            row.model: {"psnr": row.psnr, "psnr_median": row.psnr_median} for row in (self.float32, self.int8)
        }


def compare_precisions(path: Path, datasets: Sequence[tuple[str, Sequence[Pair]]]) -> list[Comparison]:
    """Score the file `path` with and without its int8 graph: on named `datasets`, then on rendered pairs."""
    from derain.inference import Derainer  # the exporter must import without ONNX Runtime

    models = {"float32": Derainer(path, device="cpu", int8=False), "int8": Derainer(path, device="cpu")}
    return [
        *(
            _compare(models, name, pairs, all(pair.is_rain_free for pair in pairs))
            for name, pairs in datasets
        ),
        _compare(models, "rendered rain", render_validation_pairs(is_rain_free=False), False),
        _compare(models, "rendered rain-free scenes", render_validation_pairs(is_rain_free=True), True),
    ]


def _compare(
    models: dict[str, "Derainer"], dataset: str, samples: Sequence[Sample], is_rain_free: bool
) -> Comparison:
    float32, int8 = compute_scores(dataset, samples, models)
    if is_rain_free:
        metric, expected, actual = "median PSNR", float32.psnr_median, int8.psnr_median
        bound = _MIN_REAL_TIME_RAIN_FREE_PSNR if models["int8"].card.is_real_time else _MIN_RAIN_FREE_PSNR
        minimum = bound if expected >= bound else expected - _MAX_RAIN_FREE_LOSS
    else:
        metric, expected, actual, minimum = "PSNR", float32.psnr, int8.psnr, float32.psnr - MAX_PSNR_LOSS
    failure = f"{metric} on {dataset} falls from {expected:.2f} to {actual:.2f} dB, below {minimum:.2f}"
    return Comparison(float32, int8, failure if actual < minimum else "")
