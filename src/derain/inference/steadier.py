"""`Steadier`: temporal deraining of arrays."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from derain.errors import UsageError
from derain.imaging.arrays import Array, get_color_view, get_max_value, get_rain_view
from derain.imaging.ycbcr import Planes, add_plane_difference, compute_ycbcr_matrix, convert_to_planes
from derain.inference.blend import blend_result
from derain.inference.clip_pipeline import ClipPipeline
from derain.inference.derainer import Derainer
from derain.inference.temporal import AnalyzedFrame, History, TemporalModel


class Steadier:
    """Derains the frames of one clip with `derainer`, then with the temporal network.

    Args:
        derainer: The single-frame model. Its strength, dehaze, device and threads apply.
        model: The path of an exported temporal model. The default is the shipped one.
    """

    def __init__(self, derainer: Derainer, model: str | Path | None = None) -> None:
        if not isinstance(derainer, Derainer):
            raise UsageError(f"derainer must be a Derainer, not {type(derainer).__name__}")
        self._derainer, self._model = derainer, TemporalModel(model, derainer)
        self._history: History | None = None

    def __call__(self, frame: Array) -> Array:
        """Return the clip's next frame derained, with no delay. A frame of another size starts a new clip.

        Args:
            frame: H x W or H x W x C with 1 to 4 channels: RGB, as uint8, uint16 or float in [0, 1].
        """
        result = _copy_frame(frame)
        self.in_place(result)
        return result

    def in_place(self, frame: Array, rain: Array | None = None) -> None:
        """Derain the clip's next frame in place. `rain`, of the same shape, receives the light removed."""
        pixels, rain = get_color_view(frame), get_rain_view(frame, rain)
        analyzed, finish = analyze_image(pixels, self._derainer, rain)
        previous = None
        if self._history and self._history.luma.shape == pixels.shape[:2]:
            previous = self._history, analyzed.estimate_flow_to(self._history)
        output, self._history = self._model.fuse(analyzed, previous, None)
        pixels[...] = finish(output)

    def map(self, frames: Iterable[Array]) -> Iterator[Array]:
        """Derain a whole clip, as `derain run` does: each result also uses the frame after it.

        This removes more rain than separate calls, whose state it neither reads nor changes.
        """
        pipeline: ClipPipeline[Array, Array] = ClipPipeline(_analyze_copy, self._derainer, self._model, 3)
        with closing(pipeline):
            for frame in map(_copy_frame, frames):
                yield from (result for result, _ in pipeline.push(frame, frame.shape[:2]))
            yield from (result for result, _ in pipeline.flush())


def uses_temporal_model(derainer: Derainer, steady: bool | None) -> bool:
    """Resolve `--steady` for video. By default U-Nets use it, and other networks run as published."""
    return derainer.card.capabilities.multiscale if steady is None else steady


def analyze_image(
    pixels: Array, derainer: Derainer, rain: Array | None = None
) -> tuple[AnalyzedFrame, Callable[[Planes], Array]]:
    """Run the single-frame model on an H x W x 1 or 3 image.

    Returns:
        The temporal stage's input, and a function from that stage's output to the final image. The function
        applies the strength and dehaze of `derainer`, and fills `rain`.
    """
    clean, matrix = (
        derainer.at_strength(1).with_dehaze(0)(pixels),
        compute_ycbcr_matrix() / get_max_value(pixels),
    )
    analyzed = AnalyzedFrame.create(convert_to_planes(pixels, matrix), convert_to_planes(clean, matrix))

    def finish(output: Planes) -> Array:
        add_plane_difference(clean, analyzed.derained, output)
        blend_result(clean, pixels, derainer.strength, derainer.dehaze, rain=rain)
        return clean

    return analyzed, finish


def _analyze_copy(frame: Array, derainer: Derainer) -> tuple[AnalyzedFrame, Callable[[Planes], Array]]:
    pixels = get_color_view(frame)
    analyzed, finish = analyze_image(pixels, derainer)

    def fill_frame(output: Planes) -> Array:
        pixels[...] = finish(output)
        return frame

    return analyzed, fill_frame


def _copy_frame(frame: Array) -> Array:
    if not isinstance(frame, np.ndarray):
        raise UsageError(f"frame must be a NumPy array, not {type(frame).__name__}")
    return frame.copy()
