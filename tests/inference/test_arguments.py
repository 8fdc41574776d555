from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from samples import load_derainer, make_rainy_image, save_image

from derain import Derainer, DerainError
from derain.errors import UsageError

INVALID_OPTIONS = {
    "model": [None, 3, b"fast", ["fast"], "x" * 5000, "a\0b", "."],
    "strength": [None, "1", -0.1, 2, float("nan"), np.ones(2), 10**5000],
    "tile": ["64", 100.5, True, 0, -1, 63, 10**12, float("inf")],
    "threads": ["2", 1.5, 0, 10**6],
    "device": [None, 0, "gpu", np.ones(2)],
}


@pytest.mark.parametrize("name", INVALID_OPTIONS)
def test_invalid_option_raises_usage_error(name):
    for value in INVALID_OPTIONS[name]:
        with pytest.raises(UsageError, match=name):
            Derainer(**{"model": "fast", name: value})


def test_numpy_scalars_are_accepted():
    model_runner = Derainer("fast", strength=np.float32(0.5), tile=np.int64(64), threads=np.int32(1))
    assert (model_runner.strength, model_runner.threads) == (0.5, 1)


def make_read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda fast, image: fast.in_place(make_read_only(image)), "image is read-only"),
        (lambda fast, image: fast.in_place(image, make_read_only(make_rainy_image())), "rain is read-only"),
        (lambda fast, image: fast.in_place(Image.fromarray(image)), "image must be a NumPy array"),
        (lambda fast, image: fast.in_place(None), "image must be a NumPy array"),
        (lambda fast, image: fast.in_place(image, []), "rain must be a NumPy array"),
        (lambda fast, image: fast.in_place(image, image), "share memory"),
        (lambda fast, image: fast.in_place(image, image / 255), "dtype"),
        (lambda fast, image: fast.in_place(image, image[1:].copy()), "shape"),
        (lambda fast, image: fast.map(3), "iterable"),
        (lambda fast, image: fast.map(image), "iterable"),
        (lambda fast, image: list(fast.map([[1, [2]]])), "NumPy array"),
        (lambda fast, image: fast.at_strength("half"), "strength"),
        (lambda fast, image: fast.shared_by(1.5), "callers"),
    ],
)
def test_invalid_call_raises_usage_error_and_keeps_image(call, cause):
    image = make_rainy_image()
    with pytest.raises(UsageError, match=cause):
        call(load_derainer("fast"), image)
    assert np.array_equal(image, make_rainy_image())


def test_unreadable_pil_image_raises_derain_error():
    Path("truncated.png").write_bytes(save_image("a.png").read_bytes()[:500])
    with Image.open("a.png") as closed, Image.open("truncated.png") as truncated:
        closed.close()
        for image in (closed, truncated):
            with pytest.raises(DerainError, match="cannot load"):
                load_derainer("fast")(image)
