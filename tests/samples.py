"""Images and clips for the tests, made from the built-in sample or from noise."""

import copy
import sys
from fractions import Fraction
from functools import cache
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw

from derain import Derainer, Steadier
from derain.catalog import SAMPLE

COMMAND = [sys.executable, "-m", "derain"]

load_derainer = cache(Derainer)
_load_steadier = cache(Steadier)


def create_steadier(model="fast", **options):
    """Return a Steadier with no state. Its loaded networks are shared between tests."""
    return copy.copy(_load_steadier(load_derainer(model, **options)))


def make_rainy_image(height=48, width=64):
    sample = np.array(Image.open(SAMPLE))
    return np.pad(sample, ((0, height), (0, width), (0, 0)), "wrap")[40 : 40 + height, 20 : 20 + width].copy()


def make_noise(shape, dtype=np.uint8, seed=0):
    values = np.random.default_rng(seed).random(shape)
    return (values if np.dtype(dtype).kind == "f" else values * (np.iinfo(dtype).max + 1)).astype(dtype)


def render_pedestrians(stride):
    """Three dark figures on a pale ground, whose feet are `stride` pixels to each side."""
    image = Image.fromarray(make_noise((20, 25, 3)) // 16 + 165).resize((200, 160))
    draw = ImageDraw.Draw(image)
    for x in (35, 100, 165):
        draw.ellipse((x - 5, 38, x + 5, 50), (90, 70, 60))
        draw.rounded_rectangle((x - 9, 50, x + 9, 84), 4, (30, 30, 40))
        for side in (-1, 1):
            draw.line([(x + 3 * side, 82), (x + stride * side, 116)], (15, 15, 20), 7)
    return np.array(image)


def save_image(path, pixels=None, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(make_rainy_image() if pixels is None else pixels).save(path, **options)
    return Path(path)


def load_image(path, mode=None):
    with Image.open(path) as image:
        return np.array(image.convert(mode))


def compute_distance(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(float) - b)


def list_files(directory):
    return sorted(
        path.relative_to(directory).as_posix() for path in Path(directory).rglob("*") if path.is_file()
    )


def write_pairs(directory, count=3, size=48):
    for index in range(count):
        clean = np.array(Image.fromarray(make_noise((6, 6, 3), seed=index) // 2).resize((size, size)))
        save_image(f"{directory}/target/{index}.png", clean)
        clean[:, index::7] += 60
        save_image(f"{directory}/input/{index}.png", clean)


def write_clip(
    path,
    codec="libx264",
    pixel_format="yuv420p",
    size=(96, 64),
    times=range(0, 8008, 1001),
    time_base=Fraction(1, 24000),
    audio=None,
    rotation=0,
    image=None,
    **codec_settings,
):
    image = make_rainy_image(size[1], size[0]) if image is None else image
    faststart = {"movflags": "faststart"} if str(path).endswith(".mp4") else {}
    with Path(path).open("wb") as file, av.open(file, "w", container_options=faststart) as clip:
        clip.metadata["title"] = "yard"
        video = clip.add_stream(
            codec, Fraction(24000, 1001), {"crf": "10"} if codec.startswith("lib") else {}
        )
        video.time_base = time_base
        video.codec_context.width, video.codec_context.height = size
        for name, value in (codec_settings | {"time_base": time_base, "pix_fmt": pixel_format}).items():
            setattr(video.codec_context, name, value)
        if rotation:
            video.set_display_rotation(rotation)
        if audio:
            audio_stream = clip.add_stream(audio, 48000, layout="mono")
            audio_stream.metadata["language"] = "deu"
            wave = np.sin(np.arange(16000, dtype=np.float32) / 9)[None] / 2
            frame = av.AudioFrame.from_ndarray(wave, "fltp", "mono")
            frame.sample_rate, frame.pts = 48000, 0
            clip.mux(audio_stream.encode(frame) + audio_stream.encode(None))
        for index, time in enumerate(times):
            frame = av.VideoFrame.from_ndarray(np.roll(image, 2 * index, axis=0))
            frame = frame.reformat(format=pixel_format, dst_color_range=codec_settings.get("color_range"))
            frame.pts, frame.time_base = time, time_base
            clip.mux(video.encode(frame))
        clip.mux(video.encode(None))
    return Path(path)
