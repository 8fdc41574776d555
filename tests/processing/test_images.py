"""Masks, dehazing and unchanged images."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from image_files import encode_image, make_xmp
from PIL import Image
from processing_helpers import parse_records
from samples import list_files, load_derainer, load_image, make_noise, make_rainy_image, save_image

from derain.imaging.orientation import get_upright_view
from derain.processing import change
from derain.processing.change import ChangeMeter
from derain.processing.masks import read_mask

MASK = np.zeros((48, 64), np.uint8)
MASK[:16, :32] = 255
GAIN_MAP_XMP = make_xmp(b' xmlns:hdrgm="http://ns.adobe.com/hdr-gain-map/1.0/" hdrgm:Version="1.0"')
RAIN_FREE = np.linspace((60, 90, 140), (150, 170, 200), 96)[:, None].repeat(128, axis=1).astype(np.uint8)


@pytest.fixture
def run(derain):
    return lambda *arguments, **options: derain("run", "-m", "fast", *arguments, **options)


def create_exif(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.parametrize(("image_orientation", "mask_orientation"), [(1, 1), (6, 1), (1, 8), (3, 5)])
def test_mask_applies_upright_and_keeps_black_pixels(run, image_orientation, mask_orientation):
    for name, upright, orientation in (
        ("a", make_rainy_image(), image_orientation),
        ("mask", MASK, mask_orientation),
    ):
        stored = np.empty_like(upright.swapaxes(0, 1) if orientation > 4 else upright)
        get_upright_view(stored, orientation)[...] = upright
        save_image(f"{name}.png", stored, exif=create_exif(orientation))
    run("a.png", "--mask", "mask.png", "-o", "b.png")
    expected = np.where(MASK[..., None], load_derainer("fast")(make_rainy_image()), make_rainy_image())
    assert np.array_equal(get_upright_view(load_image("b.png"), image_orientation), expected)
    assert not np.array_equal(expected, make_rainy_image())


@pytest.mark.parametrize(
    ("extension", "mode"),
    [("png", mode) for mode in ("1", "P", "LA", "RGB", "RGBA")]
    + [("jpg", "L"), ("tif", "1"), ("bmp", "1"), ("gif", "P"), ("pgm", "L"), ("pbm", "1")],
)
def test_mask_formats(extension, mode):
    Image.fromarray(MASK).convert(mode).save(path := Path(f"mask.{extension}"))
    assert np.array_equal(read_mask(path), MASK)


@pytest.mark.parametrize(("color", "alpha"), [(255, MASK), (0, 255 - MASK)], ids=["white", "black"])
def test_mask_painted_on_transparency(color, alpha):
    path = save_image("mask.png", np.dstack([np.full((48, 64, 3), color, np.uint8), alpha]))
    assert np.array_equal(read_mask(path), MASK)


def test_invalid_masks_are_one_line_errors(run):
    save_image("a.png"), save_image("wide.png", MASK.T.copy()), save_image("labels.png", MASK // 255)
    assert "the mask is 48x64 but the image is 64x48" in run("a.png", "--mask", "wide.png", status=1).err
    assert "white must be 255" in run("a.png", "--mask", "labels.png", status=2).err
    assert run("a.png", "--mask", "x.png", status=2).err == "derain: mask x.png: no such file or directory\n"
    assert not Path("a.derained.png").exists()


def test_mask_in_input_directory_is_skipped(run):
    save_image("in/a.png"), save_image("in/mask.png", MASK)
    assert "in/mask.png: skipped: is the mask" in run("in", "-o", "out", "--mask", "in/mask.png").err
    assert list_files("out") == ["a.png"]


def test_dehaze_reaches_derainer(run):
    hazy = make_rainy_image() // 2 + 110
    run(save_image("a.png", hazy), "--dehaze", 0.8)
    assert np.array_equal(load_image("a.derained.png"), load_derainer("fast").with_dehaze(0.8)(hazy))
    assert not np.array_equal(load_image("a.derained.png"), load_derainer("fast")(hazy))


def test_rain_free_jpeg_is_copied(run):
    source = save_image("a.jpg", RAIN_FREE, quality=70)
    (record,) = parse_records(run(source, "--json").out).values()
    assert (record["status"], record["mean_change"]) == ("unchanged", 0)
    assert Path("a.derained.jpg").read_bytes() == source.read_bytes()
    inode = source.stat().st_ino
    assert "unchanged" in run(source, "-o", source, "--overwrite").err and source.stat().st_ino == inode


@pytest.mark.parametrize("options", [["-o", "b.png"], ["--compare"]])
def test_conversion_and_comparison_are_never_copies(run, options):
    source = save_image("a.jpg", RAIN_FREE)
    assert parse_records(run(source, "--json", *options).out)["a.jpg"]["status"] == "done"


@pytest.mark.parametrize(
    ("mode", "name"), [("CMYK", "a.jpg"), ("CMYK", "a.tif"), ("P", "a.png"), ("P", "a.tif"), ("P", "a.bmp")]
)
def test_converted_color_mode_is_never_copied(run, mode, name):
    Image.fromarray(RAIN_FREE).convert(mode).save(name)
    (record,) = parse_records(run(name, "--json", "--strength", 0).out).values()
    assert record["status"] == "done" and Image.open(record["output"]).mode == "RGB"


@pytest.mark.parametrize("trailer", [b"", encode_image("JPEG")], ids=["absent", "unindexed"])
def test_stale_gain_map_declaration_is_never_copied(run, trailer):
    source = save_image("a.jpg", RAIN_FREE, xmp=GAIN_MAP_XMP)
    source.write_bytes(source.read_bytes() + trailer)
    assert "gain map" in run(source).err
    assert b"hdrgm" not in Path("a.derained.jpg").read_bytes()


def test_rain_free_ultra_hdr_jpeg_keeps_its_gain_map(run):
    gain_map = Image.new("L", (32, 24))
    source = save_image(
        "a.jpg", RAIN_FREE, format="MPO", save_all=True, append_images=[gain_map], xmp=GAIN_MAP_XMP
    )
    run(source)
    assert Path("a.derained.jpg").read_bytes() == source.read_bytes()


def test_raw_motion_jpeg_is_a_video(run):
    Path("a.mjpeg").write_bytes(encode_image("JPEG") * 4)
    (record,) = parse_records(run("a.mjpeg", "--json", "--no-steady").out).values()
    assert (record["output"], record["frames"]) == ("a.derained.mp4", 4)


def test_lossless_image_is_copied_only_if_no_pixel_changed(run):
    source = save_image("a.png", compress_level=0)
    assert parse_records(run(source, "--json", "--strength", 0).out)["a.png"]["status"] == "unchanged"
    assert Path("a.derained.png").read_bytes() == source.read_bytes()
    run(save_image("b.png", make_noise((48, 64, 3))))
    assert np.array_equal(load_image("b.derained.png"), load_derainer("fast")(make_noise((48, 64, 3))))


def test_low_strength_and_small_mask_are_not_unchanged(run):
    mask = np.zeros_like(MASK)
    mask[20:24, 30:34] = 255
    source = save_image("a.jpg", make_rainy_image(), quality=95)
    for options in (["--strength", 0.02], ["--mask", save_image("mask.png", mask)]):
        record = parse_records(run(source, "--json", "--overwrite", *options).out)["a.jpg"]
        assert record["status"] == "done" and 0 < record["mean_change"] < change.MAX_MEAN_CHANGE


@pytest.mark.parametrize("copy_bytes", [2**30, 2**19])
def test_one_streak_in_large_image_is_not_negligible(monkeypatch, copy_bytes):
    monkeypatch.setattr(change, "_MAX_COPY_BYTES", copy_bytes)
    image = np.full((600, 800, 3), 100, np.uint8)
    meter = ChangeMeter(image)
    image[100:250, 47:50] -= 50
    mean_change, is_negligible = meter.measure(1)
    assert mean_change == pytest.approx(50 * 450 / (600 * 800), rel=0.05) and not is_negligible


@given(
    st.tuples(st.integers(1, 50), st.integers(1, 50), st.sampled_from([1, 3])),
    st.sampled_from([(np.uint8, 255), (np.uint16, 65535), (np.float32, 1)]),
    st.integers(1, 8),
)
def test_mean_change_is_mean_absolute_difference(shape, sample_type, orientation):
    dtype, max_value = sample_type
    image, result = make_noise(shape, dtype), make_noise(shape, dtype, seed=1)
    expected = np.abs(image.astype(float) - result).mean() * 255 / max_value
    meter = ChangeMeter(get_upright_view(image, orientation))
    assert meter.measure(0) == (0, True)
    image[...] = result
    assert meter.measure(1)[0] == pytest.approx(expected, rel=1e-4)


def test_concurrent_images_and_blocks_match_one_thread(derain):
    for index in range(6):
        save_image(f"in/{index}.png", make_rainy_image(40 + index, 50))
    save_image("in/3.tif", make_rainy_image(1030, 760))
    Path("in/2.png").write_bytes(Path("in/2.png").read_bytes()[:200])
    outputs = []
    for threads in (1, 3):
        lines = derain(
            "run", "in", "-o", threads, "-m", "fast", "--threads", threads, "--strength", 0.7, status=1
        ).out
        outputs.append([(Path(line).name, np.array(Image.open(line), int)) for line in lines.splitlines()])
    assert len(outputs[0]) == 6
    for (name, expected), (other_name, actual) in zip(*outputs, strict=True):
        assert name == other_name and np.abs(actual - expected).max() <= 1
