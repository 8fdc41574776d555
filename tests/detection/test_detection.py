"""Detection, except for the pretrained detectors, which `.ci/detect` tests."""

import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import list_files, load_image, save_image

from derain.detection.boxes import Box
from derain.detection.evaluator import DetectionEvaluator
from derain.detection.labels import read_labels
from derain.detection.precision import compute_mean_average_precision
from derain.errors import DerainError

CAR = Box("car", 0, 0, 100, 100)


def test_mean_average_precision_matches_manual_values():
    assert compute_mean_average_precision([[CAR]], [[CAR]]) == pytest.approx((100, 100))
    assert compute_mean_average_precision([[CAR]], [[]]) == (0, 0)
    # An IoU of 0.72 passes five of the ten thresholds.
    assert compute_mean_average_precision([[CAR]], [[CAR._replace(right=72)]]) == pytest.approx((50, 100))
    # A more confident false positive in another image halves the precision.
    assert compute_mean_average_precision(
        [[CAR], []], [[CAR._replace(confidence=0.5)], [CAR]]
    ) == pytest.approx((50, 50))
    assert compute_mean_average_precision([[CAR, CAR._replace(label="bus")]], [[CAR]]) == pytest.approx(
        (50, 50)
    )


def write_and_read_labels(text, names=None):
    Path("set/labels/val").mkdir(parents=True, exist_ok=True)
    Path("set/labels/val/a.txt").write_bytes(text.encode())
    for name, content in (names or {}).items():
        Path("set", name).write_bytes(content.encode())
    return read_labels([Path("set/images/val/a.jpg"), Path("set/images/val/b.jpg")], Path("set/images/val"))


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("2 0.5 0.25 0.5 0.5", None),
        ("\ufeff2\t0.5 0.25 0.5 0.5 \r\n\r\n", None),
        ("0 0.5 0.25 0.5 0.5", {"data.yaml": "\ufeffnames: [Car]\r\n"}),
        ("7 0.5 0.25 0.5 0.5", {"config.yaml": "names:\n  7: car"}),
        ("2 0.5 0.25 0.5 0.5 0.31", None),
        ("2.0 5e-1 .25 0.5 0.5", None),
        ("2 0.25 0 0.75 0 0.75 0.5 0.25 0.5", None),
        ("2 0.25 0 0.75 0.1 0.5 0.5", None),
        ("2 0.25 0 0.75 0.1 0.5 0.5 0.99", None),
        ("0 0.5 0.25 0.5 0.5 0.3 0.1 0.6 0.2", {"data.yaml": "kpt_shape: [2, 2]\nnames: [car]"}),
        ("7 0.5 0.25 0.5 0.5", {"data.yml": "date: 2020-13-45\nnames: {'7': car}", "._data.yml": "\0"}),
        ("1 0.5 0.25 0.5 0.5", {"classes.txt": "bus\r\ncar\r\n"}),
    ],
)
def test_label_file_variants_give_same_box(text, names):
    assert write_and_read_labels(text, names) == [[Box("car", 0.25, 0, 0.75, 0.5)], []]


@pytest.mark.parametrize(
    "line",
    [
        "2 320 240 50 50",
        "2 0,5 0,5 0,1 0,1",
        "2 0.5 0.5",
        "80 0.5 0.5 0.1 0.1",
        "2 0.5 0.5 0.1 0.1 87",
        "nan 0.5 0.5 0.1 0.1",
    ],
)
def test_invalid_label_error_names_line(line):
    with pytest.raises(DerainError, match=r"a\.txt, line 2"):
        write_and_read_labels(f"\n{line}")


@given(st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1)), min_size=3), st.sampled_from(["", " 0.4"]))
def test_polygon_gives_its_bounding_box(points, confidence):
    xs, ys = zip(*points, strict=True)
    line = "0 " + " ".join(f"{x} {y}" for x, y in points) + confidence
    assert write_and_read_labels(line)[0] == [Box("person", min(xs), min(ys), max(xs), max(ys))]


@pytest.mark.parametrize(
    "text",
    [
        "[" * 1000,
        "- " * 1000,
        "names: [car",
        "\0",
        'a: "\\UFFFFFFFF"',
        "{[a]: b}",
        "names: &a [*a]",
        "names: [[a]]",
    ],
    ids=["flow", "block", "truncated", "binary", "escape", "unhashable", "recursive", "nested name"],
)
def test_invalid_yaml_gives_one_line_error(text):
    with pytest.raises(DerainError, match=r"^[^\n]*YAML[^\n]*$"):
        write_and_read_labels("0 0.5 0.5 0.1 0.1", {"data.yaml": text})


class BlackRectangleDetector:
    """Detects a solid black rectangle, which rain breaks up."""

    name, labels = "black", ("car",)

    def __call__(self, image):
        rows, columns = np.nonzero(image.max(2) == 0)
        is_solid = len(rows) and not image[rows.min() : rows.max(), columns.min() : columns.max()].any()
        return [Box("car", columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)] if is_solid else []


@pytest.mark.parametrize("has_labels", [True, False])
def test_evaluator_scores_and_draws_each_version(has_labels):
    clean = np.full((80, 120, 3), 120, np.uint8)
    clean[:40, 30:90] = 0
    save_image("set/images/val/a.png", clean)
    if has_labels:
        write_and_read_labels("2 0.5 0.25 0.5 0.5\n0 0.5 0.5 0.1 0.1")
    derainers = {"perfect": lambda _: clean, "identity": np.copy}
    settings = {"kind": "heavy", "seed": 0, "output_directory": Path("boxes"), "overwrite": False}
    evaluator = DetectionEvaluator("set", BlackRectangleDetector(), derainers, **settings)
    evaluator.add_pair(*evaluator.pairs)
    rows = evaluator.compute_results()
    assert [(row["photos"], row["model"], round(row["map"]), row["won_back"]) for row in rows] == [
        ("clean", "input", 100, None),
        ("rainy", "input", 0, None),
        ("rainy", "perfect", 100, 1),
        ("clean", "perfect", 100, None),
        ("rainy", "identity", 0, 0),
        ("clean", "identity", 100, None),
    ]
    assert rows[0]["against"] == ("labels" if has_labels else "clean detections")
    assert any("person" in notice for notice in evaluator.notices) == has_labels
    assert (
        list_files("boxes") == ["a.png.boxes.jpg"] and load_image("boxes/a.png.boxes.jpg").shape[1] == 4 * 120
    )
    with pytest.raises(DerainError, match="already exists"):
        DetectionEvaluator("set", BlackRectangleDetector(), derainers, **settings)


@pytest.mark.parametrize(
    ("module", "arguments", "extra"),
    [
        ("timm", ["detect", "photos"], "detect"),
        ("python_multipart", ["serve"], "serve"),
        ("ray", ["run", "photos", "--cluster", "local"], "cluster"),
    ],
)
def test_missing_extra_error_names_install_command(derain, monkeypatch, module, arguments, extra):
    save_image("photos/a.png")
    monkeypatch.setitem(sys.modules, module, None)
    assert f"pip install '.[{extra}]'" in derain(*arguments, status=2).err
