"""CPU time of a `Derainer` call on one thread, in int8 and in float32, for each kind of input.

python benchmarks/precisions.py [MODEL ...]
"""

import sys
import time
from statistics import median

import numpy as np
from PIL import Image

from derain import Derainer
from derain.catalog import SAMPLE

ROUNDS = 3


def main(model: str) -> None:
    derainers = [Derainer(model, device="cpu", threads=1, int8=int8) for int8 in (True, False)]
    image = np.array(Image.open(SAMPLE))[:321, :481].copy()
    cases = {
        "8-bit RGB": (image, 1),
        "strength 0.5": (image, 0.5),
        "gray": (image[..., 1].copy(), 1),
        "16-bit": (image * np.uint16(257), 1),
        "1080p, two scales": (np.array(Image.open(SAMPLE).resize((1920, 1080))), 1),
    }
    for name, (pixels, strength) in cases.items():
        seconds: list[list[float]] = [[], []]
        for _ in range(ROUNDS):
            for derainer, times in zip(derainers, seconds, strict=True):
                started = time.process_time()
                derainer.at_strength(strength)(pixels)
                times.append(time.process_time() - started)
        int8, float32 = (1000 * median(times) for times in seconds)
        print(
            f"{model}, {name}: {int8:.1f} ms; {float32:.1f} ms in float32, {float32 / int8:.2f} times as long"
        )


if __name__ == "__main__":
    for model in sys.argv[1:] or ("best", "fast"):
        main(model)
