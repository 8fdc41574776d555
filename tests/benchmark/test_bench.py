import json

import numpy as np
import onnx
import pytest
from inference_support import write_model

from derain.benchmark.timers import BASELINE_DIRECTORY


def test_bench_baselines_have_published_cost(derain):
    rows = json.loads(derain("bench", "-m", "fast", "--size", "96x64", "--rounds", 2, "--json").out)
    assert [row["model"] for row in rows] == ["EfDeRain", "PReNet", "fast"]
    at_481x321 = [
        row["gmac"] * pixels / (96 * 64) for row, pixels in zip(rows, (496 * 336, 481 * 321), strict=False)
    ]
    # The runtime rounds channels up to its vector width, which adds a little.
    assert at_481x321 == pytest.approx([123, 156], rel=0.04)
    for row in rows:
        assert row["ms_min"] <= row["ms"] <= row["ms_max"] and row["peak_mib"] > 0
        assert row["times_as_fast_as"]["PReNet"] == pytest.approx(rows[1]["ms"] / row["ms"])
    assert "--size takes" in derain("bench", "--size", "big", status=2).err


@pytest.mark.parametrize(
    ("name", "passes", "parameters"), [("EfDeRain", 1, 27_395_406), ("PReNet", 6, 168_963)]
)
def test_baselines_have_published_parameter_count(name, passes, parameters):
    nodes = onnx.load(BASELINE_DIRECTORY / f"{name}.onnx").graph.node
    shapes = {node.output[0]: node.attribute[0].ints for node in nodes if node.op_type == "Constant"}
    weight_shapes = [shapes[node.input[0]] for node in nodes if node.op_type == "ConstantOfShape"]
    assert sum(map(np.prod, weight_shapes)) == passes * parameters


def test_bench_times_model_without_card(derain):
    path = write_model("a.onnx", [("Identity", ["x"], "y")], (1, 3, 24, 24))
    result = derain("bench", "-m", path, "--size", "32x32", "--rounds", 1)
    assert "a.onnx: no model card; assumed" in result.err and "a.onnx" in result.out


def test_video_rows_compare_the_default_with_no_steady(derain):
    default, single = json.loads(derain("bench", "--video", "--size", "64x48", "--rounds", 1, "--json").out)
    assert (default["model"], single["model"], single["relative_time"]) == ("fast", "fast --no-steady", 1)
    assert default["relative_time"] == pytest.approx(default["ms"] / single["ms"])
