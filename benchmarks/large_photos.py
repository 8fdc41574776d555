"""Peak memory and time of `derain run` on large images, on Linux.

python benchmarks/large_photos.py [OPTIONS FOR DERAIN RUN]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyvips

from derain.catalog import SAMPLE

CASES = (("jpg", 4000, 3000, 8), ("jpg", 8000, 6000, 8), ("tif", 8000, 6000, 16))


def main(*options: str) -> None:
    sample = pyvips.Image.new_from_file(SAMPLE)
    with tempfile.TemporaryDirectory() as directory:
        for extension, width, height, bits in CASES:
            path = Path(directory, f"{width}.{extension}")
            image = sample.embed(0, 0, width, height, extend="repeat")
            (image.colourspace("rgb16") if bits == 16 else image).write_to_file(path)
            started = time.perf_counter()
            command = [sys.executable, "-m", "derain", "run", str(path), *options]
            _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
            seconds, megapixels = time.perf_counter() - started, width * height / 1e6
            if status:
                sys.exit(f"{path.name} failed")
            print(
                f"{megapixels:.0f} MP {bits}-bit {extension}: {usage.ru_maxrss / 1024:.0f} MiB, "
                f"{seconds:.1f} s, {seconds / megapixels:.2f} s per MP"
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
