"""Resident memory of `derain run - -o -` during a long MPEG-TS stream. It needs Linux and the ffmpeg command.

python benchmarks/live_memory.py [FRAMES [WIDTHxHEIGHT]]
"""

import re
import subprocess
import sys
from pathlib import Path

import av

if __name__ == "__main__":
    frame_count, size = int([*sys.argv, 3200][1]), [*sys.argv[2:], "160x128"][0]
    inputs = f"-f lavfi -i testsrc2=s={size} -f lavfi -i sine -t {frame_count / 25}"
    camera = subprocess.Popen(
        f"ffmpeg -v error {inputs} -c:v libx264 -preset veryfast -crf 10 -c:a aac -f mpegts -".split(),
        stdout=subprocess.PIPE,
    )
    command = [sys.executable, "-m", "derain", "run", "-", "-o", "-"]
    with (
        camera,
        subprocess.Popen(command, stdin=camera.stdout, stdout=subprocess.PIPE) as derain,
        av.open(derain.stdout, "r", "mpegts") as video,
    ):
        for index, _ in enumerate(video.demux(video=0)):
            if index % (frame_count // 10) == frame_count // 20:
                status = Path(f"/proc/{derain.pid}/status").read_text()
                print(
                    f"frame {index}: {int(re.search(r'VmRSS:.*?([0-9]+)', status)[1]) / 1024:.1f} MiB",
                    flush=True,
                )
