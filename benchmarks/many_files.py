"""Memory of a cluster job over many small images, and the time to index a set as large as SPA-Data.

python benchmarks/many_files.py
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from PIL import Image

from derain.catalog import SAMPLE
from derain.datasets import find_pairs

IMAGE_COUNT = 20_000
SPA_PAIRS, SPA_SCENES = 638_492, 28_500


def measure_cluster_memory(directory: Path) -> None:
    Image.open(SAMPLE).resize((64, 48)).save(directory / "0.jpg")
    for index in range(1, IMAGE_COUNT):
        (directory / f"{index}.jpg").hardlink_to(directory / "0.jpg")
    command = [sys.executable, "-m", "derain", "run", directory, "-m", "fast", "--cluster", "local"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as run:
        for done, _ in enumerate(run.stdout, 1):
            if done % (IMAGE_COUNT // 4) == 500 or done == IMAGE_COUNT - 500:
                driver, ray_rss = psutil.Process(run.pid), 0
                for process in driver.children(recursive=True):
                    with suppress(psutil.NoSuchProcess):
                        ray_rss += process.memory_info().rss
                own_rss = driver.memory_info().rss
                print(f"{IMAGE_COUNT - done} waiting: {own_rss >> 20} MiB, and {ray_rss >> 20} in Ray")


def measure_index_time(directory: Path) -> None:
    for pair in range(SPA_PAIRS):
        frame, scene = divmod(pair, SPA_SCENES)
        video, crop_index = divmod(scene, 100)
        paths = [f"real_world/{video:03}/{video:03}-{frame}/{video:03}-{frame}_{crop_index}_0.png"]
        paths += [f"real_world_gt/{video:03}/{video:03}_{crop_index}_0.png"] * (frame == 0)
        for path in (directory / name for name in paths):
            if crop_index == 0:
                path.parent.mkdir(parents=True, exist_ok=True)
            path.open("x").close()
    started = time.perf_counter()
    print(f"{len(find_pairs(str(directory)))} pairs indexed in {time.perf_counter() - started:.1f} s")


if __name__ == "__main__":
    for measure in (measure_cluster_memory, measure_index_time):
        with tempfile.TemporaryDirectory() as temporary:
            measure(Path(temporary))
