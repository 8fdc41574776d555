"""Metrics and `derain eval`."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from inference_support import write_model
from PIL import Image
from safetensors.torch import save_file
from samples import (
    load_derainer,
    load_image,
    make_noise,
    make_rainy_image,
    save_image,
    write_clip,
    write_pairs,
)
from skimage.color import rgb2ycbcr
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from derain import Derainer
from derain.catalog import DERAINERS
from derain.datasets import find_pairs
from derain.evaluation import clips
from derain.evaluation.clips import Clip
from derain.evaluation.metrics import PROTOCOLS, compute_harm, compute_psnr, compute_ssim, compute_studio_luma
from derain.networks.lpips import compute_block_distance
from derain.networks.vgg import VGGFeatures


@given(st.integers(11, 60), st.integers(11, 60), st.integers(0, 999))
def test_psnr_and_ssim_match_scikit_image(height, width, seed):
    clean = make_rainy_image(height, width)
    damaged = clean // 2 + make_noise(clean.shape, seed=seed) // 4
    assert np.abs(compute_studio_luma(damaged) - rgb2ycbcr(damaged)[..., 0]).max() <= 0.5 + 1e-9
    a, b = compute_studio_luma(damaged), compute_studio_luma(clean)
    assert compute_psnr(a, b) == pytest.approx(peak_signal_noise_ratio(a, b, data_range=255))
    assert compute_ssim(a, b) == pytest.approx(
        structural_similarity(a, b, data_range=255, gaussian_weights=True, use_sample_covariance=False)
    )


@given(st.integers(0, 11), st.integers(0, 11))
def test_harm_counts_only_changes_away_from_rain(row, column):
    clean = np.full((12, 12, 3), 100, np.uint8)
    rainy = clean + 3  # within the tolerance
    rainy[row, column] = 200
    output = rainy + 7  # 6 levels of studio luma
    output[max(0, row - 2) : row + 3, max(0, column - 2) : column + 3] = 0
    assert compute_harm(output, rainy, clean) == 6
    assert compute_harm(rainy, rainy, clean) == compute_harm(output, clean + 50, clean) == 0


def test_eval_averages_per_image_scores(derain):
    write_pairs("set")
    rows = json.loads(derain("eval", "set", "--model", "fast", "--json").out)
    assert [(row["dataset"], row["model"], row["protocol"]) for row in rows] == [
        ("set", "input", "y"),
        ("set", "fast", "y"),
    ]
    pairs = [pair.read() for pair in find_pairs("set")]
    for row, method in zip(rows, (np.copy, load_derainer("fast")), strict=True):
        assert row["psnr"] == pytest.approx(
            np.mean([compute_psnr(compute_studio_luma(method(a)), compute_studio_luma(b)) for a, b in pairs])
        )
        assert row["ssim"] == pytest.approx(
            np.mean([compute_ssim(compute_studio_luma(method(a)), compute_studio_luma(b)) for a, b in pairs])
        )
        assert row["harm"] == pytest.approx(np.mean([compute_harm(method(a), a, b) for a, b in pairs]))
    table = derain("eval", "set").out.splitlines()
    assert table[1].split()[:4] == ["set", "input", "y", f"{rows[0]['psnr']:.3f}"]
    assert table[2].split()[1] == "best"


def test_identical_images_give_valid_json(derain):
    save_image("photos/a.png")
    assert json.loads(derain("eval", "dry:photos", "--json").out)[0]["psnr"] == 100


def test_models_lists_every_card(derain):
    cards = json.loads(derain("models", "--json").out)
    assert [card["name"] for card in cards] == list(DERAINERS)
    assert cards[0]["gmac"] == pytest.approx(7, rel=0.15) and cards[1]["gmac"] == pytest.approx(0.5, rel=0.2)
    assert all(card["scores"] and card["description"] and card["bytes"] < 16 * 2**20 for card in cards)
    assert [line.split()[0] for line in derain("models").out.splitlines()[1:5]] == list(DERAINERS)


def compute_reference(a, b, **options):
    return peak_signal_noise_ratio(a, b, data_range=255), structural_similarity(
        a, b, data_range=255, **options
    )


@given(st.integers(11, 40), st.integers(11, 40), st.integers(0, 999))
def test_uniform_window_protocols_match_scikit_image(height, width, seed):
    clean = make_rainy_image(height, width)
    images = clean // 2 + make_noise(clean.shape, seed=seed) // 4, clean
    assert PROTOCOLS["rgb"](*images) == pytest.approx(compute_reference(*images, channel_axis=2))
    grays = [np.array(Image.fromarray(image).convert("L")) for image in images]
    assert PROTOCOLS["y-full"](*images) == pytest.approx(compute_reference(*grays), rel=1e-3)


# MATLAB rounds 640 / 256 up to 3, where Python would give 2.
@pytest.mark.parametrize(("height", "offsets"), [(383, [0]), (385, [0, 1]), (640, [-1, 0, 1])])
def test_matlab_protocol_matches_ssim_m(height, offsets):
    clean = make_rainy_image(height, height + 3)
    images = clean // 2 + make_noise(clean.shape) // 4, clean
    planes = [rgb2ycbcr(image)[..., 0] for image in images]
    rows, columns = (
        [(np.arange(0, size, len(offsets)) + offset).clip(0, size - 1) for offset in offsets]
        for size in clean.shape[:2]
    )
    small = [np.mean([plane[y][:, x] for y in rows for x in columns], axis=0) for plane in planes]
    expected = structural_similarity(
        *small, data_range=255, gaussian_weights=True, use_sample_covariance=False
    )
    assert PROTOCOLS["y-matlab"](*images) == pytest.approx((compute_reference(*planes)[0], expected))


def test_output_formats_agree(derain):
    write_pairs("one", 2)
    write_pairs("two", 1, 32)
    arguments = ["eval", "one", "two", "-m", "fast", "--protocol", "y", "--protocol", "rgb"]
    rows = json.loads(derain(*arguments, "--json", "--per-image").out)
    by_name = {(row["protocol"], row["model"], row["dataset"]): row for row in rows}
    assert len(by_name) == 8
    assert all(
        np.mean([score["psnr"] for score in row["per_image"]]) == pytest.approx(row["psnr"]) for row in rows
    )
    lines = list(csv.DictReader(derain(*arguments, "--format", "csv").out.splitlines()))
    assert [(row["protocol"], float(row["ssim"])) for row in lines] == [
        (row["protocol"], row["ssim"]) for row in rows
    ]
    assert len(derain(*arguments, "--format", "csv", "--per-image").out.splitlines()) == 1 + 3 * 4
    cells = ["{psnr:.2f} / {ssim:.3f}".format(**by_name["rgb", "fast", name]) for name in ("one", "two")]
    grid = derain(*arguments, "--format", "markdown").out.splitlines()[-4:]
    assert grid[0] == "| PSNR / SSIM, protocol rgb | one | two |"
    assert grid[-1] == f"| fast | {cells[0]} | {cells[1]} |"


def test_names_are_escaped_in_tables(derain):
    write_pairs("=1+1;@x|<b>", 1)
    arguments = ["eval", "=1+1;@x|<b>", "-m", "fast", "--per-image", "--format"]
    (_, line, *_) = csv.reader(derain(*arguments, "csv").out.splitlines())
    assert line[0] == "'=1+1;'@x|<b>" and line[3].startswith("'=")
    assert r"| =1+1;@x\|\<b\> |" in derain(*arguments, "markdown").out


@pytest.mark.parametrize("naming", ["rain-{}.png", "norain-{}.bmp", "deep/rain-{}.derained.png"])
def test_outputs_are_matched_by_name(derain, naming):
    for index in (1, 2, 10):
        save_image(f"set/rain-{index}.png", make_noise((20, 20, 3), seed=index))
        for path in (f"set/norain-{index}.png", f"theirs/{naming.format(index)}"):
            save_image(path, make_noise((20, 20, 3), seed=index) // 2)
    save_image("theirs/0-grid.png")
    arguments = ["eval", "set", "--outputs", "theirs", "-m", "fast", "--json"]
    assert [(row["model"], row["psnr"] == 100) for row in json.loads(derain(*arguments).out)] == [
        ("input", False), ("fast", False), ("theirs", True),
    ]  # fmt: skip
    save_image(f"theirs/{naming.format(2)}", make_rainy_image(16, 16))
    assert "is 16x16, but set/rain-2.png is 20x20" in derain(*arguments, status=1).err
    Path("theirs", naming.format(2)).unlink()
    assert "set/rain-2.png: has no output named" in derain(*arguments, status=1).err


def test_outputs_with_repeated_names_are_matched_by_subdirectory(derain):
    for seed, pattern in enumerate(["one/{}/a/1.png", "one/{}/b/1.png", "two/{}/1.png"]):
        save_image(pattern.format("input"), make_rainy_image(20, 20))
        for path in (pattern.format("target"), "theirs/" + pattern.replace("{}/", "")):
            save_image(path, make_noise((20, 20, 3), seed=seed))
    rows = json.loads(derain("eval", "one", "two", "--outputs", "theirs", "-m", "fast", "--json").out)
    assert [row["psnr"] for row in rows if row["model"] == "theirs"] == [100, 100]
    assert "two rows would be named input" in derain("eval", "one", "--outputs", "one/input", status=2).err


def test_clip_is_scored_upright_against_temporal_median(derain, monkeypatch):
    clean = np.array(Image.fromarray(make_noise((1, 6, 3)) // 2).resize((96, 64)))
    image = clean.copy()
    image[10:12, 20:40] += 30  # a bar that moves down by its own height per frame
    write_clip("yard.mkv", "ffv1", "bgr0", image=image, times=range(0, 24024, 1001), rotation=90)
    assert np.array_equal(Clip(Path("yard.mkv")).background, np.rot90(clean))
    result = derain("eval", "yard.mkv", "-m", "fast", "--json")
    row = json.loads(result.out)[0]
    assert (row["images"], row["psnr"]) == (
        24,
        pytest.approx(compute_psnr(compute_studio_luma(image), compute_studio_luma(clean))),
    )
    assert not result.err
    monkeypatch.setattr(clips, "_MAX_MEDIAN_BYTES", 1)
    assert np.array_equal(Clip(Path("yard.mkv")).background, np.rot90(clean))


def test_moving_or_corrupt_clip_is_reported(derain):
    write_clip("pan.mp4")
    assert "moves" in derain("eval", "pan.mp4", "-m", "fast").err
    Path("words.mp4").write_text("words")
    assert "words.mp4: corrupt" in derain("eval", "words.mp4", status=1).err


def test_train_test_leakage_is_reported(derain):
    write_pairs("first", 2)
    save_image("second/input/0.png")
    save_image("second/target/0.png")
    short = ["--set", "training.steps=1", "--set", "training.crops=32", "--set", "training.batch=1"]
    derain("train", "finetune", "--from", "fast", "--data", "first", "-o", "a", *short)
    derain("train", "finetune", "--from", "a", "--data", "second", "-o", "b", *short)
    derain("export", "b", "-o", "mine.onnx", "--no-int8")
    save_image("test/renamed.jpg", np.array(Image.open("first/target/1.png").resize((60, 60))))
    save_image("test/also.png", load_image("second/target/0.png"))
    save_image("test/new.png", make_noise((40, 40, 3)))
    warnings = derain("eval", "dry:test", "-m", "mine.onnx", "-m", "fast").err
    assert "2 of 3 targets" in warnings and "'mine.onnx'" in warnings and "fast" not in warnings
    assert all(len(load_derainer(name).card.fingerprints) > 300 * 64 for name in DERAINERS)


def test_lpips_block_distance_matches_definition():
    features, weights = torch.rand(2, 5, 3, 4), torch.rand(1, 5, 1, 1)
    total = 0
    for y, x in np.ndindex(3, 4):
        a, b = (maps[:, y, x].numpy() / np.sqrt(sum(maps[:, y, x].numpy() ** 2)) for maps in features)
        total += sum(w * (p - q) ** 2 for w, p, q in zip(weights.flatten().numpy(), a, b, strict=True))
    assert compute_block_distance(features, weights) == pytest.approx(total / 12, rel=1e-4)


def test_lpips_rejects_other_vgg_weights(derain):
    write_pairs("set", 1)
    Path("vgg").mkdir()
    assert "vgg: no VGG16 weights" in derain("eval", "set", "--lpips-weights", "vgg", status=1).err
    save_file(VGGFeatures(5).state_dict(), "vgg/model.safetensors")
    result = derain("eval", "set", "--lpips-weights", "vgg", status=1)
    assert "not the weights of timm/vgg16" in result.err and not result.out


def test_notices_of_model_without_card_are_printed_once(derain):
    write_pairs("one", 1)
    write_pairs("two", 1)
    write_model("bare.onnx", [("Identity", ["x"], "y")])
    result = derain("eval", "one", "two", "-m", "bare.onnx", "--json")
    notices = Derainer("bare.onnx").notices
    assert notices and result.err.splitlines() == [f"derain: {notice}" for notice in notices]
    assert [row["model"] for row in json.loads(result.out)] == ["input", "bare.onnx"] * 2
