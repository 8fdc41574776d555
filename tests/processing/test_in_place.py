"""`derain run d -o d --overwrite`."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from processing_helpers import posix_only, read_files, write_damaged_clip
from samples import list_files, make_rainy_image, save_image, write_clip

from derain.processing.options import Options
from derain.processing.plan import plan_jobs
from derain.processing.runner import Runner

ARGUMENTS = ["run", "d", "-o", "d", "--overwrite", "-m", "fast"]
KILL_AT_THIRD_REPLACE = """
import os, signal, sys
from pathlib import Path
from derain.cli import main

def replace(source, target, calls=[]):
    calls.append(target)
    if len(calls) < 3 or sys.argv[1] == "after":
        os.replace(source, target)
    if len(calls) >= 3:
        os.kill(os.getpid(), signal.SIGKILL)

Path.replace = replace
main(sys.argv[2:])
"""


@pytest.fixture(autouse=True)
def originals():
    for index, name in enumerate(["a.png", "b.jpg", "c.png", "sub/d.png"]):
        save_image(f"d/{name}", np.roll(make_rainy_image(), index, axis=1))
    shutil.copytree("d", "originals")


@pytest.fixture
def expected(derain):
    derain("run", "originals", "-o", "expected", "-m", "fast")
    return read_files("expected")


@posix_only
@pytest.mark.parametrize(("moment", "options"), [("before", []), ("after", ["--rain-layer"])])
def test_killed_run_resumes_without_deraining_twice(derain, moment, options):
    derain("run", "originals", "-o", "expected", "-m", "fast", *options)
    process = subprocess.run([sys.executable, "-c", KILL_AT_THIRD_REPLACE, moment, *ARGUMENTS, *options])
    assert process.returncode == -signal.SIGKILL
    # Small files run concurrently, so any of them may have finished first.
    assert ": skipped: already derained" in derain(*ARGUMENTS, *options).err
    assert read_files("d") == read_files("expected")


def test_run_with_failures_resumes_and_replaced_original_is_processed(derain, expected):
    Path("d/bad.jpg").write_text("text")
    derain(*ARGUMENTS, status=1)
    Path("d/bad.jpg").unlink()
    shutil.copy("originals/c.png", "d")
    assert derain(*ARGUMENTS).err.endswith("1 done, 0 failed, 3 skipped\n")
    assert read_files("d") == expected


def test_concurrent_runs_derain_each_file_once(derain, expected):
    options = Options(model="fast", overwrite=True)
    slower = Runner(options).run(plan_jobs([Path("d")], "d", options))
    assert next(slower).status == "done"
    derain(*ARGUMENTS)
    assert [result.status for result in slower][-1] == "skipped"
    assert {name: data for name, data in read_files("d").items() if name[0] != "."} == expected


@posix_only
def test_links_are_derained_once_and_files_elsewhere_are_untouched(derain, expected):
    outside = read_files("originals")
    Path("d/0-inside.png").symlink_to("a.png")
    Path("d/alias").symlink_to("sub")
    Path("d/outside.png").symlink_to("../originals/a.png")
    Path("d/hard.png").hardlink_to("d/c.png")
    errors = derain(*ARGUMENTS).err
    assert "d/0-inside.png: skipped: is the same file as d/a.png" in errors
    assert "replaced the symbolic link d/outside.png" in errors and "d/c.png had other hard links" in errors
    links = {"0-inside.png": "a.png", "outside.png": "a.png", "hard.png": "c.png"}
    assert read_files("d") == expected | {link: expected[name] for link, name in links.items()}
    assert Path("d/0-inside.png").is_symlink() and read_files("originals") == outside


@posix_only
def test_mode_is_kept(derain):
    paths = [Path("d/a.png"), Path("d/b.jpg"), write_clip("d/e.mp4")]
    for path in paths:
        path.chmod(0o600)
    before = read_files("d")
    derain(*ARGUMENTS)
    assert all(path.stat().st_mode & 0o777 == 0o600 for path in paths)
    assert all(data != before[name] for name, data in read_files("d").items())


def test_damaged_video_is_never_replaced(derain):
    original = write_damaged_clip("d/e.mkv").read_bytes()
    for _ in range(2):
        assert "the result is d/e.derained.mkv" in derain(*ARGUMENTS, status=1).err
        assert Path("d/e.mkv").read_bytes() == original and Path("d/e.derained.mkv").stat().st_size
    assert not [name for name in list_files("d") if name.endswith((".part", ".lock"))]


def test_part_of_video_never_replaces_it(derain):
    original = write_clip("e.mp4").read_bytes()
    errors = derain("run", "e.mp4", "-o", "e.mp4", "--overwrite", "--duration", 0.1, status=1).err
    assert "cannot replace it" in errors and Path("e.mp4").read_bytes() == original
