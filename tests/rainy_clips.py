"""Short clips with rendered rain."""

from dataclasses import replace
from random import Random

from skimage.data import coffee

from derain.evaluation.metrics import compute_psnr, compute_studio_luma
from derain.rain import draw_storm, render_image
from derain.rain.movement import resample_storm


def create_pan(speed=3, count=5, image=None):
    image = coffee() if image is None else image
    return [image[100:260, 100 + speed * index : 300 + speed * index].copy() for index in range(count)]


def add_rain(scenes, kind="light", rotation=0):
    rng, storm = Random(0), replace(draw_storm(kind, 1), camera=None)
    storm = replace(
        storm, layers=tuple(replace(layer, angle=layer.angle + rotation) for layer in storm.layers)
    )
    return [render_image(scene, resample_storm(storm, rng))[0] for scene in scenes]


def compute_luma_psnr(result, clean):
    return compute_psnr(compute_studio_luma(result), compute_studio_luma(clean))
