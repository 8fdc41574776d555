"""Camera presets. Each completes a `Storm` by sampling the lighting of its layers and a camera pipeline."""

from dataclasses import replace
from random import Random

from derain.rain.parameters import Camera, Layer, Storm
from derain.rain.sampling import log_uniform


def sample_outdoor_image(rng: Random, layers: list[Layer], lamplight: float = 0) -> Storm:
    """Streaks in the slightly tinted color of the sky, which can be darker than a bright scene."""
    gray, warmth = rng.uniform(0.7, 1), rng.gauss(0, 0.04)
    color, opacity = (gray + warmth, gray + rng.gauss(0, 0.01), gray - warmth), rng.uniform(0.7, 1)
    camera = Camera(
        sharpen=rng.choice([0, rng.uniform(-1, 1)]),
        noise=rng.choice([0, 0, rng.uniform(0, 0.015)]),
        jpeg_quality=rng.randint(55, 95) if rng.random() < 0.7 else None,
        seed=rng.getrandbits(32),
    )
    return Storm(tuple(layers), color, opacity, lamplight, camera)


def sample_web_image(rng: Random, layers: list[Layer]) -> Storm:
    """Any lighting, with the strong sharpening and JPEG compression of images on the web."""
    gray, warmth = rng.uniform(0.8, 1), rng.gauss(0, 0.07)
    return Storm(
        tuple(layers),
        colour=(gray + warmth, gray + rng.gauss(0, 0.02), gray - warmth),
        opacity=rng.uniform(0.4, 1),
        lamplight=rng.choice([0, 0, rng.random()]),
        camera=Camera(
            sharpen=rng.uniform(-0.6, 2),
            noise=rng.choice([0, rng.uniform(0, 0.012), rng.uniform(0, 0.025)]),
            jpeg_quality=rng.randint(50, 95) if rng.random() < 0.85 else None,
            seed=rng.getrandbits(32),
        ),
    )


def sample_video(rng: Random, layers: list[Layer]) -> Storm:
    """A frame of compressed video from a phone or a webcam."""
    camera = Camera(
        sharpen=rng.uniform(0, 1.8),
        noise=rng.uniform(0, 0.008),
        seed=rng.getrandbits(32),
        upscale_factor=rng.choice([1, 1, 1, rng.uniform(1, 1.8)]),
        video_step=log_uniform(rng, 4, 20),
    )
    storm = replace(sample_outdoor_image(rng, layers), camera=camera)
    if rng.random() < 0.6:
        # A codec predicts chroma from the previous frame, so a streak changes only luma.
        gray = rng.uniform(0.5, 0.75)
        return replace(storm, colour=(gray, gray, gray), opacity=rng.uniform(0, 0.3))
    return storm


def sample_cctv(rng: Random, layers: list[Layer]) -> Storm:
    """A frame of oversharpened, heavily compressed video."""
    storm = sample_video(rng, layers)
    camera = Camera(
        sharpen=rng.uniform(-0.5, 1),
        halos=rng.uniform(0.4, 2.2),
        upscale_factor=rng.choice([1, rng.uniform(1, 1.5)]),
        video_step=log_uniform(rng, 8, 32),
    )
    return replace(storm, camera=camera)
