import hashlib
import io
import struct
import zlib
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from image_files import (
    ICC_PROFILE,
    PILLOW_FORMATS,
    TAG,
    XMP_PREFIX,
    convert_file,
    encode_image,
    get_exif_block,
    list_png_chunks,
    make_camera_exif,
    make_xmp,
    read_image,
    write_jpeg,
    write_png,
)
from PIL import ExifTags, Image, ImageCms, ImageOps, IptcImagePlugin, PngImagePlugin
from samples import compute_distance, make_rainy_image, save_image

from derain.errors import DerainError

APP1, APP2, APP13, COM = 0xE1, 0xE2, 0xED, 0xFE
THUMBNAIL = encode_image("JPEG", make_rainy_image(16, 16))
LENS_NAME = b"TEST LENS 12-60/F3.5\0"
NOTE_OFFSET, LENS_OFFSET = 2000, 2018
IPTC = b"\x1c\x02\x19\0\x04rain\x1c\x02\x74\0\x04Test"
EXTENSION_PREFIX = b"http://ns.adobe.com/xmp/extension/\0"


def make_exif_block(order, orientation=1):
    """IFD0, the EXIF IFD, IFD1, a thumbnail, and then a maker note that holds an absolute offset."""

    def pack_ifd(entries, next_offset=0):
        rows = [
            struct.pack(order + ("HHIH2x" if kind == 3 else "HHII"), tag, kind, count, value)
            for tag, kind, count, value in entries
        ]
        return struct.pack(order + "H", len(rows)) + b"".join(rows) + struct.pack(order + "I", next_offset)

    note = pack_ifd([(6, 2, len(LENS_NAME), LENS_OFFSET)]) + LENS_NAME
    parts = {
        0: (b"II" if order == "<" else b"MM") + struct.pack(order + "HI", 42, 8),
        8: pack_ifd([(274, 3, 1, orientation), (TAG.Rating, 3, 1, 4), (0x8769, 4, 1, 100)], 200),
        100: pack_ifd([(0x9211, 4, 1, 7), (TAG.MakerNote, 7, len(note), NOTE_OFFSET), (0xA002, 4, 1, 64)]),
        200: pack_ifd([(513, 4, 1, 300), (514, 4, 1, len(THUMBNAIL))]),
        300: THUMBNAIL,
        NOTE_OFFSET: note,
    }
    block = b""
    for offset, part in parts.items():
        block = block.ljust(offset, b"\0") + part
    return block


def make_resource(identifier, data):
    return b"8BIM" + struct.pack(">H2xI", identifier, len(data)) + data + bytes(len(data) % 2)


def make_raw_profile(name, data):
    text = f"\n{name}\n{len(data):8}\n{data.hex()}\n".encode()
    return b"zTXt", f"Raw profile type {name}\0\0".encode() + zlib.compress(text)


def make_extended_xmp_segments(extension):
    guid = hashlib.md5(extension).hexdigest().upper().encode()
    packet = make_xmp(b' xmlns:xmpNote="http://ns.adobe.com/xmp/note/" xmpNote:HasExtendedXMP="%s"' % guid)
    parts = [
        EXTENSION_PREFIX + guid + struct.pack(">II", len(extension), start) + extension[start : start + 60000]
        for start in range(0, len(extension), 60000)
    ]
    return [(APP1, XMP_PREFIX + packet), *((APP1, part) for part in reversed(parts))]


def read_extended_xmp(path):
    payloads = [body for _, body in Image.open(path).applist if body.startswith(EXTENSION_PREFIX)]
    extension = b"".join(body[75:] for body in payloads)
    assert hashlib.md5(extension).hexdigest().upper().encode() in Image.open(path).info["xmp"]
    return extension


@pytest.mark.parametrize("target", PILLOW_FORMATS)
@pytest.mark.parametrize("extension", PILLOW_FORMATS)
def test_metadata_and_orientation_survive_every_conversion(extension, target):
    exif, options = make_camera_exif(6), {"xmp": make_xmp()}
    if extension == "tif":
        options = {"tiffinfo": {700: make_xmp(), **exif}}
    elif extension == "png":
        options = {"pnginfo": PngImagePlugin.PngInfo()}
        options["pnginfo"].add_itxt("XML:com.adobe.xmp", make_xmp())
    source = save_image(f"a.{extension}", exif=exif.tobytes(), icc_profile=ICC_PROFILE, quality=95, **options)
    assert convert_file(source, f"b.{target}") == ""
    output = Image.open(f"b.{target}")
    assert output.format == PILLOW_FORMATS[target]
    exif = output.getexif()
    assert exif[TAG.Make] == "Acme"
    assert exif.get_ifd(ExifTags.IFD.Exif)[TAG.DateTimeOriginal] == "2020:01:02 03:04:05"
    assert exif.get_ifd(ExifTags.IFD.GPSInfo)[2] == (52, 30, 0)
    assert output.info["icc_profile"] == ICC_PROFILE
    assert b"rainy day" in output.info["xmp"]
    assert (
        compute_distance(np.array(ImageOps.exif_transpose(output)), np.rot90(make_rainy_image(), -1)).mean()
        < 4
    )


@pytest.mark.parametrize("intermediate", [*PILLOW_FORMATS, "bmp"])
@pytest.mark.parametrize("extension", ["jpg", "png", "tif", "bmp"])
def test_dpi_survives_round_trip(extension, intermediate):
    convert_file(save_image(f"a.{extension}", dpi=(300, 150)), f"b.{intermediate}")
    convert_file(f"b.{intermediate}", f"c.{extension}")
    dpi = Image.open(f"c.{extension}").info["dpi"]
    assert [float(value) for value in dpi] == pytest.approx([300, 150], abs=0.1)


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("target", PILLOW_FORMATS)
def test_maker_note_keeps_its_offset_and_thumbnail_is_erased(target, order, orientation):
    write_jpeg("a.jpg", (APP1, b"Exif\0\0" + make_exif_block(order, orientation)))
    assert convert_file("a.jpg", f"b.{target}") + convert_file(f"b.{target}", f"c.{target}") == ""
    convert_file(f"c.{target}", "d.jpg")
    for path in (f"b.{target}", f"c.{target}", "d.jpg"):
        block, exif = get_exif_block(path), Image.open(path).getexif()
        assert block[LENS_OFFSET:].startswith(LENS_NAME)
        assert struct.pack(order + "HHII", TAG.MakerNote, 7, 18 + len(LENS_NAME), NOTE_OFFSET) in block
        assert THUMBNAIL[-60:] not in block and not exif.get_ifd(ExifTags.IFD.IFD1)
        assert exif[TAG.Rating] == 4 and exif.get_ifd(ExifTags.IFD.Exif)[TAG.ImageNumber] == 7
        expected_width = 48 if orientation == 6 and target != "jpg" else 64
        assert exif.get_ifd(ExifTags.IFD.Exif)[TAG.ExifImageWidth] == expected_width


def test_jpeg_segments_are_copied_byte_for_byte():
    segments = [
        (APP1, make_camera_exif(6).tobytes()),
        (APP1, XMP_PREFIX + make_xmp()),
        (APP13, b"Photoshop 3.0\0" + make_resource(0x404, IPTC)),
        (0xEC, b"Ducky\0\1"),
        (COM, "雨 café".encode()),
        (COM, b"second \xe9"),
    ]
    assert convert_file(write_jpeg("a.jpg", *segments), "b.jpg") == ""
    assert Image.open("b.jpg").applist == Image.open("a.jpg").applist
    assert "JPEG segment APP12" in convert_file("a.jpg", "b.png")
    assert (b"tEXt", b"Comment\0second \xe9") in list_png_chunks("b.png")


@given(
    st.lists(st.tuples(st.integers(0, 230), st.integers(0, 255)), max_size=6), st.sampled_from(["jpg", "tif"])
)
def test_corrupt_exif_does_not_fail_the_image(edits, target):
    block = bytearray(make_exif_block("<"))
    for index, value in edits:
        block[index] = value
    convert_file(write_jpeg("a.jpg", (APP1, b"Exif\0\0" + block)), f"b.{target}")
    assert sorted(read_image(f"b.{target}").pixels.shape) == [3, 48, 64]


def test_iptc_and_comment_are_carried_or_named():
    resources = b"Photoshop 3.0\0" + make_resource(0x404, IPTC)
    write_jpeg("a.jpg", (APP13, resources), (COM, "雨 café".encode()))
    assert convert_file("a.jpg", "b.png") + convert_file("b.png", "c.jpg") == ""
    assert Image.open("b.png").text["Comment"] == "雨 café"
    assert IPTC.hex() in Image.open("b.png").text["Raw profile type iptc"].replace("\n", "")
    assert Image.open("c.jpg").applist[1:] == Image.open("a.jpg").applist[1:]
    assert convert_file("a.jpg", "b.tif") == "moved to EXIF: comment to ImageDescription"
    assert tifffile.TiffFile("b.tif").pages[0].description == "雨 café"
    convert_file("b.tif", "d.jpg")
    assert IptcImagePlugin.getiptcinfo(Image.open("d.jpg")) == {(2, 25): b"rain", (2, 116): b"Test"}
    assert "cannot hold it: IPTC" in convert_file("a.jpg", "b.webp")
    assert "cannot hold it: comment, IPTC" in convert_file("a.jpg", "b.bmp")


def test_extended_xmp_is_kept_merged_and_split():
    description = b"<dc:description>%s</dc:description>" % (b"x" * 70000)
    extension = make_xmp(elements=description)
    write_jpeg("a.jpg", *make_extended_xmp_segments(extension))
    assert convert_file("a.jpg", "b.jpg") + convert_file("a.jpg", "b.webp") == ""
    assert read_extended_xmp("b.jpg") == extension
    merged = Image.open("b.webp").info["xmp"]
    assert b"HasExtendedXMP" not in merged
    assert len(ElementTree.fromstring(merged).find(".//{*}description").text) == 70000
    convert_file("b.webp", "c.jpg")
    assert read_extended_xmp("c.jpg") == merged


def test_embedded_original_is_removed_from_extended_xmp():
    original = b' xmlns:GImage="http://ns.google.com/photos/1.0/image/" GImage:Data="%s"' % (b"A" * 70000)
    write_jpeg("a.jpg", *make_extended_xmp_segments(make_xmp(original)))
    assert convert_file("a.jpg", "b.jpg") == "dropped: embedded original image"
    assert read_extended_xmp("b.jpg") == make_xmp()


@pytest.mark.parametrize(
    ("name", "attributes", "elements"),
    [
        (
            "gain map",
            b' xmlns:g="http://ns.adobe.com/hdr-gain-map/1.0/" g:Version="1.0"'
            b' xmlns:Container="http://ns.google.com/photos/1.0/container/"'
            b' xmlns:Item="http://ns.google.com/photos/1.0/container/item/"',
            b'<Container:Directory><rdf:Seq><rdf:li><Container:Item Item:Semantic="GainMap"/></rdf:li>'
            b"</rdf:Seq></Container:Directory>",
        ),
        (
            "motion clip",
            b" GCamera:MotionPhoto='1'",
            b"<GCamera:MicroVideoOffset>9</GCamera:MicroVideoOffset>",
        ),
        ("depth map", b' xmlns:GDepth="http://ns.google.com/photos/1.0/depthmap/"', b"<GDepth:Data a='1'/>"),
    ],
)
def test_declarations_of_dropped_items_are_removed(name, attributes, elements):
    write_jpeg("a.jpg", (APP1, XMP_PREFIX + make_xmp(attributes, elements)), trailer=b"item")
    notice = convert_file("a.jpg", "b.jpg")
    assert name in notice and "4 bytes of data after the main image" in notice
    assert Image.open("b.jpg").info["xmp"] == make_xmp()
    assert Path("b.jpg").read_bytes().endswith(b"\xff\xd9")


@pytest.mark.parametrize("target", ["jpg", "tif"])
def test_no_preview_remains(target):
    write_jpeg(
        "a.jpg",
        (0xE0, b"JFXX\0\x10" + THUMBNAIL),
        (APP1, XMP_PREFIX + make_xmp(elements=b"<xmp:Thumbnails>PREVIEW</xmp:Thumbnails>")),
        (APP2, b"FPXR\0" + THUMBNAIL[:300]),
        (APP2, b"FPXR\0" + THUMBNAIL[300:]),
        (APP13, b"Photoshop 3.0\0" + make_resource(0x40C, THUMBNAIL) + make_resource(0x404, IPTC)),
    )
    convert_file("a.jpg", f"b.{target}")
    output = Path(f"b.{target}").read_bytes()
    assert THUMBNAIL[-60:] not in output and b"PREVIEW" not in output
    assert IPTC in output and b"rainy day" in output


def test_png_chunks_are_copied_byte_for_byte():
    chunks = [
        (b"cICP", bytes([9, 16, 0, 1])),
        (b"mDCV", bytes(range(24))),
        (b"cLLI", bytes(range(8))),
        (b"gAMA", (100000).to_bytes(4)),
        (b"cHRM", struct.pack(">8I", 31270, 32900, 70800, 29200, 17000, 79700, 13100, 4600)),
        (b"sRGB", b"\0"),
        (b"iTXt", "Description\0\0\0ja\0説明\0雨 café".encode()),
        (b"tEXt", b"Creation Time\0Caf\xe9"),
        make_raw_profile("exif", make_camera_exif().tobytes()),
        (b"prVt", b"safe to copy"),
    ]
    assert (
        convert_file(write_png("a.png", *chunks, (b"prVT", b"unsafe")), "b.png") == "dropped: PNG chunk prVT"
    )
    assert list_png_chunks("b.png") == chunks


def test_png_text_and_raw_profiles_are_converted_or_named():
    chunks = [(b"iTXt", "Author\0\0\0\0\0雨 café".encode()), (b"tEXt", b"Creation Time\0now")]
    write_png("a.png", *chunks, make_raw_profile("exif", b"Exif\0\0" + make_exif_block(">")))
    notices = convert_file("a.png", "b.jpg")
    assert "'Author' to Artist" in notices and "cannot hold it: PNG text 'Creation Time'" in notices
    assert Image.open("b.jpg").getexif()[TAG.Artist].encode("latin-1").decode() == "雨 café"
    assert get_exif_block("b.jpg")[LENS_OFFSET:].startswith(LENS_NAME)
    convert_file("a.png", "b.png")
    assert [kind for kind, _ in list_png_chunks("b.png")] == [b"iTXt", b"tEXt", b"eXIf"]  # no thumbnail


def test_png_gamma_becomes_an_icc_profile_in_other_formats():
    pixels = np.full((8, 8, 3), (55, 10, 128), np.uint8)
    convert_file(write_png("a.png", (b"gAMA", (100000).to_bytes(4)), pixels=pixels), "b.tif")
    output = Image.open("b.tif")
    shown = ImageCms.profileToProfile(output, io.BytesIO(output.info["icc_profile"]), io.BytesIO(ICC_PROFILE))
    assert compute_distance(np.array(shown), 255 * (1.055 * (pixels / 255) ** (1 / 2.4) - 0.055)).max() < 1.5
    convert_file(write_png("a.png", (b"gAMA", (45455).to_bytes(4))), "b.tif")
    assert "icc_profile" not in Image.open("b.tif").info


def test_hdr_code_points_are_kept_or_the_conversion_is_rejected():
    write_png("a.png", (b"cICP", bytes([9, 16, 0, 1])), (b"cLLI", bytes(8)))
    assert "PNG chunk cLLI" in convert_file("a.png", "b.heic")
    convert_file("b.heic", "c.heic")
    assert pillow_heif.open_heif("c.heic").info["nclx_profile"]["color_primaries"] == 9
    data = encode_image("AVIF")
    start = data.index(b"nclx") + 4
    Path("a.avif").write_bytes(data[:start] + b"\0\x09\0\x10" + data[start + 4 :])
    for source in ("a.png", "c.heic", "a.avif"):
        convert_file(source, "d.png")
        assert (b"cICP", bytes([9, 16, 0, 1])) in list_png_chunks("d.png")
        for target in ("jpg", "avif"):
            with pytest.raises(DerainError, match="wide-gamut"):
                convert_file(source, f"d.{target}")


@pytest.mark.parametrize("bigtiff", [False, True])
@pytest.mark.parametrize("order", "<>")
def test_geotiff_and_private_tags_are_kept_or_named(order, bigtiff):
    tags = [
        (33550, "d", 3, (1.0, 1.0, 0.0)),
        (33922, "d", 6, (0.0, 0.0, 0.0, 500000.0, 0.0, 0.0)),
        (34735, "H", 8, (1, 1, 0, 1, 3072, 0, 1, 32631)),
        (65000, "s", 0, "private"),
    ]
    pixels = make_rainy_image().astype(np.uint16) * 250
    tifffile.imwrite("a.tif", pixels, byteorder=order, bigtiff=bigtiff, extratags=tags)
    assert convert_file("a.tif", "b.tif") == ""
    with tifffile.TiffFile("b.tif") as output:
        assert [output.pages[0].tags[tag].value for tag, *_ in tags] == [value for *_, value in tags]
        assert np.array_equal(output.asarray(), pixels)
    assert "GeoTIFF tags, TIFF tag 65000" in convert_file("a.tif", "b.png")


def test_icc_profile_of_another_color_space_is_named():
    save_image("a.jpg", make_rainy_image()[..., 0], icc_profile=ICC_PROFILE)
    assert "ICC profile" in convert_file("a.jpg", "b.png")
    assert convert_file("a.jpg", "b.webp") == ""
    assert Image.open("b.webp").info["icc_profile"] == ICC_PROFILE


def test_notices_reach_the_terminal(derain):
    write_jpeg("a.jpg", (APP13, b"Photoshop 3.0\0" + make_resource(0x404, IPTC)))
    assert "IPTC" in derain("run", "-m", "fast", "a.jpg", "-o", "b.webp").err
