"""Convert decoded video frames to the temporal stage's planes, and its output back."""

from collections.abc import Callable

import cv2
import numpy as np

from derain.imaging.arrays import get_max_value
from derain.imaging.ycbcr import Planes, compute_ycbcr_matrix, convert_to_planes
from derain.inference import Derainer
from derain.inference.steadier import analyze_image
from derain.inference.temporal import AnalyzedFrame
from derain.media.video import frame as stored


def analyze_frame(
    frame: stored.Frame, derainer: Derainer
) -> tuple[AnalyzedFrame, Callable[[Planes], stored.Planes]]:
    """Run the single-frame model on `frame`.

    Returns:
        The temporal stage's input, and a function from that stage's output to new `frame.planes`.
    """
    rgb, (luma, *chroma) = frame.to_rgb(), frame.planes
    is_420 = bool(chroma) and chroma[0].shape == tuple(-(-size // 2) for size in luma.shape)
    if frame.format.is_rgb or not is_420 or derainer.strength != 1 or derainer.dehaze:
        analyzed, finish_rgb = analyze_image(rgb, derainer)
        return analyzed, lambda output: frame.add_rgb_difference(rgb, finish_rgb(output))

    # The decoder's planes already have the network's layout, so only the model's change is converted.
    step, max_value = 2 ** (frame.format.bit_depth - 8), 2**frame.format.bit_depth - 1
    ranges = [(219 * step, 16 * step), (224 * step, 128 * step)]
    if frame.format.is_full_range:
        ranges = [(max_value, 0), (max_value, 128 * step)]
    rainy = Planes(*(
        np.subtract(samples, offset, dtype=np.float32, order="C") / scale
        for samples, (scale, offset) in zip((luma, np.stack(chroma)), ranges, strict=True)
    ))  # fmt: skip
    matrix = compute_ycbcr_matrix(frame.format.luma_coefficients) / get_max_value(rgb)
    derained = convert_to_planes(cv2.subtract(derainer(rgb), rgb, dtype=cv2.CV_32F), matrix)
    for change, planes in zip(derained, rainy, strict=True):
        change += planes
    dtype = luma.dtype

    def quantize(output: Planes) -> stored.Planes:
        results = []
        for planes, (scale, offset) in zip(output, ranges, strict=True):
            values = planes * scale
            values += offset + 0.5
            results.append(values.clip(0, max_value, out=values).astype(dtype))
        return [results[0], *results[1]]

    return AnalyzedFrame.create(rainy, derained), quantize
