"""One core's time for a training step in each precision, and for rendering the step's batch.

python benchmarks/training_step.py [RECIPE] [CROP]
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from statistics import median

import torch

from derain.training.data.loader import open_batches
from derain.training.distributed import DistributedContext
from derain.training.recipe import Recipe
from derain.training.recipe_files import load_recipe
from derain.training.trainer import Trainer


def main(name: str = "best", crop: str = "128") -> None:
    def make_recipe(precision: str) -> Recipe:
        return load_recipe(name, [("data.source", "drawn"), ("training.precision", precision)])

    torch.set_num_threads(1)
    plain = DistributedContext(torch.device("cpu"))
    trainers = {
        "float32": Trainer(make_recipe("float32"), plain),
        "Winograd": Trainer(make_recipe("float32"), DistributedContext(plain.device, winograd=True)),
    }
    if plain.get_autocast_dtype("auto") == torch.bfloat16:
        trainers["bfloat16"] = Trainer(make_recipe("bfloat16"), plain)
    render = partial(open_batches(make_recipe("float32"), plain).get_batch, 0, int(crop))
    functions: dict[str, Callable[[], object]] = {"rendering": render}
    functions |= {label: partial(trainer.step, render(), 0, 0) for label, trainer in trainers.items()}
    seconds: dict[str, list[float]] = {label: [] for label in functions}
    for _ in range(9):
        for label, call in functions.items():
            started = time.perf_counter()
            call()
            seconds[label].append(time.perf_counter() - started)
    typical = {label: median(times[2:]) for label, times in seconds.items()}
    print(", ".join(f"{label} {1000 * duration:.0f} ms" for label, duration in typical.items()))
    for label in list(trainers)[1:]:
        print(f"{label} is {typical['float32'] / typical[label]:.1f} times as fast as float32")


if __name__ == "__main__":
    main(*sys.argv[1:])
