"""What surrounds the network: conversions at 1080p, 720p video with --no-steady, and starting up.

python benchmarks/real_time.py CLIP

The first frames of CLIP are scaled to 720p to make the video that is timed.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from fractions import Fraction
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import av
import numpy as np
from numpy.typing import NDArray
from onnxruntime import InferenceSession
from PIL import Image

from derain import Derainer
from derain.catalog import SAMPLE
from derain.inference import batching, pipeline
from derain.media.video.containers import MP4
from derain.media.video.encoders import choose_encoding
from derain.media.video.reader import Track
from derain.processing.jobs import Job
from derain.processing.options import Options
from derain.processing.runner import Runner
from derain.utils.cores import count_usable_cores

FRAMES = 120


def measure_time(work: Callable[[], object]) -> tuple[float, float]:
    """Seconds on the clock, and of all threads' CPU time."""
    clock, cpu = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - clock, time.process_time() - cpu


def record_calls(owner: object, method: str, seconds: list[float]) -> AbstractContextManager[object]:
    original = getattr(owner, method)

    def call(*arguments: Any, **keywords: Any) -> Any:
        started = time.perf_counter()
        result = original(*arguments, **keywords)
        seconds.append(time.perf_counter() - started)
        return result

    return patch.object(owner, method, call)


def report_conversions(name: str, image: NDArray[np.uint8]) -> None:
    derainer, samples = Derainer("fast", device="cpu"), []
    for _ in range(16):
        graph: list[float] = []
        tiles: list[float] = []
        passes: list[float] = []
        with (
            record_calls(InferenceSession, "run", graph),
            record_calls(pipeline, "derain_tiles", tiles),
            record_calls(batching, "run_pipeline", passes),
        ):
            total = measure_time(lambda: derainer(image))[0]
        # Two tiles run at once, and a thread that waits for the other counts as outside the graph.
        outside, merging = total - sum(graph) / min(2, count_usable_cores()), sum(passes) - sum(tiles)
        samples.append((total, (outside - merging) / total, merging / total))
    total, converting, merging = map(median, zip(*samples[1:], strict=True))
    print(f"1080p, {name}: {1000 * total:.0f} ms a call; outside the graph, {converting:.0%} for conversions")
    print(f"  and {merging:.0%} for downsampling and merging the scales")


def decode_frames(path: Path) -> list[av.VideoFrame]:
    with av.open(str(path)) as clip:
        clip.streams.video[0].codec_context.thread_type = "AUTO"
        return list(islice(clip.decode(video=0), FRAMES))


def encode_frames(frames: list[av.VideoFrame], path: Path) -> None:
    encoding = choose_encoding(Track(frames[0], Fraction(30)), MP4)
    with av.open(str(path), "w") as clip:
        stream = clip.add_stream(encoding.library, 30, encoding.options)
        context = stream.codec_context
        context.width, context.height, context.thread_type = 1280, 720, "AUTO"
        for frame in frames:
            clip.mux(stream.encode(av.VideoFrame.from_ndarray(frame.to_ndarray(), "yuv420p")))
        clip.mux(stream.encode(None))


def report_video(source: Path, directory: Path) -> None:
    clip, output = directory / "720p.mp4", directory / "clean.mp4"
    encode_frames([frame.reformat(1280, 720, "yuv420p") for frame in decode_frames(source)], clip)
    runner = Runner(Options(device="cpu", steady=False))
    network = Derainer("fast", device="cpu")
    total, _ = measure_time(lambda: list(runner.run([Job(clip, output)])))
    clean = decode_frames(output)
    frame = clean[0].to_ndarray(format="rgb24")
    network(frame)
    stages = {
        "decoding": measure_time(lambda: decode_frames(clip)),
        "network": measure_time(lambda: [network(frame).size for _ in clean]),
        "encoding": measure_time(lambda: encode_frames(clean, directory / "again.mp4")),
    }
    clocks, cpus = zip(*stages.values(), strict=True)
    bound = max(*clocks, sum(cpus) / count_usable_cores())
    print(", ".join(f"{name} {clock:.1f} s ({cpu:.1f} s of CPU)" for name, (clock, cpu) in stages.items()))
    print(f"720p: {len(clean) / total:.1f} frames/s from file to file, {total / bound:.2f} times the bound")


def report_start_up(directory: Path) -> None:
    for name, arguments in (
        ("run", ["run", SAMPLE, "-o", directory / "a.jpg", "--overwrite"]),
        ("--help", ["--help"]),
    ):
        command = [sys.executable, "-m", "derain", *arguments]
        runs = [
            measure_time(lambda command=command: subprocess.run(command, check=True, capture_output=True))[0]
            for _ in range(5)
        ]
        print(f"derain {name}: {median(runs):.2f} s from process start")


if __name__ == "__main__":
    report_conversions("noise", np.random.default_rng(0).integers(0, 256, (1080, 1920, 3), np.uint8))
    report_conversions("wide rain", np.array(Image.open(SAMPLE).resize((1920, 1080))))
    with tempfile.TemporaryDirectory() as directory:
        report_video(Path(sys.argv[1]), Path(directory))
        report_start_up(Path(directory))
