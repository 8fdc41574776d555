"""PSNR by protocol y of each clip of an NTURain directory, and of its rain-free frames against themselves.

python benchmarks/temporal.py NTURAIN [MODE...]

A mode is MODEL, MODEL:causal (`Steadier` calls, with no next frame), MODEL:single (--no-steady) or MODEL:dry.
"""

import sys
from pathlib import Path
from statistics import fmean

from derain import Derainer, Steadier
from derain.datasets import find_pairs, read_rgb
from derain.evaluation.metrics import compute_psnr, compute_studio_luma
from derain.evaluation.temporal import group_clips


def score_clip(pairs, mode):
    model, _, variant = mode.partition(":")
    derainer = Derainer(model)
    frames = (read_rgb(pair.clean if variant == "dry" else pair.rainy) for pair in pairs)
    if variant in ("causal", "single"):
        results = map(Steadier(derainer) if variant == "causal" else derainer, frames)
    else:
        results = Steadier(derainer).map(frames)
    targets = (read_rgb(pair.clean) for pair in pairs)
    return fmean(map(compute_psnr, map(compute_studio_luma, results), map(compute_studio_luma, targets)))


if __name__ == "__main__":
    directory, *modes = sys.argv[1:]
    clips = group_clips(find_pairs(directory))
    print(
        "mode", *(Path(clip[0].rainy).parent.name for clip in clips), "mean of clips", "of frames", sep="\t"
    )
    for mode in modes or ["fast"]:
        scores = [score_clip(clip, mode) for clip in clips]
        means = fmean(scores), fmean(scores, [len(clip) for clip in clips])
        print(mode, *(f"{score:.2f}" for score in (*scores, *means)), sep="\t", flush=True)
