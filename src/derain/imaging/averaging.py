"""Recursive averaging of luma over time, for rain in front of a fixed camera.

Distant streaks and ripples are too faint and too dense to be told from sensor noise within a patch, so the
temporal network keeps them. The size of its correction over the whole frame shows whether it rains.
"""

import cv2
import numpy as np

from derain.imaging.arrays import Array
from derain.imaging.flow import Flow

_MAX_PREVIOUS_WEIGHT = 0.9
# The RMS corrections at which averaging starts and reaches its full tolerances.
_RAIN_FREE_CORRECTION, _RAINY_CORRECTION = 1 / 255, 3 / 255
# In pixels per frame; the weight starts to fall at half of it. Faster drift would smear the unwarped average.
_MAX_MOTION = 0.2
# Window sizes, and the differences between frames at which the weight is 0. Rain leaves a difference whose
# local mean is near 0, unlike an object or a change of light. The RMS detects small objects.
_MEAN_WINDOW, _MAX_MEAN_DIFFERENCE = (7, 7), 4.5 / 255
_RMS_WINDOW, _MAX_RMS_DIFFERENCE = (3, 3), 20 / 255


def average_static_regions(luma: Array, rainy: Array, previous: Array, frame_count: int, flow: Flow) -> Array:
    """Blend `luma` with `previous` where they agree and nothing moves.

    Args:
        luma: The temporal network's H x W output, in [0, 1].
        rainy: The same frame before deraining.
        previous: This function's result for the previous frame. It is not warped, so no detail is resampled.
        frame_count: The number of frames that `previous` averages.
        flow: The flow to the previous frame.

    Returns:
        A new array, or `luma` itself if it doesn't rain or most of the frame moves.
    """
    stillness = np.clip(2 - 2 * np.linalg.norm(flow, axis=2) / _MAX_MOTION, 0, 1)
    if np.median(stillness) == 0:
        return luma
    correction = cv2.norm(luma, rainy) / luma.size**0.5
    tolerance = float(np.interp(correction, (_RAIN_FREE_CORRECTION, _RAINY_CORRECTION), (0, 1)))
    if tolerance == 0:
        return luma
    difference = previous - luma
    mean: Array = cv2.blur(difference, _MEAN_WINDOW)
    mean *= mean
    weight: Array = cv2.blur(difference * difference, _RMS_WINDOW)
    mean_scale, rms_scale = (
        (tolerance * limit) ** -2 for limit in (_MAX_MEAN_DIFFERENCE, _MAX_RMS_DIFFERENCE)
    )
    cv2.addWeighted(mean, -mean_scale, weight, -rms_scale, 1, weight)
    cv2.threshold(weight, 0, 0, cv2.THRESH_TOZERO, weight)
    max_weight = min(_MAX_PREVIOUS_WEIGHT, frame_count / (frame_count + 1))
    weight *= cv2.resize(max_weight * stillness, luma.shape[::-1], mean)
    difference *= weight
    difference += luma
    return difference
