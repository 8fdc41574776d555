"""`derain synth`."""

from pathlib import Path

import numpy as np
from samples import list_files, make_rainy_image, save_image

from derain.datasets import find_pairs
from derain.rain import RAIN_PRESETS


def test_synth_is_deterministic_per_seed(derain):
    for name in ("a.jpg", "a.png", "trip/b.v2.png"):
        save_image(f"photos/{name}")
    for output, seed in (("one", 1), ("same", 1), ("other", 2)):
        derain("synth", "photos", "-o", output, "--seed", seed, "--kind", "heavy")
    assert list_files("one/input") == list_files("one/target") == ["a.jpg.png", "a.png.png", "trip/b.v2.png"]
    one, same, other = (find_pairs(output)[1].read() for output in ("one", "same", "other"))
    assert np.array_equal(one[0], same[0]) and not np.array_equal(one[0], other[0])
    assert np.array_equal(one[1], make_rainy_image())
    assert "already exists" in derain("synth", "photos", "-o", "one", status=1).err


def test_synth_continues_after_unreadable_image(derain):
    save_image("photos/b.png")
    Path("photos/a.png").write_text("words")
    assert "a.png: not a" in derain("synth", "photos", "-o", "out", "--copies", 2, status=1).err
    assert list_files("out/input") == ["b-1.png", "b-2.png"]
    assert "unknown kind" in derain("synth", "photos", "-o", "out", "--kind", "snow", status=2).err


def test_registered_preset_is_listed_in_help_and_rendered(derain, monkeypatch):
    monkeypatch.setitem(RAIN_PRESETS, "sleet", RAIN_PRESETS["heavy"])
    assert all(kind in derain("synth", "--help").out for kind in RAIN_PRESETS)
    derain("synth", save_image("a.png"), "-o", "out", "--kind", "sleet")
    assert not np.array_equal(*find_pairs("out")[0].read())
