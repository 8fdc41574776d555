import io
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest
from processing_helpers import posix_only
from samples import (
    COMMAND,
    compute_distance,
    list_files,
    load_derainer,
    load_image,
    make_noise,
    make_rainy_image,
    save_image,
    write_clip,
)

from derain.processing import images, runner


@pytest.fixture
def run(derain):
    return lambda *arguments, **options: derain("run", "-m", "fast", *arguments, **options)


@pytest.fixture
def album():
    for name in ("a.jpg", "a.png", "trip/day 1/B.JPG"):
        save_image(f"album/{name}")
    Path("album/notes.txt").write_text("text")
    Path("album/._a.jpg").write_bytes(b"\0\5\26\7")
    return ["a.jpg", "a.png", "trip/day 1/B.JPG"]


def test_directory_is_mirrored_with_exact_names(run, album):
    assert run("album", "-o", "out").err == "3 done, 0 failed\n"
    assert list_files("out") == album


@pytest.mark.parametrize("output", [[], ["-o", "album/clean"], ["--rain-layer"]])
def test_second_run_skips_earlier_outputs(run, album, output):
    run("album", *output)
    first = {name: Path("album", name).stat().st_mtime_ns for name in list_files("album")}
    assert "0 done, 0 failed, 3 already there" in run("album", *output).err
    assert {name: Path("album", name).stat().st_mtime_ns for name in list_files("album")} == first


@posix_only
def test_directory_symlinks_are_followed_without_cycles(run):
    save_image("album/a.jpg"), save_image("elsewhere/b.jpg")
    Path("album/linked").symlink_to("../elsewhere")
    Path("elsewhere/back").symlink_to("../album")
    run("album", "-o", "out")
    assert list_files("out") == ["a.jpg", "linked/b.jpg"]


def test_glob_excludes_earlier_outputs(run):
    run(save_image("a.jpg"))
    run("a.jpg", "a.derained.jpg", save_image("b.jpg"))
    assert list_files(".") == ["a.derained.jpg", "a.jpg", "b.derained.jpg", "b.jpg"]


@pytest.mark.parametrize("overlap_pixels", [0, 10**7], ids=["large", "small"])
def test_corrupt_file_does_not_stop_batch(run, album, monkeypatch, overlap_pixels):
    monkeypatch.setattr(images, "MAX_OVERLAP_PIXELS", overlap_pixels)
    Path("album/a.jpeg").write_bytes(Path("album/a.jpg").read_bytes()[:-300])
    write_clip("album/clip.mp4")
    cause, summary = run("album", "-o", "out", status=1).err.splitlines()
    assert "album/a.jpeg: corrupt or truncated JPEG" in cause
    assert summary == "4 done, 1 failed"
    assert list_files("out") == sorted([*album, "clip.mp4"])


def test_nothing_is_replaced_without_overwrite(run):
    source, output = save_image("a.png"), Path("a.derained.png")
    output.write_text("mine")
    assert "a.derained.png: already exists; pass --overwrite" in run(source, status=1).err
    assert "input itself" in run(source, "-o", source, status=2).err
    assert "input itself" in run(".", "-o", ".", status=2).err
    assert output.read_text() == "mine" and not compute_distance(load_image(source), make_rainy_image()).any()
    run(source, "--overwrite")
    assert not compute_distance(load_image(output), load_derainer("fast")(make_rainy_image())).any()


def test_colliding_outputs_are_rejected(run):
    save_image("one/a.jpg"), save_image("two/a.jpg")
    assert "would both be written" in run("one/a.jpg", "two/a.jpg", "-o", "out", "--overwrite", status=2).err
    run("one", "two", "-o", "out")
    assert list_files("out") == ["one/a.jpg", "two/a.jpg"]


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["a.jpg", "-o", "b.gif"],
        ["a.jpg", "b.jpg", "-o", "c.jpg"],
        ["a.jpg", "--strength", "2"],
        ["a.jpg", "--strength", "nan"],
        ["a.jpg", "--tile", "63"],
        ["a.jpg", "-m", "nonesuch"],
        ["a.jpg", "-m", "rain-classifier"],
        ["-", "a.jpg"],
        ["a.jpg", "-o", "-", "--json"],
        ["a.jpg", "--duration", "0"],
        ["a.jpg", "--start", "nan"],
    ],
)
def test_usage_error_exits_with_2(run, arguments):
    save_image("a.jpg")
    assert run(*arguments, status=2).err
    assert list_files(".") == ["a.jpg"]


def test_standard_input_and_output():
    data = save_image("a.png").read_bytes()
    process = subprocess.run(
        [*COMMAND, "run", "-", "-m", "fast"], input=data, capture_output=True, check=True
    )
    assert not compute_distance(
        load_image(io.BytesIO(process.stdout)), load_derainer("fast")(make_rainy_image())
    ).any()
    assert process.stderr == b""
    failed = subprocess.run([*COMMAND, "run", "-", "-o", "-"], input=b"words", capture_output=True)
    assert (failed.returncode, failed.stdout) == (1, b"")
    assert failed.stderr.startswith(b"derain: standard input: not an image")


@posix_only
def test_terminal_shows_speed_and_remaining_time():
    write_clip("a.mp4")
    controller, terminal = os.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(
        [*COMMAND, "run", "a.mp4"], stdout=subprocess.DEVNULL, stderr=terminal, env=environment
    ):
        os.close(terminal)
        shown = b""
        with pytest.raises(OSError):  # how Linux reports the other end's closing
            while chunk := os.read(controller, 4096):
                shown += chunk
            raise OSError
    assert b"frames/s" in shown and b"left" in shown


@posix_only
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGKILL"])
def test_interrupted_run_leaves_complete_files_and_resumes(run, signal_name):
    save_image("in/a.png")
    write_clip("in/b.mp4", times=range(0, 150_150, 1001))
    # A shell's background job, such as these tests, ignores Ctrl-C and passes that on.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    command = [*COMMAND, "run", "in", "-o", "out"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=restore_sigint) as process:
        while not (Path("out/a.png").exists() and list(Path("out").glob(".*"))):
            assert process.poll() is None
            time.sleep(0.002)
        process.send_signal(getattr(signal, signal_name))
        assert b"Traceback" not in process.communicate()[1]
    assert [name for name in list_files("out") if signal_name != "SIGKILL" or name[0] != "."] == ["a.png"]
    assert "1 done, 0 failed, 1 already there" in run("in", "-o", "out").err
    assert list_files("out") == ["a.png", "b.mp4"]


@posix_only
def test_failed_write_leaves_no_partial_file():
    for extension in ("png", "jpg", "tif", "webp", "avif"):
        save_image(f"in/a.{extension}", make_noise((200, 200, 3)), quality=95)
    write_clip("in/a.mp4", image=make_noise((64, 96, 3)))
    limited = ["sh", "-c", 'ulimit -f 4; exec "$@"', "sh", *COMMAND]
    process = subprocess.run(
        [*limited, "run", "in", "-o", "out", "-m", "fast"], capture_output=True, text=True
    )
    assert process.stderr.splitlines()[6:] == ["0 done, 6 failed"], process.stderr
    assert all(line.endswith("File too large") for line in process.stderr.splitlines()[:6]), process.stderr
    assert list_files("out") == []


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("[ONNXRuntimeError] : std::bad_alloc")])
def test_out_of_memory_is_reported_as_such(run, monkeypatch, error):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(images, "write_image", fail)
    assert run(save_image("a.png"), status=1).err == "derain: a.png: out of memory\n"
    monkeypatch.setattr(runner, "Derainer", fail)
    assert run("a.png", status=1).err == "derain: out of memory\n"


def test_writer_notices_are_printed(run, monkeypatch):
    monkeypatch.setattr(images, "write_image", lambda *_: ["dropped the IPTC keywords"])
    assert run(save_image("a.png"), "--rain-layer").err == "derain: a.png: dropped the IPTC keywords\n"


@posix_only
def test_unencodable_names_and_library_warnings_do_not_disturb_batch():
    script = """
import logging, sys, warnings
from derain.cli import main
from derain.processing import images

def validate(*_):
    warnings.warn("from a library")
    logging.getLogger("library").warning("from a library")

images.validate_output_format = validate
main(["run", "in", "-o", "out", "-m", "fast"])
"""
    save_image("in/雨.png")
    Path("in/雪.jpg").touch()
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, env=environment)
    assert process.stdout == b"out/\\u96e8.png\n"
    assert process.stderr == b"derain: in/\\u96ea.jpg: the file is empty\n1 done, 1 failed\n"


@posix_only
def test_sighup_stays_ignored_under_nohup(derain):
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    derain("--help")
    assert signal.signal(signal.SIGHUP, previous) == signal.SIG_IGN
