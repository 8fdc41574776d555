"""CPU seconds of each stage of `derain run --threads 1` on one input of whole_path.py.

python benchmarks/stages.py start|jpg|heic|tif [MODEL]
"""

import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from derain.cli import main
from derain.imaging import resampling
from derain.inference import pipeline
from derain.media.image.reader import ImageReader
from derain.processing import images, runner

seconds = Counter({"imports": time.process_time()})
STAGES = {
    "model": (runner, "Derainer"),
    "read": (ImageReader, "read"),
    "raindrops": (pipeline, "estimate_raindrop_correction"),
    "tiles": (pipeline, "derain_with_retry"),
    "resampling": (resampling, "process_blocks"),
    "write": (images, "write_image"),
}


def record_stage(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Add each call's time to the stage `name`, without the stages that it contains."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        started = time.process_time() - seconds.total()
        try:
            return function(*arguments, **keywords)
        finally:
            seconds[name] += time.process_time() - seconds.total() - started

    return call


if __name__ == "__main__":
    from whole_path import write_input

    for name, (owner, attribute) in STAGES.items():
        setattr(owner, attribute, record_stage(name, getattr(owner, attribute)))
    with tempfile.TemporaryDirectory() as directory:
        path = write_input(sys.argv[1], Path(directory), 1)
        arguments = ["run", str(path), "-o", f"{directory}/output/", "--threads", "1"]
        try:
            record_stage("other", main)([*arguments, "-m", *(sys.argv[2:] or ["best"])])
        finally:
            print(", ".join(f"{name} {value:.2f}" for name, value in seconds.items()))
