"""Time the models, the baselines and the machine's peak throughput at one size."""

import math
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median
from typing import Any

from derain.benchmark.round_robin import run_round_robin
from derain.benchmark.timers import BASELINES, BaselineTimer, Timer, create_model_timer, create_peak_timer

# At 12 megapixels a baseline takes two minutes and several GiB. Convolution time is linear in pixels.
_CROP = (640, 368)
_PEAK = "matrix product"


def measure_speed(
    models: Sequence[str],
    size: tuple[int, int],
    *,
    rounds: int | None,
    whole: bool,
    device: str,
    threads: int | None,
) -> list[dict[str, Any]]:
    """Return the rows of `derain bench --json` for `size` (width, height): one per baseline and model."""
    pixel_count = math.prod(size)
    rounds = rounds or (9 if pixel_count < 500_000 else 3)
    crop = size if whole or pixel_count <= math.prod(_CROP) else _CROP
    with tempfile.TemporaryDirectory() as directory:
        factories: dict[str, Callable[[], Timer]] = {_PEAK: partial(create_peak_timer, threads)}
        for name in BASELINES:
            factories[name] = partial(BaselineTimer, name, size, crop, threads, directory)
        factories |= {name: partial(create_model_timer, name, size, device, threads) for name in models}
        results = run_round_robin(factories, rounds)
    product, _ = results.pop(_PEAK)
    peak = product.gmac / min(product.seconds)
    seconds = {name: median(timings.seconds) for name, (timings, _) in results.items()}
    return [
        {
            "size": "{}x{}".format(*size),
            "model": name,
            "device": (row_device := "cpu" if name in BASELINES else device),
            "ms": 1000 * seconds[name],
            "ms_min": 1000 * min(timings.seconds),
            "ms_max": 1000 * max(timings.seconds),
            "rounds": rounds,
            "fps": 1 / seconds[name],
            "times_as_fast_as": {baseline: seconds[baseline] / seconds[name] for baseline in BASELINES},
            "peak_mib": memory,
            "gmac": timings.gmac or None,  # unknown for a model without a card
            "share_of_peak": (timings.gmac / seconds[name] / peak or None) if row_device == "cpu" else None,
            "peak_gmac_per_second": peak,
            "timed_share": timings.timed_fraction,
        }
        for name, (timings, memory) in results.items()
    ]
