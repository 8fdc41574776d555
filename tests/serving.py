"""A real server on a free loopback port."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import av
import httpx
import numpy as np

TOKEN = "a-token-for-the-tests"

# A `setup` for start_server: while the file $PAUSE_PATH exists, a whole video stays at its first frame.
PAUSE_VIDEO_JOBS = """
import os, time
from derain.server import jobs

def process_file(*arguments, progress, original=jobs.process_file, **options):
    def report_and_pause(done, total):
        progress(done, total)
        while done and not options["duration"] and os.path.exists(os.environ["PAUSE_PATH"]):
            time.sleep(0.02)
            progress(done, total)

    return original(*arguments, progress=report_and_pause, **options)

jobs.process_file = process_file
"""


@contextmanager
def start_server(*options, setup="", **environment):
    """Yield an HTTP client, whose `process` is the server. `setup` is Python code that runs there first."""
    script = f"{setup}\nfrom derain.cli import main\nmain()"
    command = [sys.executable, "-c", script, "serve", "--port", "0", *map(str, options)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | environment
    ) as process:
        try:
            base_url = process.stdout.readline().strip()
            with httpx.Client(base_url=base_url, trust_env=False, timeout=60) as client:
                client.process = process
                yield client
        finally:
            process.terminate()


def open_connection(server):
    return socket.create_connection((server.base_url.host, server.base_url.port), timeout=30)


def begin_upload(server, *headers, target="/api/derain"):
    connection = open_connection(server)
    connection.sendall("\r\n".join([f"POST {target} HTTP/1.1", "Host: localhost", *headers, "", ""]).encode())
    return connection


def get_queued_count(server):
    return server.get("/api/health").json()["queued"]


def decode_frames(file):
    with av.open(file) as container:
        return np.array([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)], int)


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return True
        time.sleep(0.05)
    return False
