"""On a real local Ray."""

import ipaddress
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from processing_helpers import read_files
from samples import COMMAND, make_rainy_image, save_image, write_clip

from derain.utils import cores

pytestmark = pytest.mark.skipif(cores.count_usable_cores() < 2, reason="two workers need two cores")


def start_run(directory, *options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*COMMAND, "run", "images", "-m", "fast", *options], cwd=directory, **pipes)


def wait_for_run(process, already_read=""):
    with process:
        return already_read + process.stdout.read(), process.stderr.read(), process.wait()


def test_cluster_results_equal_local_results():
    for index in range(12):
        save_image(
            f"local/images/{index % 3}/{index}.{['jpg', 'png'][index % 2]}", make_rainy_image(40, 50 + index)
        )
    write_clip("local/images/clip.mkv")
    Path("local/images/bad.jpg").write_text("words")
    for name in ("0.jpg", "0.rain.jpg", "3.png"):
        save_image(f"local/out/0/{name}")
    shutil.copytree("local", "cluster")
    options = ["-o", "out", "--rain-layer", "--codec", "ffv1"]
    local = wait_for_run(start_run("local", *options))
    assert "12 done, 1 failed, 1 already there" in local[1] and local[2] == 1
    assert wait_for_run(start_run("cluster", *options, "--cluster", "local")) == local
    # Matroska gives each file a random name of its own.
    expected, actual = (
        {name: len(item) if name.endswith(".mkv") else item for name, item in read_files(directory).items()}
        for directory in ("local/out", "cluster/out")
    )
    assert expected == actual


def test_killed_worker_neither_loses_nor_repeats_files():
    for index in range(80):
        save_image(f"local/images/{index}.png", make_rainy_image(200, 300 + index), compress_level=0)
    shutil.copytree("local", "cluster")
    # In place, where an image that is derained twice would differ.
    options = ["-o", "images", "--overwrite"]
    local = wait_for_run(start_run("local", *options))
    run = start_run(
        "cluster", *options, "--cluster", "local", "--threads", str(cores.count_usable_cores() // 2)
    )
    first, workers, addresses = run.stdout.readline(), [], set()
    for process in psutil.Process(run.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if "".join(process.cmdline()).startswith("ray::Worker.run"):
                workers.append(process)
                if len(workers) == 1:
                    process.kill()
            addresses |= {item.laddr.ip.removeprefix("::ffff:") for item in process.net_connections()}
    assert workers and addresses and all(ipaddress.ip_address(item).is_loopback for item in addresses)
    out, errors, status = wait_for_run(run, first)
    assert (out, errors.splitlines()[-1], status) == (local[0], "80 done, 0 failed", 0)
    assert read_files("cluster") == read_files("local")


def test_unknown_model_is_one_error():
    save_image("images/a.png")
    out, errors, status = wait_for_run(start_run(".", "-m", "missing", "--cluster", "local"))
    assert (out, status, len(errors.splitlines())) == ("", 2, 1) and "no such model" in errors


def test_ray_does_not_upload_working_directory_under_uv():
    script = """
from derain.processing.ray_session import open_ray_session

with open_ray_session("local"):
    from ray._private.ray_constants import RAY_ENABLE_UV_RUN_RUNTIME_ENV as is_enabled
print(is_enabled)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
