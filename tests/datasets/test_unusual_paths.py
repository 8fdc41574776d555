"""`eval`, `synth` and `detect` with symbolic link loops and unusual file names."""

import json
import os
import sys
from pathlib import Path

import pytest
from samples import list_files, save_image

from derain.detection import detectors
from derain.detection.boxes import Box

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs arbitrary bytes in file names")

NAMES = [os.fsdecode(b"caf\xe9"), "line\nbreak", "\u96e8 [1]"]


class ConstantDetector:
    name, labels = "constant", ("face",)

    def __call__(self, image):
        return [Box("face", 1, 1, 20, 20)]


@pytest.fixture(autouse=True)
def use_constant_detector(monkeypatch):
    monkeypatch.setattr(detectors, "FaceDetector", ConstantDetector)


def test_unusual_names_pass_through_every_command(derain):
    for name in NAMES:
        save_image(f"images/{name}.png")
    derain("synth", "images", "-o", NAMES[0], "--kind", "light")
    assert list_files(f"{NAMES[0]}/input") == list_files("images")
    assert json.loads(derain("eval", NAMES[0], "-m", "fast", "--json").out)[0]["images"] == len(NAMES)
    for style in ("table", "csv", "markdown"):
        result = derain("eval", NAMES[0], "-m", "fast", "--per-image", "--format", style, "--report", style)
        assert "udce9" in result.out and "udce9" in Path(style).read_text(encoding="utf-8")
    derain("detect", "images", "--faces", "-m", "fast", "--kind", "light", "-o", "boxes")
    assert len(list_files("boxes")) == len(NAMES)


@pytest.mark.parametrize("path", ["loop", "~no-such-user"])
@pytest.mark.parametrize(
    "command", [["eval", "-m", "fast"], ["detect", "--faces", "-m", "fast"], ["synth", "-o", "out"]]
)
def test_unresolvable_input_gives_one_line_error(derain, command, path):
    Path("loop").symlink_to("loop")
    (line,) = derain(*command, path, status=1).err.splitlines()
    assert line.startswith(f"derain: {path}: ")


def test_synth_continues_after_link_loop_and_overlong_name(derain):
    save_image("images/z.png")
    save_image(f"images/{'a' * 251}.png")
    Path("images/loop.png").symlink_to("loop.png")
    Path("images/parent").symlink_to("..")
    result = derain("synth", "images", "-o", "images/out", "--kind", "none", "--copies", 2, status=1)
    assert "2 pairs written, 2 images failed" in result.err
    assert list_files("images/out/input") == ["z-1.png", "z-2.png"]


def test_output_link_loop_gives_error(derain):
    save_image("images/a.png")
    Path("loop").symlink_to("loop")
    assert "cannot write" in derain("synth", "images", "-o", "loop", "--kind", "none", status=1).err
    assert "loop: " in derain("eval", "dry:images", "-m", "fast", "--outputs", "loop", status=1).err
