"""Image files through `derain run`."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from image_files import PILLOW_FORMATS, load_with_vips, make_camera_exif, save_with_vips
from PIL import Image, ImageOps
from samples import compute_distance, load_derainer, load_image, make_noise, make_rainy_image, save_image


@pytest.fixture
def run(derain):
    return lambda *arguments, **options: derain("run", "-m", "fast", *arguments, **options)


def load_upright(path):
    return np.array(ImageOps.exif_transpose(Image.open(path)))


@pytest.mark.parametrize(("extension", "pillow_format"), [*PILLOW_FORMATS.items(), ("bmp", "BMP")])
def test_output_is_derained_in_the_input_format(run, extension, pillow_format):
    source, output = (
        save_image(f"a.{extension}", make_rainy_image(96, 96), quality=95),
        f"a.derained.{extension}",
    )
    assert run(source).out == f"{output}\n"
    assert Image.open(output).format == pillow_format
    expected = load_derainer("fast")(load_image(source, "RGB"))
    assert compute_distance(load_image(output, "RGB"), expected).mean() < 2
    assert compute_distance(load_image(source, "RGB"), expected).mean() > 4


@pytest.mark.parametrize(
    "name", ["A B.JPG", "a[1].jpg", "a.jpg[Q=1]", "雨 дождь.jpg", "a.png", "a", "%d:a.jpg"]
)
def test_format_is_detected_by_content(run, name):
    output = run(save_image(name, format="JPEG")).out.strip()
    assert output == f"{Path(name).stem}.derained{Path(name).suffix}"
    assert Image.open(output).format == "JPEG"


@pytest.mark.parametrize("extension", ["png", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_network_input_is_upright(run, orientation, extension):
    source = save_image(f"a.{extension}", exif=make_camera_exif(orientation).tobytes())
    run(source)
    assert np.array_equal(
        load_upright(f"a.derained.{extension}"), load_derainer("fast")(load_upright(source))
    )


@given(
    extensions=st.permutations(["png", "tif"]),
    dtype=st.sampled_from([np.uint8, np.uint16]),
    shape=st.tuples(st.integers(1, 150), st.integers(1, 150), st.integers(1, 4)),
    tile=st.integers(64, 130),
)
def test_strength_zero_is_bit_exact(run, extensions, dtype, shape, tile):
    source, output, pixels = f"a.{extensions[0]}", f"b.{extensions[1]}", make_noise(shape, dtype)
    save_with_vips(source, pixels)
    run(source, "-o", output, "--strength", 0, "--tile", tile, "--overwrite")
    assert load_with_vips(output).dtype == dtype
    assert np.array_equal(load_with_vips(output).reshape(shape), pixels)


@pytest.mark.parametrize("extension", ["png", "webp", "tif", "avif", "heic"])
def test_alpha_is_exact(run, extension):
    source = save_image(f"a.{extension}", np.dstack([make_rainy_image(), make_noise((48, 64))]))
    run(source)
    before, after = load_image(source), load_image(f"a.derained.{extension}")
    assert np.array_equal(after[..., 3], before[..., 3])
    expected = load_derainer("fast")(before[..., :3])
    # AVIF's own loss is about a level, which is far less than the rain.
    bound = 1.5 if extension == "avif" else 1
    assert (
        compute_distance(after[..., :3], expected).mean()
        < bound
        < compute_distance(before[..., :3], expected).mean() / 3
    )


def test_compare_is_upright_and_side_by_side(run):
    run(save_image("a.png", exif=make_camera_exif(6)), "--compare")
    before = np.rot90(make_rainy_image(), -1)
    assert np.array_equal(load_upright("a.derained.png"), np.hstack([before, load_derainer("fast")(before)]))


def test_compare_rotates_and_repeats_tiff_extra_channels(run):
    mask = make_noise((48, 64))
    options = {"photometric": "rgb", "extrasamples": [0], "extratags": [(274, "H", 1, 6)], "metadata": None}
    tifffile.imwrite("a.tif", np.dstack([make_rainy_image(), mask]), **options)
    run("a.tif", "--compare")
    with tifffile.TiffFile("a.derained.tif") as output:
        assert output.pages[0].tags["Orientation"].value == 1
        assert np.array_equal(output.asarray()[..., 3], np.tile(np.rot90(mask, -1), 2))


def test_rain_layer_is_the_removed_brightness(run):
    assert run(save_image("a.png"), "--rain-layer").out.split() == ["a.derained.png", "a.derained.rain.png"]
    removed = (make_rainy_image().astype(int) - load_image("a.derained.png")).clip(0)
    assert removed.max() > 20
    assert compute_distance(load_image("a.derained.rain.png"), removed).max() <= 1
