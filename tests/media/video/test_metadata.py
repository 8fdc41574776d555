from fractions import Fraction
from pathlib import Path

import av
import pytest
from video_files import (
    PASS_THROUGH,
    insert_box,
    pack_box,
    read_codecs,
    read_frames,
    read_packets,
    write_video,
)

XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><xmp:Rating>4</xmp:Rating></x:xmpmeta>'
SPHERICAL = bytes.fromhex("ffcc8263f8554a938814587a02521fdd") + (
    b"<GSpherical:Spherical>true</GSpherical:Spherical><GSpherical:Stitched>true</GSpherical:Stitched>"
    b"<GSpherical:StitchingSoftware>test</GSpherical:StitchingSoftware>"
    b"<GSpherical:ProjectionType>equirectangular</GSpherical:ProjectionType>"
    b"<GSpherical:StereoMode>top-bottom</GSpherical:StereoMode>"
)
HDR10 = (
    "master-display=G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50):max-cll=1000,400"
)


def read_side_data(path, names):
    side_data = read_frames(path)[0].side_data
    return [bytes(side_data[name]) if name in side_data else None for name in names]


@pytest.fixture
def spherical():
    source = write_video("a.mp4", frame_count=3)
    insert_box(source, [b"moov", b"trak"], pack_box(b"uuid", SPHERICAL))
    return source


@pytest.mark.parametrize("output", ["b.mp4", "b.mkv"])
def test_projection_and_stereo_layout_are_kept(derain, spherical, output):
    assert derain("run", spherical, "-o", output, *PASS_THROUGH).err == ""
    projection, stereo = read_side_data(output, ["SPHERICAL", "STEREO3D"])
    assert projection == read_side_data(spherical, ["SPHERICAL"])[0]
    assert stereo[:4] == read_side_data(spherical, ["STEREO3D"])[0][:4]


@pytest.mark.parametrize("options", [["-o", "b.ts"], ["--compare"], ["-o", "b.webm"]])
def test_lost_projection_is_named(derain, spherical, options):
    assert "not kept: the 360-degree projection" in derain("run", spherical, *options, *PASS_THROUGH).err


@pytest.mark.parametrize("extension", ["mp4", "mov"])
def test_user_data_and_xmp_keep_their_bytes(derain, extension):
    source = write_video(
        f"a.{extension}", frame_count=3, tags={"location": "+48.8577+002.2950/", "title": "雨"}
    )
    boxes = [pack_box(b"XMP_", XMP), pack_box(b"\xa9mak", b"\0\4\x15\xc7Acme"), pack_box(b"FIRM", b"HD7.01")]
    insert_box(source, [b"moov", b"udta"], b"".join(boxes))
    boxes.append(pack_box(b"uuid", bytes.fromhex("be7acfcb97a942e89c71999491e3afac") + XMP))
    source.write_bytes(source.read_bytes() + boxes[-1])
    assert derain("run", source, *PASS_THROUGH).err == ""
    output = Path(f"a.derained.{extension}")
    assert all(box in output.read_bytes() for box in boxes)
    with av.open(source) as before, av.open(output) as after:
        assert after.metadata == before.metadata
    assert "not kept: the FIRM box" in derain("run", source, "-o", "b.mkv", *PASS_THROUGH).err
    with av.open("b.mkv") as video:
        assert (video.metadata["MAKE"], video.metadata["XMP"]) == ("Acme", XMP.decode())
    assert (
        "the tag location, the tag make, the tag title, the tag xmp"
        in derain("run", source, "-o", "b.ts", *PASS_THROUGH).err
    )


def test_unknown_box_is_named(derain):
    source = write_video("a.mp4", frame_count=3)
    insert_box(source, [b"moov"], pack_box(b"gps ", bytes(8)))
    assert "not kept: the gps box" in derain("run", source, *PASS_THROUGH).err


@pytest.mark.parametrize(
    ("options", "codec"),
    [(["-o", "b.mov"], "hevc"), (["-o", "b.mkv"], "hevc"), (["--codec", "h264"], "h264")],
)
def test_hdr_keeps_codec_depth_and_metadata(derain, options, codec):
    colors = {"colorspace": 9, "color_primaries": 9, "color_trc": 16}
    parameters = {"x265-params": f"log-level=none:{HDR10}"}
    source = write_video(
        "a.mov", "libx265", frame_count=3, pixel_format="yuv420p10le", options=parameters, **colors
    )
    result = derain("run", source, *options, *PASS_THROUGH)
    output, names = result.out.strip(), ["MASTERING_DISPLAY_METADATA", "CONTENT_LIGHT_LEVEL"]
    frame = read_frames(output)[0]
    assert (result.err, read_codecs(output), frame.format.name) == ("", [codec], "yuv420p10le")
    assert {name: getattr(frame, name) for name in colors} == colors
    assert read_side_data(output, names) == read_side_data(source, names) != [None, None]
    assert (b"hvc1" in Path(output).read_bytes()) == (output == "b.mov")


@pytest.mark.parametrize(
    ("profile", "status", "message"), [(8, 0, "not kept: Dolby Vision"), (5, 1, "profile 5")]
)
def test_dolby_vision_is_named_and_not_declared(derain, profile, status, message):
    source = write_video("a.mp4", "libx265", frame_count=3, pixel_format="yuv420p10le")
    record = bytes([1, 0, profile << 1, 0b00001101, 0x40]).ljust(24, b"\0")
    insert_box(
        source, [b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"hev1"], pack_box(b"dvvC", record)
    )
    assert message in derain("run", source, *PASS_THROUGH, status=status).err
    assert not any(b"dvvC" in path.read_bytes() for path in Path().glob("*.derained.*"))


def test_timecode_and_gps_tracks_are_kept(derain):
    source = "a.mp4"
    with av.open(write_video("plain.mp4", frame_count=25)) as plain, av.open(source, "w") as output:
        video = output.add_stream_from_template(plain.streams[0], opaque=True)
        video.metadata["timecode"] = "01:02:03:04"
        telemetry = av.Packet(b"DEVC\0\1\0\4GPS5")
        telemetry.stream = output.add_data_stream("bin_data")
        telemetry.stream.time_base = telemetry.time_base = Fraction(1, 1000)
        telemetry.pts, telemetry.dts, telemetry.duration = 0, 0, 1000
        output.mux(telemetry)
        for packet in list(plain.demux())[:-1]:
            packet.stream = video
            output.mux(packet)
    assert derain("run", source, *PASS_THROUGH).err == ""
    assert read_packets("a.derained.mp4", "data") == read_packets(source, "data")
    derain("run", source, "-o", "b.mov", *PASS_THROUGH)
    for name in ("a.derained.mp4", "b.mov"):
        with av.open(name) as video:
            assert video.streams.video[0].metadata["timecode"] == "01:02:03:04"
    assert "stream 1 (bin_data data) is left out" in derain("run", source, "-o", "b.mkv", *PASS_THROUGH).err
