import errno
import io
import struct
import sys
import warnings
import zlib
from pathlib import Path

import numpy as np
import pytest
import pyvips
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from image_files import PILLOW_FORMATS, TAG, convert_file, encode_image, read_image
from PIL import Image
from samples import list_files, make_noise, make_rainy_image, save_image

from derain.errors import DerainError
from derain.media.formats import IMAGE_FORMATS, JPEG, PNG, detect_format, get_unsupported_media_reason
from derain.media.image.decoded import DecodedImage
from derain.media.image.jpeg import normalize_header
from derain.media.image.reader import ImageReader
from derain.media.image.writer import write_image


@pytest.fixture
def run(derain):
    return lambda *arguments, **options: derain("run", "-m", "fast", *arguments, **options)


def write_raw_file(path, *, is_dng):
    """Write an RGB thumbnail, with a color filter array in its SubIFD."""
    with tifffile.TiffWriter(path) as writer:
        writer.write(
            make_rainy_image(16, 24), subifds=1, extratags=[(TAG.DNGVersion, "B", 4, (1, 4, 0, 0))] * is_dng
        )
        writer.write(make_noise((64, 96), np.uint16), photometric="minisblack" if is_dng else "cfa")


@pytest.mark.parametrize("extension", ["png", "webp", "tif", "avif", "heic", "mpo"])
def test_multiframe_file_is_rejected(run, extension):
    source = save_image(
        f"a.{extension}", save_all=True, append_images=[Image.fromarray(255 - make_rainy_image())]
    )
    assert "several frames" in run(source, status=1).err
    assert list_files(".") == [source.name]


def test_mpf_preview_is_not_a_second_frame():
    save_image(
        "a.jpg", format="MPO", save_all=True, append_images=[Image.fromarray(make_rainy_image(12, 16))]
    )
    convert_file("a.jpg", "b.jpg")
    assert Image.open("b.jpg").format == "JPEG"


@pytest.mark.parametrize("extension", [*PILLOW_FORMATS, "bmp"])
@pytest.mark.parametrize("fraction", [0, 0.02, 0.7])
def test_truncated_file_gives_one_line_error(run, extension, fraction):
    source = save_image(f"a.{extension}", make_noise((96, 96, 3)))
    source.write_bytes(source.read_bytes()[: int(fraction * source.stat().st_size)])
    (line,) = run(source, status=1).err.splitlines()
    assert line.startswith(f"derain: a.{extension}: ")
    assert ("truncated" if fraction else "empty") in line
    assert list_files(".") == [source.name]


@pytest.mark.parametrize(
    "add_quirk",
    [
        lambda data: data.replace(b"\xff\xdb", b"\0\0\0\xff\xdb", 1),
        lambda data: data[:-2] + b"\1" * 20 + data[-2:],
        lambda data: data.replace(b"\x11\0\x3f\0", b"\x11\0\0\0", 1),
        lambda data: data.replace(b"JFIF\0\1", b"JFIF\0\3", 1),
        lambda data: data + b"trailer",
    ],
    ids=["padded header", "padded end", "scan parameters", "version", "trailer"],
)
def test_harmless_jpeg_quirk_is_accepted_and_hides_no_corruption(add_quirk):
    data = save_image("clean.jpg").read_bytes()
    assert add_quirk(data) != data
    Path("a.jpg").write_bytes(add_quirk(data))
    assert np.array_equal(read_image("a.jpg").pixels, read_image("clean.jpg").pixels)
    Path("b.jpg").write_bytes(add_quirk(data)[:-300])
    with pytest.raises(DerainError, match="truncated JPEG: premature end"):
        read_image("b.jpg")
    Path("c.jpg").write_bytes(add_quirk(data[:-300] + data[-2:]))
    with pytest.raises(DerainError, match="corrupt"):
        read_image("c.jpg")


@given(st.booleans(), st.sampled_from([b"\xdb", b"\xc4", b"\xda"]), st.integers(1, 9))
def test_normalize_header_removes_padding(progressive, marker, padding):
    exif = Image.Exif()
    exif[TAG.MakerNote] = b"\xff\xd8\xff\xc0\xff\xda"  # markers, as in a thumbnail
    data = encode_image("JPEG", progressive=progressive, exif=exif)
    index = data.index(b"\xff" + marker, data.index(b"\xff\xdb"))
    assert normalize_header(data[:index] + bytes(padding) + data[index:]) == data


def test_jpeg_errors_are_independent_of_concurrent_files(run):
    data = save_image("clean.jpg", make_noise((96, 96, 3))).read_bytes()
    padded = data.replace(b"\xff\xdb", b"\0\0\0\xff\xdb", 1)
    Path("batch").mkdir()
    contents = [padded, padded, padded[:-300], padded, padded, data[:2000] + data[-2:]] * 40
    for index, content in enumerate(contents):
        Path(f"batch/{index:03}.jpg").write_bytes(content)
    errors = run("batch", "-o", "out", status=1).err
    assert list_files("out") == [f"{index:03}.jpg" for index in range(240) if index % 3 < 2]
    assert errors.count("corrupt or truncated") == 80 and "memory" not in errors


def test_missing_and_unknown_files_are_named_with_the_cause(run):
    Path("notes.jpg").write_text("plain text")
    save_image("shot.dng", format="TIFF")
    assert run("gone.jpg", status=1).err == "derain: gone.jpg: no such file or directory\n"
    assert run("notes.jpg", status=1).err.startswith("derain: notes.jpg: not an image")
    assert "raw file" in run("shot.dng", status=1).err
    assert "\\x1b" in run("\x1b[2J.jpg", status=1).err


@pytest.mark.parametrize("is_dng", [True, False])
def test_camera_raw_is_rejected_by_content(run, monkeypatch, is_dng):
    write_raw_file("a.tif", is_dng=is_dng)
    assert "camera raw" in run("a.tif", status=1).err
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(Path("a.tif").read_bytes())))
    )
    assert "camera raw" in run("-", "-o", "b.png", status=1).err
    assert list_files(".") == ["a.tif"]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a", b"II*\0\x10\0\0\0CR\2\0", "camera raw"),
        ("a", b"\0\0\0\x18ftypcrx ", "camera raw"),
        ("a.RAF", b"?", "camera raw"),
        ("a.jpg", b"GIF89a", "GIF"),
        ("a.jxl", b"\xff\x0a", "JPEG XL"),
        ("a", b"8BPS\0\1", "Photoshop"),
    ],
)
def test_unsupported_media_has_a_reason(name, content, expected):
    Path(name).write_bytes(content)
    assert expected in get_unsupported_media_reason(Path(name))
    with pytest.raises(DerainError, match=expected):
        detect_format(Path(name))


def test_only_media_has_an_unsupported_reason():
    for name in ("a.txt", "a.wmv"):
        Path(name).write_text("BMW and other words")
    assert get_unsupported_media_reason(Path("a.txt")) is None
    assert ".wmv" in get_unsupported_media_reason(Path("a.wmv"))


def test_oversized_image_is_rejected_from_its_header(run):
    data = bytearray(encode_image("PNG"))
    data[16:24] = struct.pack(">II", 60000, 60000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    Path("a.png").write_bytes(data)
    assert "60000x60000 is past the limit of 500 megapixels" in run("a.png", status=1).err


def test_200_megapixel_jpeg_opens_without_warnings():
    pyvips.Image.black(16320, 12240).jpegsave("a.jpg")
    with warnings.catch_warnings(action="error"):
        assert ImageReader(Path("a.jpg"), JPEG).read().pixels.shape == (12240, 16320, 1)


@pytest.mark.parametrize("extension", [*PILLOW_FORMATS, "bmp"])
def test_pillow_pixel_limit_does_not_apply(monkeypatch, extension):
    source = save_image(f"a.{extension}", make_rainy_image()[..., 0])
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    convert_file(source, f"b.{extension}")
    assert Image.MAX_IMAGE_PIXELS == 10
    assert read_image(f"b.{extension}").pixels.shape[:2] == (48, 64)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("target", IMAGE_FORMATS, ids=lambda target: target.name)
def test_full_disk_raises_enospc(target):
    with pytest.raises(OSError) as raised:
        write_image(DecodedImage(make_noise((96, 96, 3)), PNG), Path("/dev/full"), target)
    assert raised.value.errno == errno.ENOSPC


@pytest.mark.parametrize(
    ("extension", "operation", "detail"),
    [
        (
            "avif",
            "heifsave_buffer",
            "heif: Initialization problem: av1_create_context_and_bufferpool() failed",
        ),
        ("webp", "webpsave_buffer", "webpsave: unable to encode"),
        ("jpg", "jpegsave_buffer", "VipsJpeg: Insufficient memory (case 4)"),
    ],
)
def test_encoder_allocation_failure_raises_memory_error(monkeypatch, extension, operation, detail):
    def fail(*arguments, **options):
        raise pyvips.Error(f"unable to call {operation}", detail)

    monkeypatch.setattr(pyvips.Image, operation, fail, raising=False)
    with pytest.raises(MemoryError):
        convert_file(save_image("a.png"), f"b.{extension}")


def test_corrupt_avif_header_is_not_a_memory_error():
    data = encode_image("AVIF", make_rainy_image(16, 16))
    Path("a.avif").write_bytes(data[:100] + b"\0\0\0\0\0\4" + data[106:])
    with pytest.raises(DerainError, match="corrupt or truncated AVIF"):
        read_image("a.avif")


def test_heic_without_its_extra_names_the_install_command(run, monkeypatch):
    save_image("a.heic")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    assert "pip install '.[heic]'" in run("a.heic", status=1).err


def test_transparency_into_jpeg_is_rejected(run):
    assert "transparency" in run(save_image("a.png", make_noise((9, 9, 4))), "-o", "b.jpg", status=1).err
