import os
from pathlib import Path

import pytest
from processing_helpers import parse_records, posix_only
from samples import list_files, save_image, write_clip

from derain.utils import paths


@pytest.fixture
def run(derain):
    return lambda *arguments, **options: derain("run", "-m", "fast", *arguments, **options)


def test_every_unprocessed_media_file_is_named_and_counted(run):
    for name in ("a.jpg", "b.gif", "c.derained.jpg", "d.jpg"):
        save_image(f"in/{name}")
    save_image("in/e.nef", format="TIFF"), save_image("out/d.jpg")
    Path("in/notes.txt").write_text("text")
    Path("in/script.ts").write_text("let a = 1;\n")
    *lines, summary = run("in", "-o", "out").err.splitlines()
    expected = ["in/b.gif", "in/c.derained.jpg", "in/d.jpg", "in/e.nef"]
    assert [line.split(": ")[1:3] for line in lines] == [[name, "skipped"] for name in expected]
    assert summary == "1 done, 0 failed, 1 already there (--overwrite redoes them), 3 skipped"


def test_directory_of_only_unsupported_media_fails(run):
    save_image("in/a.gif")
    errors = run("in", status=1).err
    assert "in/a.gif: skipped: GIF" in errors and "no images or videos" in errors


def test_unreadable_directory_does_not_stop_batch(run, monkeypatch):
    def scan_directory(path, original=os.scandir):
        if Path(path).name == "private":
            raise PermissionError(13, "Permission denied", path)
        return original(path)

    save_image("in/a.png"), save_image("in/private/b.png")
    monkeypatch.setattr(os, "scandir", scan_directory)
    assert run("in", status=1).err == "derain: in/private: Permission denied\n1 done, 1 failed\n"


@posix_only
@pytest.mark.parametrize("output", [[], ["-o", "out"], ["-o", "in", "--overwrite"]])
def test_symlink_loops_do_not_stop_batch(run, output):
    save_image("in/z.png")
    for name, target in {"loop.jpg": "loop.jpg", "one": "two", "two": "one", "self": "."}.items():
        Path("in", name).symlink_to(target)
    records = parse_records(run("in", "--json", *output, status=1).out)
    assert {name: record["status"] for name, record in records.items()} == {
        "in/loop.jpg": "failed",
        "in/z.png": "done",
    }


@pytest.mark.parametrize("names", [("a.png", "A.PNG"), ("caf\u00e9.png", "cafe\u0301.png")])
def test_outputs_that_differ_in_case_or_normalization_never_collide(run, names, monkeypatch):
    inputs = [save_image(f"{index}/{name}") for index, name in enumerate(names)]
    with monkeypatch.context() as patch:
        patch.setattr(paths, "_names_collide", lambda *_: True)  # as on macOS
        assert "would both be written" in run(*inputs, "-o", "out", "--overwrite", status=2).err
        assert not Path("out").exists()
    is_insensitive = Path("0", names[1]).exists()
    run(*inputs, "-o", "out", status=2 * is_insensitive)
    assert list_files("out") == ([] if is_insensitive else sorted(names))
    assert not list(Path().glob(".*"))


def test_output_never_replaces_another_input(run):
    save_image("a.png"), save_image("a.rain.png")
    assert "a.rain.png" in run(".", "-o", ".", "--overwrite", "--rain-layer", status=2).err
    assert "another input" in run("a.png", "-o", "a.rain.png", "--mask", "a.rain.png", status=2).err


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("out", ["a.mp4", "a.wmv.mp4", "b.mp4"]),
        ("in", ["a.derained.mp4", "a.mp4", "a.wmv", "b.derained.mp4", "b.wmv"]),
    ],
)
def test_changed_container_never_collides_or_becomes_input(run, output, expected):
    Path("in").mkdir()
    write_clip("in/a.mp4"), write_clip("in/a.wmv", "wmv2"), write_clip("in/b.wmv", "wmv2")
    for _ in range(2):
        errors = run("in", "-o", output, "--overwrite").err
        assert "in/b.wmv: written as MP4" in errors and errors.endswith("3 done, 0 failed\n")
        assert list_files(output) == expected
