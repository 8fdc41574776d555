import json
import re
from pathlib import Path
from random import Random

import numpy as np
import onnx
import pytest
from inference_support import write_carded_model
from samples import load_derainer, make_rainy_image, save_image

from derain import Derainer, DerainError
from derain.catalog import WIPER_KEY, locate_model


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda data: data[:9999], "damaged"),
        (lambda data: b"", "damaged"),
        (lambda data: re.sub(rb'"format": \d, "d', b'"format": 9, "d', data), "upgrade derain"),
    ],
)
def test_corrupt_model_error_names_file(corrupt, cause):
    Path("bad.onnx").write_bytes(corrupt(locate_model("fast").read_bytes()))
    with pytest.raises(DerainError, match=f"bad.onnx: .*{cause}"):
        Derainer("bad.onnx")


def test_corrupt_raindrop_stage_error_names_file():
    model = onnx.load(locate_model("best"))
    (entry,) = (entry for entry in model.metadata_props if entry.key == WIPER_KEY)
    entry.value = entry.value[:1000]
    onnx.save(model, "bad.onnx")
    with pytest.raises(DerainError, match=r"bad\.onnx: damaged"):
        Derainer("bad.onnx")


def assert_one_line_error(path, cause):
    with pytest.raises(DerainError, match=f"^{path}: .*{cause}") as raised:
        Derainer(path)(make_rainy_image())
    assert str(raised.value).isprintable() and len(str(raised.value)) < 400


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"network": {}}, "network.name is missing"),
        ({"network": {"name": ["unet"]}}, "network.name"),
        ({"format": "2"}, "format"),
        ({"size_multiple": 0}, "size_multiple"),
        ({"size_multiple": 10**9}, "size_multiple"),
        ({"halo": 10**9}, "halo"),
        ({"tile": 1}, "tile"),
        ({"tile": 10**400}, "tile"),
        ({"gmac": 10**400}, ""),
        ({"gmac": "x\n" * 9999}, "gmac"),
        ({"capabilities": {"min_size": 10**9}}, "capabilities.min_size"),
        ({"backgrounds": "é"}, "backgrounds"),
        ({"backgrounds": "AAAA"}, "backgrounds"),
    ],
)
def test_invalid_card_value_is_reported(fields, cause):
    card_text = json.dumps(load_derainer("fast").card.summary() | fields)
    assert_one_line_error(write_carded_model("a.onnx", card_text=card_text), f"card is damaged: .*{cause}")


@pytest.mark.parametrize("key", ["format", "network", "size_multiple", "halo", "tile", "gmac", "scores"])
def test_incomplete_card_is_reported(key):
    fields = load_derainer("fast").card.summary()
    del fields[key]
    assert_one_line_error(write_carded_model("a.onnx", card_text=json.dumps(fields)), f"{key} is missing")


@pytest.mark.parametrize("depth", [1, 500, 100_000])
def test_nested_card_is_reported(depth):
    path = write_carded_model(
        "a.onnx", card_text='{"format": 3, "recipe": ' + "[" * depth + "]" * depth + "}"
    )
    assert_one_line_error(path, "nested" if depth > 1 else "is missing")


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        (("Reshape", ["rainy", "shape"], "clean"), "failed to run: .*Reshape"),
        (("GlobalAveragePool", ["rainy"], "clean"), "output shapes"),
        (("Div", ["rainy", "zero"], "clean"), "not finite"),
    ],
)
def test_failure_at_first_run_is_reported(node, cause, derain):
    path = write_carded_model("a.onnx", [node], {"shape": [1, 3, 7, 7], "zero": np.float32(0)})
    assert_one_line_error(path, cause)
    result = derain("run", save_image("a.png"), "-m", path, status=1)
    assert result.err.count("a.onnx") == 1 and "onnxruntime" not in result.err


@pytest.mark.parametrize("seed", range(20))
def test_flipped_metadata_bytes_are_reported(seed):
    data = bytearray(Path(write_carded_model("a.onnx")).read_bytes())
    data[-Random(seed).randrange(1, 500)] ^= 0x80
    Path("a.onnx").write_bytes(data)
    assert_one_line_error("a.onnx", "damaged")
