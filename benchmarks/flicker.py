"""The frame-to-frame change of luma in a clip from a fixed camera, before and after `derain run`.

python benchmarks/flicker.py CLIP [OPTIONS OF derain run]
"""

import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path
from statistics import fmean

import av
import numpy as np


def measure_flicker(path: Path) -> float:
    with av.open(path) as clip:
        lumas = (frame.to_ndarray(format="yuv420p")[: frame.height] for frame in clip.decode(video=0))
        return fmean(np.abs(earlier.astype(int) - later).mean() for earlier, later in pairwise(lumas))


def main(clip: str, *options: str) -> None:
    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory, "clean.mp4")
        subprocess.run([sys.executable, "-m", "derain", "run", clip, "-o", output, *options], check=True)
        for name, path in (("input", Path(clip)), ("output", output)):
            print(f"{name}: {measure_flicker(path):.3f} levels from frame to frame")


if __name__ == "__main__":
    main(*sys.argv[1:])
