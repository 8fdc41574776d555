"""PSNR and SSIM under each of the field's protocols, and harm. All score whole 8-bit images."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from derain.datasets.images import RgbImage

Plane = NDArray[np.float64]

WINDOW, SIGMA = 11, 1.5
_UNIFORM_WINDOW = 7
# Identical images have infinite PSNR, which breaks means and is not valid JSON.
MAX_PSNR = 100.0
# A pixel is rain-free if the input's luma is this close to the target's in a window of this size.
_RAIN_FREE_TOLERANCE, _RAIN_FREE_WINDOW = 3, 5

_STUDIO, _FULL_RANGE = np.array([65481, 128553, 24966]), np.array([299, 587, 114])


def compute_studio_luma(image: RgbImage) -> Plane:
    """Convert H x W x 3 uint8 RGB to rounded BT.601 luma, H x W in [16, 235]."""
    # Integer arithmetic rounds halves up on every platform, as MATLAB does.
    return (16 + (image @ _STUDIO + 127500) // 255000).astype(np.float64)


def _compute_unrounded_luma(image: RgbImage) -> Plane:
    return 16 + image @ _STUDIO / 255000


def _compute_full_range_luma(image: RgbImage) -> Plane:
    return ((image @ _FULL_RANGE + 500) // 1000).astype(np.float64)


def _to_float_chw(image: RgbImage) -> Plane:
    return image.transpose(2, 0, 1).astype(np.float64)


def compute_psnr(output: Plane, target: Plane) -> float:
    """Return the PSNR in dB of two arrays with a peak value of 255, capped at `MAX_PSNR`."""
    error = float(np.mean((output - target) ** 2))
    return min(MAX_PSNR, 10 * math.log10(255**2 / error)) if error else MAX_PSNR


def compute_harm(output: RgbImage, rainy: RgbImage, clean: RgbImage) -> float:
    """Return the RMS change of studio luma at the rain-free pixels of `rainy`, or 0 if it has none."""
    rainy_luma = compute_studio_luma(rainy)
    has_rain = np.abs(rainy_luma - compute_studio_luma(clean)) > _RAIN_FREE_TOLERANCE
    has_rain = np.pad(has_rain, _RAIN_FREE_WINDOW // 2)
    for axis in (0, 1):
        has_rain = np.logical_or.reduce(sliding_window_view(has_rain, _RAIN_FREE_WINDOW, axis), axis=-1)
    changes = (compute_studio_luma(output) - rainy_luma)[~has_rain]
    return math.sqrt(np.mean(changes**2)) if changes.size else 0.0


def compute_ssim(output: Plane, target: Plane) -> float:
    """Return the SSIM of two H x W arrays in [0, 255], with a Gaussian window and population variance."""
    weights = np.exp(-((np.arange(WINDOW) - WINDOW // 2) ** 2) / (2 * SIGMA**2))
    return _compute_windowed_ssim(output, target, weights / weights.sum(), variance_scale=1)


def _compute_uniform_ssim(output: Plane, target: Plane) -> float:
    """scikit-image's default: a square window and sample variance."""
    window, count = np.full(_UNIFORM_WINDOW, 1 / _UNIFORM_WINDOW), _UNIFORM_WINDOW**2
    return _compute_windowed_ssim(output, target, window, variance_scale=count / (count - 1))


def _compute_subsampled_ssim(output: Plane, target: Plane) -> float:
    """Wang's ssim.m, which first downsamples to a short side of about 256 pixels."""
    factor = max(1, (min(target.shape) + 128) // 256)

    def downsample(plane: Plane) -> Plane:
        # MATLAB's imfilter anchors an even-sized kernel just before its midpoint.
        padded = np.pad(plane, ((factor - 1) // 2, factor // 2), mode="symmetric")
        return sliding_window_view(padded, (factor, factor))[::factor, ::factor].mean((2, 3))

    return compute_ssim(downsample(output), downsample(target))


def _compute_windowed_ssim(output: Plane, target: Plane, window: Plane, variance_scale: float) -> float:
    """Average over the valid window positions."""

    def filter_mean(plane: Plane) -> Plane:
        rows = sliding_window_view(plane, len(window), axis=-2) @ window
        return sliding_window_view(rows, len(window), axis=-1) @ window

    c1, c2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
    a, b = filter_mean(output), filter_mean(target)
    variances = variance_scale * (filter_mean(output**2 + target**2) - a**2 - b**2)
    covariance = variance_scale * (filter_mean(output * target) - a * b)
    return float(np.mean((2 * a * b + c1) * (2 * covariance + c2) / ((a**2 + b**2 + c1) * (variances + c2))))


class Protocol(NamedTuple):
    """A color conversion and an SSIM variant. Calling it on two uint8 RGB images returns PSNR and SSIM."""

    convert: Callable[[RgbImage], Plane]
    ssim: Callable[[Plane, Plane], float]

    def __call__(self, output: RgbImage, clean: RgbImage) -> tuple[float, float]:
        planes = self.convert(output), self.convert(clean)
        return compute_psnr(*planes), self.ssim(*planes)


PROTOCOLS = {
    "y": Protocol(compute_studio_luma, compute_ssim),
    "y-matlab": Protocol(_compute_unrounded_luma, _compute_subsampled_ssim),
    "y-full": Protocol(_compute_full_range_luma, _compute_uniform_ssim),
    "rgb": Protocol(_to_float_chw, _compute_uniform_ssim),
}
