"""Time `derain run` from process start to the written files, on all cores and on one. Linux only.

python benchmarks/whole_path.py [CASE ...] [--model MODEL] [--baseline OTHER_CHECKOUT/src]

The serial fraction follows from the two times by Amdahl's law, so the machine must be idle.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import numpy as np
import pillow_heif
import pyvips
from PIL import Image

from derain.catalog import SAMPLE

CASES = ("start", "jpg", "heic", "tif", "photos")


def write_input(case: str, directory: Path, photo_count: int) -> Path:
    """The sample; 12 megapixels of it, enlarged 3 times and repeated; or many copies at 481x321."""
    path, sample = directory / f"input.{case}", pyvips.Image.new_from_file(SAMPLE)
    image = sample.resize(3).embed(0, 0, 4000, 3000, extend="repeat")
    if case == "start":
        return SAMPLE
    if case == "photos":
        path.mkdir()
        sample.crop(0, 0, 481, 321).write_to_file(path / "0.jpg", Q=92)
        for index in range(1, photo_count):
            (path / f"{index}.jpg").hardlink_to(path / "0.jpg")
    elif case == "heic":
        heif_file = pillow_heif.from_pillow(Image.fromarray(np.asarray(image)))
        heif_file.save(path, tile_size=512, enc_params={"preset": "ultrafast"})
    elif case == "tif":
        image.colourspace("rgb16").write_to_file(path, compression="deflate")
    else:
        image.write_to_file(path, Q=92)
    return path


def time_run(name: str, path: Path, cores: set[int], model: str, source: str | None = None) -> float:
    """Print and return the seconds of one run, with `source` as its PYTHONPATH."""
    with tempfile.TemporaryDirectory() as output:
        command = [sys.executable, "-m", "derain", "run", path, "-o", f"{output}/", "-m", model]
        started = time.perf_counter()
        process = subprocess.Popen(
            command,
            stdout=subprocess.DEVNULL,
            env=os.environ | ({"PYTHONPATH": source} if source else {}),
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
    if status:
        sys.exit(f"{name} failed")
    cpu_seconds, memory = usage.ru_utime + usage.ru_stime, usage.ru_maxrss >> 10
    print(
        f"{name}, cores: {len(cores)}: {seconds:.2f} s, {cpu_seconds:.2f} s of CPU, {memory} MiB", flush=True
    )
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--model", default="best")
    parser.add_argument("--photos", type=int, default=1000, help="the number of small photos")
    parser.add_argument("--baseline", help="the src directory of another checkout, which runs its own model")
    parser.add_argument("--rounds", type=int, default=3, help="the number of alternating runs of each")
    parser.add_argument("--no-serial", action="store_true", help="skip the run on one core")
    options, cores = parser.parse_args(), os.sched_getaffinity(0)
    for case in options.cases:
        with tempfile.TemporaryDirectory() as directory:
            # A child's peak memory starts at its parent's, so another process writes the input.
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                path = pool.submit(write_input, case, Path(directory), options.photos).result()
            runs = {case: partial(time_run, case, path, cores, options.model)}
            if len(cores) > 1 and not options.no_serial:
                runs["serial"] = partial(time_run, case, path, {min(cores)}, options.model)
            if options.baseline:
                model = Path(options.model).stem
                runs["baseline"] = partial(time_run, "baseline", path, cores, model, options.baseline)
            rounds = [{name: run() for name, run in runs.items()} for _ in range(options.rounds)]
        seconds = {name: median(times[name] for times in rounds) for name in runs}
        print(f"  median: {seconds[case]:.2f} s")
        if "serial" in runs:
            fraction = (len(cores) * seconds[case] / seconds["serial"] - 1) / (len(cores) - 1)
            print(f"  serial fraction: {fraction:.0%}")
        if options.baseline:
            print(f"  {seconds['baseline'] / seconds[case]:.2f} times as fast as the baseline")


if __name__ == "__main__":
    main()
