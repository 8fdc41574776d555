from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from samples import compute_distance, list_files, load_derainer, make_noise, make_rainy_image, write_clip
from video_files import PASS_THROUGH, read_frames, read_packets, read_times

from derain.media.video.frame import FrameFormat


def to_rgb(frame):
    return frame.to_ndarray(format="rgb24", src_color_range=frame.color_range)


def get_planes(frame):
    bits = frame.format.components[0].bits
    stored = [np.frombuffer(plane, np.uint8 if bits == 8 else np.uint16) for plane in frame.planes]
    return [
        a.reshape(b.height, -1)[:, : b.width] / 2 ** (bits - 8)
        for a, b in zip(stored, frame.planes, strict=True)
    ]


def read_properties(path):
    frame = read_frames(path)[0]
    with av.open(path) as clip:
        aspect, title = clip.streams.video[0].sample_aspect_ratio, clip.metadata["title"]
    color = (frame.colorspace, frame.color_range, frame.color_primaries, frame.color_trc)
    return frame.width, frame.height, frame.format.name, frame.rotation, aspect, title, color


CLIPS = {
    "plain.mp4": {"audio": "aac"},
    "plain.mov": {"audio": "pcm_s16le"},
    "plain.mkv": {"audio": "aac"},
    "plain.webm": {"codec": "libvpx-vp9", "audio": "libopus"},
    "variable.mp4": {"times": [0, 1000, 1500, 4700, 4801, 9000]},
    "variable.mkv": {"times": [0, 40, 55, 190, 201, 400], "time_base": Fraction(1, 1000)},
    "late.mp4": {"times": range(48000, 52000, 1001)},
    "single.mp4": {"times": [0]},
    "rotated.mp4": {"rotation": -90},
    "rotated.mkv": {"rotation": 90},
    "wide-pixels.mp4": {"sample_aspect_ratio": Fraction(4, 3)},
    "wide-pixels.mkv": {"sample_aspect_ratio": Fraction(4, 3)},
    "wide-pixels.webm": {"codec": "libvpx-vp9", "sample_aspect_ratio": Fraction(4, 3)},
    "bt709.mp4": {"colorspace": 1, "color_primaries": 1, "color_trc": 1, "color_range": 1},
    "bt470.mp4": {"colorspace": 5, "color_primaries": 5, "color_trc": 6, "color_range": 1},
    "full-range.mp4": {"color_range": 2, "colorspace": 1},
    "full-range.webm": {"codec": "libvpx-vp9", "color_range": 2},
    "hdr.mov": {"pixel_format": "yuv420p10le", "colorspace": 9, "color_primaries": 9, "color_trc": 18},
    "deep.webm": {"codec": "libsvtav1", "pixel_format": "yuv420p10le"},
    "422.mkv": {"pixel_format": "yuv422p"},
    "odd.mp4": {"pixel_format": "yuv444p", "size": (95, 63)},
    "odd.webm": {"codec": "libvpx-vp9", "size": (95, 63)},
}


@pytest.mark.parametrize("name", CLIPS)
def test_properties_timestamps_and_audio_are_kept(derain, name):
    write_clip(name, **CLIPS[name])
    result = derain("run", name, *PASS_THROUGH)
    output = result.out.strip()
    assert result.err == ""
    assert read_properties(output) == read_properties(name)
    assert read_times(output) == read_times(name)
    assert read_packets(output, "audio") == read_packets(name, "audio")
    errors = [
        [compute_distance(*pair).mean() for pair in zip(get_planes(before), get_planes(after), strict=True)]
        for before, after in zip(read_frames(name), read_frames(output), strict=True)
    ]
    assert np.mean(errors, axis=0).max() < 2


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"rotation": -90},
        {"rotation": 90},
        {"color_range": 2},
        {"colorspace": 1},
        {"pixel_format": "yuv420p10le"},
        {"pixel_format": "gray", "codec": "ffv1"},
        {"pixel_format": "bgr0", "codec": "ffv1"},
    ],
    ids=str,
)
def test_frames_are_derained_upright(derain, options):
    quarter_turns = options.get("rotation", 0) // 90
    write_clip(
        "a.mkv", size=(96, 96), image=np.rot90(make_rainy_image(96, 96), -quarter_turns).copy(), **options
    )
    derain("run", "a.mkv", "--no-steady", "--codec", "ffv1")
    before, after = (
        np.rot90(to_rgb(read_frames(name)[0]), quarter_turns) for name in ("a.mkv", "a.derained.mkv")
    )
    expected = load_derainer("fast")(before)
    assert compute_distance(after, expected).mean() < 1.5 < 4 < compute_distance(before, expected).mean()


def test_zero_strength_with_ffv1_is_lossless(derain):
    write_clip("a.mkv", image=make_noise((64, 96, 3)))
    derain("run", "a.mkv", *PASS_THROUGH, "--codec", "ffv1")
    for before, after in zip(read_frames("a.mkv"), read_frames("a.derained.mkv"), strict=True):
        assert np.array_equal(before.to_ndarray(), after.to_ndarray())


def test_odd_sized_420_becomes_444_in_h264(derain):
    derain("run", write_clip("a.webm", "libvpx-vp9", size=(95, 63)), "-o", "b.mp4", *PASS_THROUGH)
    assert read_properties("b.mp4")[:3] == (95, 63, "yuv444p")
    assert compute_distance(to_rgb(read_frames("b.mp4")[0]), to_rgb(read_frames("a.webm")[0])).mean() < 3


@pytest.fixture
def subtitled():
    Path("subtitles.srt").write_text("1\n00:00:00,100 --> 00:00:00,250\nWet\n")
    write_clip("plain.mkv", audio="aac")
    with av.open("plain.mkv") as plain, av.open("subtitles.srt") as subtitles, av.open("a.mkv", "w") as clip:
        copies = {
            stream: clip.add_stream_from_template(stream, opaque=True)
            for stream in (*plain.streams, *subtitles.streams)
        }
        copies[plain.streams.audio[0]].metadata["language"] = "deu"
        clip.add_attachment("font.txt", "text/plain", b"glyphs")
        clip.set_chapters([{"id": 1, "start": 0, "end": 300, "time_base": Fraction(1, 1000), "metadata": {}}])
        for packet in (*subtitles.demux(), *plain.demux()):
            if packet.size:
                packet.stream = copies[packet.stream]
                clip.mux(packet)
    return "a.mkv"


def test_subtitles_chapters_and_attachments_are_copied(derain, subtitled):
    derain("run", subtitled)
    assert read_packets("a.derained.mkv", "subtitle") == read_packets(subtitled, "subtitle") != []
    with av.open("a.derained.mkv") as clip:
        assert clip.streams.audio[0].language == "deu"
        assert clip.streams.attachments[0].data == b"glyphs"
        assert len(clip.chapters()) == 1


@pytest.mark.parametrize("extension", ["mp4", "mkv"])
def test_non_utf8_title_keeps_its_bytes(derain, extension):
    clip, title = write_clip(f"a.{extension}"), "café".encode("latin-1")
    clip.write_bytes(clip.read_bytes().replace(b"yard", title))
    derain("run", clip)
    assert title in Path(f"a.derained.{extension}").read_bytes()


@pytest.mark.parametrize("extension", ["mp4", "mov"])
def test_timed_text_is_copied(derain, extension):
    with av.open(write_clip("plain.mp4")) as plain, av.open(f"a.{extension}", "w") as clip:
        video = clip.add_stream_from_template(plain.streams[0], opaque=True)
        packet = av.Packet(b"\0\3Wet")
        packet.stream = clip.add_mux_stream("mov_text", time_base=Fraction(1, 1000))
        packet.time_base, packet.pts, packet.dts, packet.duration = Fraction(1, 1000), 0, 0, 200
        clip.mux(packet)
        for packet in list(plain.demux())[:-1]:
            packet.stream = video
            clip.mux(packet)
    derain("run", f"a.{extension}")
    assert read_packets(f"a.derained.{extension}", "subtitle")[0] == (0, b"\0\3Wet")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-o", "b.webm"], "WebM can't hold its aac audio stream"),
        (["-o", "b.mp4"], "subtitle stream"),
        (["-o", "b.png"], "a video can't be saved as PNG"),
        (["--crf", 60], "from 0 to 51"),
    ],
)
def test_incompatible_output_is_rejected(derain, subtitled, arguments, cause):
    before = list_files(".")
    assert cause in derain("run", subtitled, *arguments, status=1).err
    assert list_files(".") == before


def test_unknown_codec_is_rejected(derain):
    clip = write_clip("a.mkv")
    clip.write_bytes(clip.read_bytes().replace(b"V_MPEG4/ISO/AVC", b"V_MPEG4/ISO/XYZ"))
    assert "no decoder" in derain("run", clip, status=1).err
    assert list_files(".") == ["a.mkv"]


def test_codec_and_crf(derain):
    write_clip("a.mp4").rename("a:b.mp4")
    for codec, decoder in (("hevc", "hevc"), ("vp9", "vp9"), ("av1", "libdav1d")):
        assert derain("run", "a:b.mp4", "-o", f"{codec}.mp4", "--codec", codec, *PASS_THROUGH).err == ""
        with av.open(f"{codec}.mp4") as clip:
            assert clip.streams.video[0].codec_context.name == decoder
    sizes = [
        Path(derain("run", "a:b.mp4", "-o", f"{crf}.mp4", "--crf", crf).out.strip()).stat().st_size
        for crf in (5, 35)
    ]
    assert sizes[0] > 2 * sizes[1]


def test_compare_and_rain_layer(derain):
    derain("run", write_clip("a.mp4", rotation=-90), "--compare", "--rain-layer")
    before, both = (np.rot90(to_rgb(read_frames(name)[0]), -1) for name in ("a.mp4", "a.derained.mp4"))
    assert compute_distance(np.hsplit(both, 2)[0], before).mean() < 4
    assert read_times("a.derained.rain.mp4") == read_times("a.mp4")


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv420p10le", "yuv422p10le"])
def test_rgb_is_correct_at_odd_sizes(pixel_format):
    image = np.dstack([np.add.outer(np.arange(63), np.arange(95)) * slope for slope in (1, 1.5, 0.5)]).astype(
        np.uint8
    )
    stored = av.VideoFrame.from_ndarray(image).reformat(format=pixel_format)
    rgb = FrameFormat(stored, pixel_format).convert_frame(stored).to_rgb()
    assert compute_distance(rgb / np.iinfo(rgb.dtype).max * 255, image).mean() < 1
