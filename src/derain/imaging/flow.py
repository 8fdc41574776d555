"""Optical flow between video frames, and warping of their YCbCr planes."""

import sys

import cv2
import numpy as np
from numpy.typing import NDArray

from derain.imaging.arrays import Array
from derain.imaging.ycbcr import Planes, Window, scale_window

Flow = NDArray[np.float32]  # h x w x 2 at any resolution: (x, y) displacements in full-resolution pixels

_PATCH_SIZE = 8
_DESCENT_ITERATIONS = 6
_INVERSION_ITERATIONS = 2
_MIN_CUT_DIFFERENCE = 16  # the median, in 8-bit levels
_STATE_DECAY = 0.07
_WHOLE_FRAME = slice(0, sys.maxsize), slice(0, sys.maxsize)


def create_flow_guide(luma: Array, factor: float) -> NDArray[np.uint8]:
    """Return the image that flow is estimated on: `luma`, eroded and downsampled by about `factor`."""
    # A horizontal erosion removes thin bright streaks, which the flow would otherwise track.
    eroded = cv2.erode(cv2.convertScaleAbs(luma, alpha=255), np.ones((1, 3), np.uint8))
    height, width = (_PATCH_SIZE * max(2, round(size / factor / _PATCH_SIZE)) for size in luma.shape)
    return np.asarray(cv2.resize(eroded, (width, height), interpolation=cv2.INTER_AREA), np.uint8)


def estimate_flow(guide: Array, neighbor_guide: Array, shape: tuple[int, ...]) -> Flow:
    """Estimate where each patch of a frame is in a neighboring frame, by DIS (Kroeger et al., 2016).

    Args:
        guide: The frame's `create_flow_guide`.
        neighbor_guide: The neighboring frame's.
        shape: The frames' H and W.
    """
    dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    dis.setFinestScale(0)
    dis.setPatchSize(_PATCH_SIZE)
    dis.setPatchStride(_PATCH_SIZE)
    dis.setGradientDescentIterations(_DESCENT_ITERATIONS)
    dense = dis.calc(guide, neighbor_guide, None)  # type: ignore[call-overload]
    components = dense[_PATCH_SIZE // 2 :: _PATCH_SIZE, _PATCH_SIZE // 2 :: _PATCH_SIZE].transpose(2, 0, 1)
    # Median filtering rejects the patches that matched one streak to another.
    filtered = [cv2.medianBlur(cv2.medianBlur(component, 5), 5) for component in components]
    return np.dstack(filtered) * np.array([shape[1] / guide.shape[1], shape[0] / guide.shape[0]], np.float32)


def invert_flow(flow: Flow, shape: tuple[int, ...]) -> Flow:
    """Return the flow in the opposite direction, by fixed-point iteration. `shape` is the frames' H and W."""
    inverse = -flow
    for _ in range(_INVERSION_ITERATIONS):
        inverse = _sample_along_flow(-flow, inverse, shape)
    return inverse


def is_cut(guide: Array, neighbor_guide: Array, flow: Flow, shape: tuple[int, ...]) -> bool:
    """Return whether most of two frames differs after alignment, by more than a change of exposure."""
    aligned = _sample_along_flow(neighbor_guide, flow, shape).astype(np.float32)
    differences = aligned - _sample_along_flow(guide, 0 * flow, shape)
    return bool(np.median(np.abs(differences - np.median(differences))) > _MIN_CUT_DIFFERENCE)


def _sample_along_flow(image: Array, flow: Flow, shape: tuple[int, ...]) -> Array:
    """Sample `image`, which covers the frame at any resolution, at the end of each of `flow`'s vectors."""
    centers = np.dstack(np.meshgrid(*((np.arange(size) + 0.5) / size for size in flow.shape[1::-1])))
    coordinates = (centers + flow / shape[1::-1]) * image.shape[1::-1] - 0.5
    return cv2.remap(
        image, coordinates.astype(np.float32), None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
    )


def warp_planes(planes: Planes, flow: Flow, output: Planes, window: Window = _WHOLE_FRAME) -> None:
    """Resample a neighboring frame's `planes` along `flow`, and write its `window` to `output`."""
    # Luma is bicubic, since a recurrent bilinear warp would blur more with every frame.
    for sources, destinations, scale, interpolation in (
        ([planes.luma], [output.luma], 1, cv2.INTER_CUBIC),
        (planes.chroma, output.chroma, 2, cv2.INTER_LINEAR),
    ):
        (height, width), (rows, columns) = sources[0].shape, scale_window(window, scale)
        # Upsampling is several times faster along the columns, so the rows are upsampled while they are few.
        wide = cv2.split(cv2.resize(flow / scale, (width, len(flow)))[:, columns])
        maps: list[Array] = [cv2.resize(part, (part.shape[1], height))[rows] for part in wide]
        x, y = maps
        x += np.arange(width, dtype=np.float32)[columns]
        y += np.arange(height, dtype=np.float32)[rows, None]
        for source, destination in zip(sources, destinations, strict=True):
            cv2.remap(source, x, y, interpolation, destination, cv2.BORDER_REPLICATE)


def decay_correction(output: Planes, derained: Planes) -> Planes:
    """Return the recurrent state for the next frame: `output`, moved a little toward `derained`.

    Otherwise an object that appears and is taken for rain could be suppressed for ever.
    """
    pairs = zip(output, derained, strict=True)
    return Planes(*(
        cv2.addWeighted(fused.ravel(), 1 - _STATE_DECAY, single.ravel(), _STATE_DECAY, 0).reshape(fused.shape)
        for fused, single in pairs
    ))  # fmt: skip


def stack_aligned_planes(
    rainy: Planes, derained: Planes, neighbors: list[tuple[Planes, Flow]], window: Window = _WHOLE_FRAME
) -> tuple[Array, Array]:
    """Build a temporal network's inputs: 4 x H x W lumas and 8 x H/2 x W/2 chromas.

    Args:
        rainy: The current frame.
        derained: The same frame after the single-frame network.
        neighbors: The previous output and the next frame, each with the flow to it.
        window: The part of the frame to return.
    """
    rainy, derained = rainy.crop(window), derained.crop(window)
    lumas, chromas = (np.empty((4, *plane.shape), np.float32) for plane in rainy)
    (lumas[0], chromas[0]), (lumas[1], chromas[1]) = rainy, derained
    for index, (planes, flow) in enumerate(neighbors, 2):
        warp_planes(planes, flow, Planes(lumas[index], chromas[index]), window)
    return lumas, chromas.reshape(8, *chromas.shape[2:])
