import io
import struct
from pathlib import Path

import av
import numpy as np
import pillow_heif
import pytest
import pyvips
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from image_files import (
    ICC_PROFILE,
    TAG,
    convert_file,
    encode_image,
    load_with_vips,
    make_camera_exif,
    make_xmp,
    read_image,
    save_with_vips,
)
from PIL import Image, ImageCms
from samples import compute_distance, load_image, make_noise, make_rainy_image, save_image

from derain.errors import DerainError

COLOR = (100, 110, 120)


def pack_box(kind, *parts):
    return (8 + sum(map(len, parts))).to_bytes(4) + kind + b"".join(parts)


def encode_with_ffmpeg(path, codec, pixels, pixel_format, **options):
    frame = av.VideoFrame.from_ndarray(pixels, "rgba" if pixels.shape[2] == 4 else "rgb24")
    encoder = av.CodecContext.create(codec, "w")
    encoder.width, encoder.height, encoder.pix_fmt = frame.width, frame.height, pixel_format
    encoder.options = options
    packets = encoder.encode(frame.reformat(format=pixel_format, dst_color_range="MPEG")) + encoder.encode()
    Path(path).write_bytes(b"".join(map(bytes, packets)))


def write_grid_avif(path, tiles):
    """Write one row of 64 x 64 tiles, which are not marked as hidden."""
    files = [encode_image("AVIF", tile, quality=95) for tile in tiles]
    items = [struct.pack(">3xBHH", len(tiles) - 1, 64 * len(tiles), 64)]
    items += [data[data.index(b"mdat") + 4 :] for data in files]
    tile_ids, offsets = range(2, len(items) + 1), np.cumsum([0, *map(len, items)])
    locations = [
        struct.pack(">4H2I", index + 1, 1, 0, 1, offsets[index], len(item))
        for index, item in enumerate(items)
    ]
    infos = [pack_box(b"infe", struct.pack(">B3xH2x4sx", 2, 1, b"grid"))]
    infos += [pack_box(b"infe", struct.pack(">B3xH2x4sx", 2, item, b"av01")) for item in tile_ids]
    sizes = [pack_box(b"ispe", struct.pack(">4xII", width, 64)) for width in (64 * len(tiles), 64)]
    codec = pack_box(b"av1C", files[0][files[0].index(b"av1C") + 4 :][:4])
    associations = [
        struct.pack(">HBB", 1, 1, 1),
        *(struct.pack(">H3B", item, 2, 2, 0x83) for item in tile_ids),
    ]
    meta = [
        pack_box(b"hdlr", struct.pack("8x4s13x", b"pict")),
        pack_box(b"pitm", struct.pack(">4xH", 1)),
        pack_box(b"iloc", struct.pack(">B3xBxH", 1, 0x44, len(items)), *locations),
        pack_box(b"iinf", struct.pack(">4xH", len(items)), *infos),
        pack_box(
            b"iref", bytes(4), pack_box(b"dimg", struct.pack(f">{len(tiles) + 2}H", 1, len(tiles), *tile_ids))
        ),
        pack_box(
            b"iprp",
            pack_box(b"ipco", *sizes, codec),
            pack_box(b"ipma", len(items).to_bytes(8), *associations),
        ),
        pack_box(b"idat", *items),
    ]
    Path(path).write_bytes(
        pack_box(b"ftyp", b"avif\0\0\0\0avifmif1miaf") + pack_box(b"meta", bytes(4), *meta)
    )


@pytest.mark.parametrize("channel_count", [3, 4])
@pytest.mark.parametrize("extension", ["webp", "avif"])
def test_lossless_webp_and_avif_stay_lossless(extension, channel_count):
    save_with_vips(f"a.{extension}", make_noise((33, 47, channel_count)), lossless=True)
    convert_file(f"a.{extension}", f"b.{extension}")
    assert np.array_equal(load_with_vips(f"b.{extension}"), load_with_vips(f"a.{extension}"))


def test_lossless_heic_stays_lossless():
    convert_file(
        save_image("a.heic", make_noise((64, 64, 3)), quality=-1, chroma=444, matrix_coefficients=0), "b.heic"
    )
    assert np.array_equal(load_image("b.heic"), make_noise((64, 64, 3)))


def test_tiled_heic_round_trips():
    convert_file(
        save_image("a.heic", make_rainy_image(66, 1101), exif=make_camera_exif().tobytes(), quality=90),
        "b.heic",
    )
    assert compute_distance(load_image("b.heic"), load_image("a.heic")).mean() < 2
    assert Image.open("b.heic").getexif()[TAG.Make] == "Acme"
    assert read_image("b.heic").pixels.shape == (66, 1101, 3)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("channel_count", [1, 3])
def test_float_tiff_stays_float(channel_count, order):
    pixels = make_noise((150, 30, channel_count), np.float32).squeeze()
    tifffile.imwrite("a.tif", pixels, byteorder=order, photometric="rgb" if channel_count == 3 else None)
    convert_file("a.tif", "b.tif")
    assert np.array_equal(load_with_vips("b.tif"), pixels)
    convert_file("a.tif", "b.png")
    assert compute_distance(load_with_vips("b.png") / 65535, pixels).max() < 1e-4


def test_ten_bit_avif_and_heic_keep_their_depth():
    pixels = make_rainy_image(64, 64).astype(np.uint16) * 257
    save_with_vips("a.avif", pixels, bitdepth=10, Q=90)
    pillow_heif.from_bytes("RGB;16", (64, 64), pixels.tobytes()).save("a.heic", quality=90)
    convert_file("a.avif", "b.avif")
    convert_file("a.heic", "b.heic")
    assert pyvips.Image.new_from_file("b.avif").get("bits-per-sample") == 10
    heic = pillow_heif.open_heif("b.heic", convert_hdr_to_8bit=False)
    assert heic.info["bit_depth"] == 10
    for output in (load_with_vips("b.avif"), np.array(heic)):
        assert compute_distance(output, pixels).mean() < 3 * 257


@pytest.mark.parametrize("extension", ["jpg", "png", "tif", "avif", "heic", "bmp"])
def test_gray_stays_gray(extension):
    convert_file(save_image(f"a.{extension}", make_rainy_image()[..., 1]), f"b.{extension}")
    assert Image.open(f"b.{extension}").mode == "L"
    assert compute_distance(load_image(f"b.{extension}"), load_image(f"a.{extension}")).mean() < 2


@pytest.mark.parametrize(
    ("mode", "extension", "options"),
    [
        ("P", "png", {}),
        ("P", "png", {"transparency": 3}),
        ("P", "tif", {}),
        ("P", "bmp", {}),
        ("1", "png", {}),
        ("1", "bmp", {}),
        ("CMYK", "jpg", {"quality": 98}),
        ("CMYK", "tif", {}),
    ],
)
def test_palette_and_cmyk_keep_their_colors(mode, extension, options):
    source, output = f"a.{extension}", f"b.{extension}"
    Image.fromarray(make_rainy_image()).convert(mode).save(source, **options)
    convert_file(source, output)
    assert compute_distance(load_image(output, "RGBA"), load_image(source, "RGBA")).mean() <= (
        1.5 if extension == "jpg" else 0
    )


def test_cmyk_is_converted_through_its_profile():
    pyvips.Image.new_from_array(make_rainy_image(), interpretation="srgb").icc_transform(
        "cmyk"
    ).write_to_file("a.tif")
    convert_file("a.tif", "b.tif")
    source = Image.open("a.tif")
    profiles = io.BytesIO(source.info["icc_profile"]), io.BytesIO(ICC_PROFILE)
    expected = ImageCms.profileToProfile(source, *profiles, ImageCms.Intent.RELATIVE_COLORIMETRIC, "RGB")
    assert compute_distance(load_image("b.tif"), np.array(expected)).mean() < 2


def test_jpeg_is_saved_at_quality_95():
    convert_file(save_image("a.jpg", quality=40), "b.jpg")
    assert Image.open("b.jpg").quantization == Image.open(save_image("c.jpg", quality=95)).quantization


@pytest.mark.parametrize("source", ["a.avif", "a.heic", "deep.heic"])
def test_premultiplied_alpha_keeps_its_color(source):
    premultiplied = np.full((64, 64, 4), (50, 55, 60, 128), np.uint8)
    if source == "a.avif":
        save_image(
            source, np.full((64, 64, 4), (*COLOR, 128), np.uint8), alpha_premultiplied=True, quality=100
        )
    else:
        mode, samples = (
            ("RGBa", premultiplied) if source == "a.heic" else ("RGBa;16", premultiplied * np.uint16(257))
        )
        pillow_heif.from_bytes(mode, (64, 64), samples.tobytes()).save(source, quality=-1, chroma=444)
    for output in (f"b{Path(source).suffix}", "b.png"):
        convert_file(source, output)
        assert compute_distance(load_image(output, "RGBA")[30, 40], np.array([*COLOR, 128])).max() <= 3


@pytest.mark.parametrize(("extension", "bit_depth"), [("avif", 8), ("heic", 8), ("heic", 10)])
def test_limited_range_gray_is_expanded(extension, bit_depth):
    samples = np.tile(np.linspace(16, 235, 64).round().astype(np.uint8), (64, 1))
    source, deep_samples = Path(f"a.{extension}"), samples * np.uint16(256)
    if extension == "heic":
        mode, data = ("L", samples) if bit_depth == 8 else ("I;16", deep_samples)
        pillow_heif.options.SAVE_HDR_TO_12_BIT = False
        pillow_heif.from_bytes(mode, (64, 64), data.tobytes()).save(source, quality=-1, full_range_flag=0)
    else:
        Image.fromarray(samples).save(source, quality=100, range="limited")
        samples = load_image(
            source
        )  # Pillow compresses the range when it encodes, and expands it when it decodes
    expected = samples if extension == "avif" else (samples - 16.0) * 255 / 219
    convert_file(source, f"b.{extension}")
    assert (
        compute_distance(
            load_image(f"b.{extension}").astype(float) / (1 if bit_depth == 8 else 257), expected
        ).max()
        < 3
    )


def test_grid_avif_is_one_image():
    write_grid_avif("a.avif", np.hsplit(make_rainy_image(64, 128), 2))
    assert convert_file("a.avif", "b.avif") == ""
    assert compute_distance(load_image("b.avif"), make_rainy_image(64, 128)).mean() < 4


@given(
    dtype=st.sampled_from([np.uint8, np.uint16]),
    color_count=st.sampled_from([1, 3]),
    sample_types=st.sampled_from([[0], [0, 0], [1], [2], [1, 0], [0, 2], [0, 1, 0], [2, 2]]),
    order=st.sampled_from("<>"),
)
def test_tiff_extra_samples_round_trip(dtype, color_count, sample_types, order):
    samples = make_noise((130, 9, color_count + len(sample_types)), dtype)
    if 1 in sample_types:
        alpha = samples[..., color_count + sample_types.index(1), None]
        samples[..., :color_count] = np.minimum(samples[..., :color_count], alpha)
    photometric = "rgb" if color_count == 3 else "minisblack"
    tifffile.imwrite("a.tif", samples, photometric=photometric, extrasamples=sample_types, byteorder=order)
    assert convert_file("a.tif", "b.tif") == ""
    with tifffile.TiffFile("b.tif") as output:
        assert list(output.pages[0].extrasamples) == sample_types
        assert output.pages[0].photometric.name.lower() == photometric
        assert np.array_equal(output.asarray(), samples)


def test_tiff_extra_channel_is_not_alpha():
    tifffile.imwrite(
        "a.tif", np.dstack([make_rainy_image(), make_noise((48, 64))]), photometric="rgb", extrasamples=[0]
    )
    assert "extra channels" in convert_file("a.tif", "b.png")
    assert np.array_equal(load_image("b.png"), make_rainy_image())


@pytest.mark.parametrize(("dtype", "scale"), [(np.uint8, 1), (np.uint16, 257), (np.float32, 1 / 255)])
def test_tiff_associated_alpha_is_unpremultiplied(dtype, scale):
    samples = (np.full((8, 8, 4), (50, 55, 60, 128)) * scale).astype(dtype)
    tifffile.imwrite("a.tif", samples, photometric="rgb", extrasamples=[1])
    convert_file("a.tif", "b.png")
    assert compute_distance(load_image("b.png")[0, 0], np.array([*COLOR, 128])).max() <= 1


@pytest.mark.parametrize("has_alpha", [False, True])
def test_16_bit_lab_keeps_its_depth(has_alpha):
    samples = np.zeros((1, 1000, 3 + has_alpha), np.uint16)
    samples[..., 0] = np.linspace(0, 65535, 1000)
    samples[..., 3:] = 50000
    image = pyvips.Image.new_from_array(samples, interpretation="rgb16")
    data = image.tiffsave_buffer()
    rgb_tag, lab_tag = (struct.pack("<HHIH", TAG.PhotometricInterpretation, 3, 1, value) for value in (2, 8))
    Path("a.tif").write_bytes(data.replace(rgb_tag, lab_tag))
    convert_file("a.tif", "b.tif")
    output = tifffile.imread("b.tif").reshape(samples.shape)
    assert output.dtype == np.uint16 and len(np.unique(output[..., 1])) > 900
    assert output[0, 500, :3] / 257 == pytest.approx([119] * 3, abs=1)  # L* = 50
    assert np.array_equal(output[..., 3:], samples[..., 3:])


@pytest.mark.parametrize("layout", ["thumbnail last", "thumbnail first", "SubIFD"])
def test_tiff_thumbnail_is_skipped(layout):
    pages = [(make_rainy_image(), 0), (make_rainy_image(12, 16), 1)][
        :: -1 if layout == "thumbnail first" else 1
    ]
    with tifffile.TiffWriter("a.tif") as writer:
        writer.write(pages[0][0], subfiletype=pages[0][1], subifds=int(layout == "SubIFD"), software="Acme")
        writer.write(pages[1][0], subfiletype=pages[1][1], software=False)
    assert convert_file("a.tif", "b.tif") == ""
    with tifffile.TiffFile("b.tif") as output:
        (page,) = output.pages
        assert (
            np.array_equal(page.asarray(), make_rainy_image())
            and not page.subifds
            and page.software == "Acme"
        )


def test_ultra_hdr_jpeg_with_full_size_rgb_gain_map_is_one_image():
    gain_map = Image.fromarray(255 - make_rainy_image())
    packet = make_xmp(b' xmlns:hdrgm="http://ns.adobe.com/hdr-gain-map/1.0/" hdrgm:Version="1.0"')
    gain_map.encoderinfo = {"xmp": packet}
    save_image("a.jpg", format="MPO", save_all=True, append_images=[gain_map], xmp=packet, quality=95)
    assert "gain map" in convert_file("a.jpg", "b.jpg")
    assert b"MPF\0" not in Path("b.jpg").read_bytes()
    assert compute_distance(load_image("b.jpg"), make_rainy_image()).mean() < 4


@given(st.tuples(st.integers(1, 9), st.integers(1, 9), st.integers(1, 4)))
def test_bmp_round_trips_pixels_and_profile(shape):
    pixels = make_noise(shape)
    save_image(
        "a.png",
        pixels[..., 0] if shape[2] == 1 else pixels,
        icc_profile=ICC_PROFILE if shape[2] > 2 else None,
    )
    assert convert_file("a.png", "b.bmp") + convert_file("b.bmp", "c.png") == ""
    with av.open("b.bmp") as container:
        assert np.array_equal(next(container.decode()).to_ndarray(format="rgba"), load_image("a.png", "RGBA"))
    assert np.array_equal(load_image("c.png", "RGBA"), load_image("a.png", "RGBA"))
    assert Image.open("c.png").info.get("icc_profile") == Image.open("a.png").info.get("icc_profile")


@pytest.mark.parametrize("compression", ["raw", "lzw"])
@pytest.mark.parametrize("pixel_format", ["yuv444p", "yuv420p"])
def test_ycbcr_tiff_keeps_its_colors(pixel_format, compression):
    pixels = np.repeat(np.array([[COLOR, (200, 40, 30), (20, 60, 220)]], np.uint8), 16, axis=1).repeat(8, 0)
    encode_with_ffmpeg("a.tif", "tiff", pixels, pixel_format, compression_algo=compression)
    assert convert_file("a.tif", "b.tif") == ""
    assert compute_distance(load_image("b.tif")[:, 8::16], pixels[:, 8::16]).max() <= 3


def test_full_range_ycbcr_tiff_keeps_its_colors():
    Image.fromarray(make_rainy_image()).convert("YCbCr").save("a.tif")
    convert_file("a.tif", "b.tif")
    assert compute_distance(load_image("b.tif"), make_rainy_image()).max() <= 3


def test_icc_lab_tiff_is_rejected():
    tifffile.imwrite("a.tif", make_rainy_image(), photometric="icclab")
    with pytest.raises(DerainError, match="ICCLab"):
        read_image("a.tif")


def test_bmp_keeps_alpha_that_has_no_mask():
    pixels = np.dstack([make_rainy_image(), make_noise((48, 64))])
    encode_with_ffmpeg("a.bmp", "bmp", pixels, "bgra")
    assert np.array_equal(read_image("a.bmp").pixels, pixels)
    pixels[..., 3] = 0
    encode_with_ffmpeg("a.bmp", "bmp", pixels, "bgra")
    assert np.array_equal(read_image("a.bmp").pixels, make_rainy_image())
