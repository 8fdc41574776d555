"""Time `derain run` on an H.264 clip, from file to file, with and without the temporal model."""

import math
import tempfile
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import av
import numpy as np
from PIL import Image

from derain.benchmark.round_robin import run_round_robin
from derain.benchmark.timers import Timer
from derain.catalog import SAMPLE
from derain.processing.api import process_file

_CLIP_PIXELS = 45_000_000  # 48 frames of 720p
_MIN_FRAMES, _MAX_FRAMES = 12, 96
_PAN_SPEED = 3


def measure_video_speed(
    model: str, size: tuple[int, int], rounds: int | None, **options: Any
) -> list[dict[str, Any]]:
    """Return the two rows of `derain bench --video --json` for `size` (width, height).

    The time includes loading the models, decoding and encoding.
    """
    frame_count = min(max(_CLIP_PIXELS // math.prod(size), _MIN_FRAMES), _MAX_FRAMES)
    with tempfile.TemporaryDirectory() as directory:
        _write_clip(clip := Path(directory, "input.mp4"), size, frame_count)
        run = partial(process_file, clip, clip.with_stem("output"), overwrite=True, model=model, **options)
        modes = {model: None, f"{model} --no-steady": False}
        factories = {name: partial(Timer, partial(run, steady=steady)) for name, steady in modes.items()}
        results = run_round_robin(factories, rounds or 3)
    seconds = [median(timings.seconds) / frame_count for timings, _ in results.values()]
    return [
        {
            "size": "{}x{}".format(*size),
            "model": name,
            "frames": frame_count,
            "ms": 1000 * frame_seconds,
            "fps": 1 / frame_seconds,
            "relative_time": frame_seconds / seconds[-1],
            "peak_mib": memory,
        }
        for (name, (_, memory)), frame_seconds in zip(results.items(), seconds, strict=True)
    ]


def _write_clip(path: Path, size: tuple[int, int], frame_count: int) -> None:
    """Encode a pan across mirrored copies of the sample."""
    (width, height), sample = size, np.array(Image.open(SAMPLE))
    scene = np.pad(sample, [(0, height), (0, width + _PAN_SPEED * frame_count), (0, 0)], "symmetric")
    with path.open("wb") as file, av.open(file, "w", "mp4") as container:
        stream = container.add_stream("h264", 30, {"preset": "veryfast"})
        stream.width, stream.height = width - width % 2, height - height % 2
        for left in range(0, _PAN_SPEED * frame_count, _PAN_SPEED):
            frame = av.VideoFrame.from_ndarray(scene[:height, left : left + width].copy())
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
