import warnings

import numpy as np
import pytest
import tifffile
from image_files import make_camera_exif, write_jpeg
from PIL import Image
from samples import compute_distance, make_rainy_image, save_image

from derain.datasets import decoding
from derain.datasets.images import read_rgb
from derain.errors import DerainError


@pytest.mark.parametrize("layout", ["gray", "rgb"])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "u4", "i4", "f4", "f8"])
def test_tiff_samples_are_scaled_by_their_type(dtype, order, layout):
    expected = np.dstack([make_rainy_image()[..., 0]] * 3) if layout == "gray" else make_rainy_image()
    max_value = 1 if dtype[0] == "f" else np.iinfo(dtype).max
    samples = (expected / 255 * max_value + 0.5 * (max_value == 255)).astype(dtype)
    samples = samples[..., 0] if layout == "gray" else samples
    options = {"photometric": None if layout == "gray" else "rgb", "extratags": [(274, "H", 1, 6)]}
    tifffile.imwrite("a.tif", samples, byteorder=order, **options)
    assert compute_distance(read_rgb("a.tif"), np.rot90(expected, -1)).max() == 0


@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_deep_planar_tiff_is_rejected(dtype):
    tifffile.imwrite("a.tif", np.ones((3, 8, 8), dtype), photometric="rgb", planarconfig="separate")
    with pytest.raises(DerainError, match="interleaved RGB"):
        read_rgb("a.tif")


def test_16_bit_gray_png_is_scaled():
    assert np.array_equal(
        read_rgb(save_image("a.png", make_rainy_image()[..., 0] * np.uint16(257)))[..., 1],
        make_rainy_image()[..., 0],
    )


@pytest.mark.parametrize(("dtype", "cause"), [(np.float32, "must span 0 to 1"), (np.int32, "reach only")])
def test_ambiguous_sample_scale_is_rejected(dtype, cause):
    with pytest.raises(DerainError, match=cause):
        read_rgb(save_image("a.tif", make_rainy_image()[..., 0].astype(dtype)))


@pytest.mark.parametrize("extension", ["jpg", "png", "tif", "bmp", "webp", "avif"])
def test_only_the_stated_pixel_limit_applies(monkeypatch, extension):
    source, expected = save_image(f"a.{extension}", quality=95), make_rainy_image()
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert compute_distance(read_rgb(source), expected).mean() < 4
    monkeypatch.setattr(decoding, "MAX_MEGAPIXELS", 0.001)
    with pytest.raises(DerainError, match="3,072 pixels is past the limit"):
        read_rgb(source)


def test_pillow_warnings_are_suppressed():
    write_jpeg("a.jpg", (0xE1, make_camera_exif().tobytes()[:30]))
    Image.fromarray(make_rainy_image()).convert("P").save("a.png", transparency=bytes([0, 128]))
    with warnings.catch_warnings(action="error"):
        assert read_rgb("a.jpg").shape == read_rgb("a.png").shape == (48, 64, 3)
