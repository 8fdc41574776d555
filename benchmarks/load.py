"""Load-test a server on loopback, and compare it with `derain run` on the same images.

python benchmarks/load.py PHOTOS [MODEL]
"""

import http.client
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

CLIENT_COUNT, REQUEST_COUNT = 32, 2000
DERAIN = [sys.executable, "-m", "derain"]


def send_request(port: int, path: str, body: bytes | None = None) -> tuple[int, bytes]:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("POST" if body else "GET", path, body)
    response = connection.getresponse()
    return response.status, response.read()


def main(image_directory: str, model: str, directory: Path) -> None:
    sources = sorted(Path(image_directory).glob("*.jpg"))
    inputs, outputs = directory / "in", directory / "out"
    inputs.mkdir()
    for index in range(REQUEST_COUNT):
        path = Path(shutil.copyfile(sources[index % len(sources)], inputs / f"{index}.jpg"))
        if index % 10 == 9:
            path.write_bytes(path.read_bytes()[: 1 + index % 2000])
    started = time.perf_counter()
    subprocess.run([*DERAIN, "run", inputs, "-o", outputs, "-m", model], capture_output=True)
    run_seconds = time.perf_counter() - started

    with subprocess.Popen([*DERAIN, "serve", "--port", "0", "-m", model], stdout=subprocess.PIPE) as server:
        port = int(server.stdout.readline().rsplit(b":", 1)[1])

        def check_response(index: int) -> str:
            status, body = send_request(port, "/api/derain", (inputs / f"{index}.jpg").read_bytes())
            expected = outputs / f"{index}.jpg"
            is_correct = body == expected.read_bytes() if expected.exists() else status in (415, 422)
            return f"{status} {'correct' if is_correct else 'WRONG'}"

        memory, health, started = [], [], time.perf_counter()
        with ThreadPoolExecutor(CLIENT_COUNT) as clients:
            futures = [clients.submit(check_response, index) for index in range(REQUEST_COUNT)]
            while not futures[-1].done():
                sent_at = time.perf_counter()
                assert send_request(port, "/api/health")[0] == 200
                health.append(time.perf_counter() - sent_at)
                memory.append(psutil.Process(server.pid).memory_info().rss / 2**20)
                time.sleep(0.2)
        seconds = time.perf_counter() - started
        server.terminate()
    quarters = [max(memory[part * len(memory) // 4 : (part + 1) * len(memory) // 4]) for part in range(4)]
    print("responses:", dict(Counter(future.result() for future in futures)))
    print("peak MiB in each quarter:", ", ".join(f"{peak:.0f}" for peak in quarters))
    print(f"slowest of {len(health)} health checks: {1000 * max(health):.0f} ms")
    print(f"{REQUEST_COUNT / seconds:.1f} requests/s, {run_seconds / seconds:.0%} of derain run's")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(sys.argv[1], sys.argv[2] if sys.argv[2:] else "fast", Path(temporary_directory))
