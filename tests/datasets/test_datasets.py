"""Data set layouts and perceptual hashes."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from samples import make_noise, make_rainy_image, save_image, write_pairs

from derain.datasets import Pair, find_pairs, read_rgb
from derain.datasets.layouts import LAYOUTS
from derain.datasets.leakage import compute_hash, compute_thumbnail, matches_training_image
from derain.errors import DerainError


def touch(*names):
    for name in names:
        Path("set", name).parent.mkdir(parents=True, exist_ok=True)
        Path("set", name).touch()


@pytest.mark.parametrize(
    "pairs",
    [
        {"input/10.jpg": "target/10.png", "input/2.PNG": "target/2.png"},
        {"rain/a.png": "norain/a.png"},
        {"lq/1.png": "gt/1.png", "lq/000/1.png": "gt/000/1.png"},
        {"LQ/a.jpg": "GT/a.png"},
        {"lq/a.png": "hq/a.png"},
        {"input/a.png": "groundtruth/a.png"},
        {"rainy/a.png": "clean/a.png"},
        {"rain/1.png": "gt/1.png"},
        {"rainy/rain-001.png": "norain-001.png"},
        {"rain-1.png": "norain-1.png"},
        {"rain/X2/norain-1x2.png": "norain/norain-1.png"},
        {"rain/norain-1x2.png": "norain/norain-1.png"},
        {"rainy_image/901_1.jpg": "ground_truth/901.jpg", "rainy_image/901_14.jpg": "ground_truth/901.jpg"},
        {"rain/000.png": "gt/000gt.png"},
        {"real_world/000/000-3/000-3_1_2.png": "real_world_gt/000/000_1_2.png"},
        {"data/0_rain.png": "gt/0_clean.png"},
        {"Yard/Yard-Webcam-R-004.png": "Yard/Yard-Webcam-C-000.png"},
    ],
)
def test_layouts_pair_by_name(pairs):
    touch(*pairs, *pairs.values(), "rainstreak-1.png", "input/Thumbs.db", "input/._2.png")
    assert {pair.rainy: pair.clean for pair in find_pairs("set")} == {
        f"set/{a}": f"set/{b}" for a, b in pairs.items()
    }


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["input/1.png", "input/2.png", "target/1.png"], "2.png: has no clean image"),
        (["input/1.png", "target/1.png", "target/2.png"], "2.png: has no rainy image"),
        (["input/1.png", "target/1.png", "target/1.jpg"], "ambiguous target"),
        (["1.jpg"], "no known layout"),
        ([], "no such"),
    ],
)
def test_unpaired_data_set_is_rejected(names, message):
    touch(*names)
    with pytest.raises(DerainError, match=message):
        find_pairs("set")


def test_invalid_pair_error_names_file(derain):
    write_pairs("set")
    save_image("set/input/1.png", make_rainy_image(20, 30))
    assert "input/1.png: is 30x20, but set/target/1.png is 48x48" in derain("eval", "set", status=1).err
    Path("set/input/1.png").write_text("words")
    assert "input/1.png: not a" in derain("eval", "set", status=1).err


def test_prefix_selects_rainy_half():
    save_image("set/1.png", np.hstack([make_rainy_image(), make_rainy_image() // 2]))
    assert np.array_equal(find_pairs("rainy-left:set")[0].read()[0], make_rainy_image())
    assert np.array_equal(find_pairs("rainy-right:set")[0].read()[1], make_rainy_image())


def test_sixteen_bit_gray_is_scaled():
    Image.fromarray(np.full((4, 4), 100 * 257, np.uint16)).save("a.png")
    assert (read_rgb("a.png") == 100).all()


def test_duplicate_rainy_images_are_paired_once():
    touch("rainy/rain-001.png", "rain-001.png", "norain-001.png")
    assert [pair.rainy for pair in find_pairs("set")] == ["set/rainy/rain-001.png"]


def write_side_by_side(directory, halves):
    write_pairs("pairs", len(halves))
    for index, (pair, half) in enumerate(zip(find_pairs("pairs"), halves, strict=True)):
        save_image(f"{directory}/{index}.png", np.hstack(pair.read()[:: 1 if half == "left" else -1]))


@pytest.mark.parametrize("half", ["left", "right"])
def test_rainy_half_is_detected_and_reported(derain, half):
    write_side_by_side("set", [half] * 6)
    result = derain("eval", "set", "-m", "fast", "--json")
    assert f"whose {half} half" in result.err
    assert json.loads(result.out) == json.loads(
        derain("eval", f"rainy-{half}:set", "-m", "fast", "--json").out
    )


@pytest.mark.parametrize("halves", [["left"] * 6 + ["right"], ["left"] * 2])
def test_ambiguous_rainy_half_is_rejected(halves):
    write_side_by_side("set", halves)
    with pytest.raises(DerainError, match="rainy-left:, rainy-right:"):
        find_pairs("set")


def make_scene(seed):
    return np.array(Image.fromarray(make_noise((8, 8, 3), seed=seed)).resize((120, 90)))


@given(st.integers(0, 9999), st.floats(0, 0.6))
def test_hash_match_follows_thumbnail_correlation(seed, blend):
    original, other = make_scene(seed), make_scene(seed + 1)
    changed = Image.fromarray((original * (1 - blend) + other * blend).astype(np.uint8)).resize((77, 61))
    correlation = compute_thumbnail(original) @ compute_thumbnail(np.array(changed))
    if not 0.94 < correlation < 0.98:
        assert matches_training_image(
            np.array(changed), compute_hash(make_scene(seed + 2)) + compute_hash(original)
        ) == (correlation > 0.96)


def test_uniform_image_matches_no_hash():
    uniform = np.full((30, 30, 3), 90, np.uint8)
    assert not matches_training_image(uniform, compute_hash(uniform))


def test_hash_is_stable():
    image = np.repeat(np.arange(24 * 24).reshape(24, 24, 1) ** 2 % 251, 3, axis=2).astype(np.uint8)
    assert compute_hash(image)[:8].hex() == "536432a283cdd77f"


def test_registered_layout_is_used_and_listed(monkeypatch):
    def find_lettered_pairs(directory, names):
        return [Pair(f"{directory}/a.png", f"{directory}/b.png")] if names == ["a.png", "b.png"] else []

    monkeypatch.setitem(LAYOUTS, "lettered", find_lettered_pairs)
    touch("a.png")
    with pytest.raises(DerainError, match="lettered"):
        find_pairs("set")
    touch("b.png")
    assert find_pairs("set") == [Pair("set/a.png", "set/b.png")]
