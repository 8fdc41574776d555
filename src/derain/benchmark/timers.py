"""Time one network at one size."""

import json
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np

from derain.backends.onnx_session import (
    create_session_options,
    open_runtime_session,
    translate_runtime_errors,
)
from derain.inference import Derainer

BASELINE_DIRECTORY = Path(__file__).with_name("baselines")
BASELINES = {"EfDeRain": 16, "PReNet": 1}  # each name's size multiple

_ROUND_SECONDS = 0.25  # a short call is repeated for this long


@dataclass
class Timings:
    """Each round's seconds, scaled to the whole image from the `timed_fraction` of its pixels."""

    seconds: list[float]
    gmac: float
    timed_fraction: float = 1.0


class Timer:
    """Times `call`, which costs `gmac`. A round is the `statistic` of the seconds of one or more calls."""

    def __init__(self, call: Callable[[], object], gmac: float = 0, statistic: Callable = median) -> None:
        self._call, self._statistic, self._timings = call, statistic, Timings([], gmac)

    def run_round(self) -> None:
        seconds: list[float] = []
        while sum(seconds) < _ROUND_SECONDS:
            start = time.perf_counter()
            self._call()
            seconds.append(time.perf_counter() - start)
        self._timings.seconds.append(self._statistic(seconds))

    def collect_timings(self) -> Timings:
        return self._timings


def create_model_timer(model: str, size: tuple[int, int], device: str, threads: int | None) -> Timer:
    """Time the whole `Derainer` call, uint8 to uint8, at `size` (width, height), transfers included."""
    derainer = Derainer(model, device=device, threads=threads)
    image = np.random.default_rng(0).integers(0, 256, (*size[::-1], 3), np.uint8)
    # The card's figure includes the padding of 481x321 to the network's size multiple.
    cells, card_cells = np.ceil(np.divide([size, (481, 321)], derainer.card.size_multiple)).prod(1).tolist()
    return Timer(lambda: derainer(image), (derainer.card.gmac or 0) * cells / card_cells)


class BaselineTimer(Timer):
    """Times only the convolutions, on a `crop` of `size`, so that no slow operator inflates a baseline."""

    def __init__(
        self, name: str, size: tuple[int, int], crop: tuple[int, int], threads: int | None, directory: str
    ) -> None:
        options = create_session_options(threads)
        options.enable_profiling, options.profile_file_prefix = True, f"{directory}/{name}"
        self._session = open_runtime_session((BASELINE_DIRECTORY / f"{name}.onnx").read_bytes(), options)
        width, height = (side + -side % BASELINES[name] for side in crop)
        self._image = np.random.default_rng(0).random((1, 3, height, width), np.float32)
        self._fraction, self._round_count = math.prod(crop) / math.prod(size), 0

    def run_round(self) -> None:
        with translate_runtime_errors("a baseline failed to run"):
            self._session.run(None, {"rainy": self._image})
        self._round_count += 1

    def collect_timings(self) -> Timings:
        events = json.loads(Path(self._session.end_profiling()).read_bytes())
        convs = [
            node for node in events if node["cat"] == "Node" and node["args"]["op_name"].endswith("Conv")
        ]
        seconds = np.reshape([conv["dur"] for conv in convs], (self._round_count, -1)).sum(1) / 1e6
        gmac = sum(_count_multiply_adds(conv["args"]) for conv in convs) / self._round_count / 1e9
        return Timings((seconds / self._fraction).tolist(), gmac / self._fraction, self._fraction)


def _count_multiply_adds(conv: dict[str, list[dict[str, list[int]]]]) -> int:
    return math.prod(conv["input_type_shape"][1]["float"] + conv["output_type_shape"][0]["float"][2:])


def create_peak_timer(threads: int | None) -> Timer:
    """Time the fastest of many float32 matrix products that fit the cache, with the same runtime."""
    model_bytes = (BASELINE_DIRECTORY / "product.onnx").read_bytes()
    session = open_runtime_session(model_bytes, create_session_options(threads))
    matrix = np.random.default_rng(0).random(session.get_inputs()[0].shape, np.float32)
    gmac = matrix.size * session.get_outputs()[0].shape[1] / 1e9
    return Timer(lambda: session.run(None, {"matrix": matrix}), gmac, min)
