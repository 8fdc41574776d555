"""`fast` on a stream of 1080p frames, and one call of `damnet` at 481x321, from host memory and back.

python benchmarks/gpu.py [DEVICE]
"""

import sys
import time
from collections import deque
from itertools import repeat
from statistics import median

import numpy as np

from derain import Derainer
from derain.benchmark.timers import create_model_timer


def main(device: str = "cuda") -> None:
    fast = Derainer("fast", device=device)
    frame = np.random.default_rng(0).integers(0, 256, (1080, 1920, 3), np.uint8)
    count, seconds = 2, 0.0
    while seconds < 5:  # the shorter streams are the warm-up
        count, started = 2 * count, time.perf_counter()
        deque(fast.map(repeat(frame, count)), maxlen=0)
        seconds = time.perf_counter() - started
    print(f"fast, 1080p: {count / seconds:.0f} frames/s over {count} frames")
    timer = create_model_timer("damnet", (481, 321), device, None)
    for _ in range(10):
        timer.run_round()
    print(f"damnet, 481x321: {1000 * median(timer.collect_timings().seconds[1:]):.2f} ms")


if __name__ == "__main__":
    main(*sys.argv[1:])
