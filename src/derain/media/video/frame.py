"""Video frames as upright planes or RGB."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from av import VideoFormat, VideoFrame
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter

from derain.errors import DerainError
from derain.imaging.arrays import Array
from derain.imaging.orientation import get_upright_view

Planes = Sequence[Array]

_ACCURATE: dict[str, Any] = {
    "interpolation": Interpolation.BILINEAR | Interpolation.ACCURATE_RND,
    "threads": 1,
}
# Matrix codes of ITU-T H.273, and the luma coefficients of red and blue. Unspecified means BT.601.
_RGB, _BT709, _UNSPECIFIED, _RESERVED = range(4)
_LUMA_COEFFICIENTS = {1: (0.2126, 0.0722), 4: (0.3, 0.11), 7: (0.212, 0.087), 9: (0.2627, 0.0593)}
_UNSUPPORTED_MATRICES = {
    **{8: "YCgCo", 10: "BT.2020 constant luminance", 11: "SMPTE ST 2085", 12: "chromaticity-derived"},
    **{13: "chromaticity-derived", 14: "ICtCp", 15: "IPT-C2", 16: "YCgCo-Re", 17: "YCgCo-Ro"},
}
_COPIED_FIELDS = ("time_base", "pts", "duration", "colorspace", "color_range", "color_primaries", "color_trc")
_MIN_OPAQUE_ALPHA = 253  # WebM's alpha is lossy
# The EXIF orientations 1 to 8, as the upper left 2 x 2 block of a display matrix.
_ORIENTATIONS = [(1, 0, 0, 1), (-1, 0, 0, 1), (-1, 0, 0, -1), (1, 0, 0, -1)]
_ORIENTATIONS += [(0, 1, 1, 0), (0, 1, -1, 0), (0, -1, -1, 0), (0, -1, 1, 0)]


def get_bit_depth(pixel_format: VideoFormat) -> int:
    """Return the bits per sample of the deepest component."""
    return max(component.bits for component in pixel_format.components)


def list_pixel_formats(source: VideoFormat) -> list[str]:
    """Return the planar formats that lose nothing of the source's color, the closest first."""
    bits = get_bit_depth(source)
    depth = "" if bits <= 8 else f"{next((size for size in (10, 12) if size >= bits), 16)}le"
    if source.is_rgb or source.has_palette:
        return [f"gbrp{depth}"] * source.is_planar + [f"yuv444p{depth}"]
    if len(source.components) < 3:
        return [f"gray{depth}", f"yuv420p{depth}", f"yuv444p{depth}"]
    chroma_size = source.chroma_width(4), source.chroma_height(4)
    sampling = {(2, 2): "420", (1, 1): "420", (2, 4): "422", (1, 4): "422"}.get(chroma_size, "444")
    prefixes = ("yuvj", "yuv") if source.name.startswith("yuvj") else ("yuv",)
    return [f"{prefix}{kind}p{depth}" for kind in (sampling, "444") for prefix in prefixes]


class FrameFormat(threading.local):
    """How one stream's frames are stored. Thread-local, because a reformatter caches tables.

    Args:
        first: The stream's first decoded frame, which fixes size, color tags and orientation.
        pixel_format: The planar format that every frame is converted to.
    """

    def __init__(self, first: VideoFrame, pixel_format: str) -> None:
        self.name, self.size = pixel_format, (first.width, first.height)
        descriptor = VideoFormat(pixel_format)
        self.bit_depth, self.is_rgb = get_bit_depth(descriptor), descriptor.is_rgb
        self.rgb_name = "rgb48le" if self.bit_depth > 8 else "rgb24"
        self.colorspace = _UNSPECIFIED if first.colorspace in (_RGB, _RESERVED) else first.colorspace
        self.color_range = first.color_range
        if self.is_rgb:
            self.colorspace, self.color_range = _RGB, ColorRange.JPEG
        elif first.format.is_rgb or first.format.has_palette:
            self.colorspace, self.color_range = _BT709, ColorRange.MPEG
        self.is_full_range = self.color_range == ColorRange.JPEG or pixel_format.startswith(("yuvj", "gray"))
        red, blue = _LUMA_COEFFICIENTS.get(self.colorspace, (0.299, 0.114))
        self.luma_coefficients = (red, 1 - red - blue, blue)
        self.display_matrix, self.orientation = read_orientation(first)
        self.to_stored, self.to_rgb, self.from_rgb = (VideoReformatter().reformat for _ in range(3))

    def convert_frame(self, decoded: VideoFrame) -> "Frame":
        """Return a decoded frame in this format and size. Transparency and some matrices are errors."""
        if matrix_name := _UNSUPPORTED_MATRICES.get(decoded.colorspace):
            raise DerainError(f"its video has the {matrix_name} color matrix, which is not supported")
        if _is_transparent(decoded):
            raise DerainError("its video has transparency (an alpha channel), which is not supported")
        if decoded.colorspace == _RESERVED:
            decoded.colorspace = _UNSPECIFIED
        was_rgb = decoded.format.is_rgb or decoded.format.has_palette
        matrix = Colorspace.ITU709 if was_rgb and not self.is_rgb else None
        ranges: dict[str, Any] = {"src_color_range": decoded.color_range, "dst_color_range": self.color_range}
        width, height = self.size
        stored = self.to_stored(decoded, width, height, self.name, None, matrix, **ranges, **_ACCURATE)
        return Frame(stored, self)


@dataclass(frozen=True)
class Frame:
    """One frame. Its `format` has `bit_depth`, `is_full_range`, `luma_coefficients` and `is_rgb`.

    Every array is upright, and uint8 or, above 8 bits, uint16.
    """

    stored: VideoFrame
    format: FrameFormat

    @property
    def planes(self) -> Planes:
        """2-D views of the samples, from 0 to 2**bit_depth - 1: Y, U, V; or Y alone; or G, B, R.

        U and V may be subsampled along either axis, rounding up. Never write to them.
        """
        dtype = np.uint16 if self.format.bit_depth > 8 else np.uint8
        padded = [(np.frombuffer(memoryview(plane), dtype), plane) for plane in self.stored.planes]
        views = [samples.reshape(plane.height, -1)[:, : plane.width] for samples, plane in padded]
        return [get_upright_view(view, self.format.orientation) for view in views]

    def to_rgb(self) -> Array:
        """Return a new H x W x 3 array that spans its dtype's range."""
        name, color_range = self.format.rgb_name, self.format.color_range
        if self.format.bit_depth > 8 and self.stored.width % 2:
            name = "gbrp16le"  # at odd widths, swscale's packed output of 4:2:0 is wrong
        rgb = self.format.to_rgb(self.stored, format=name, src_color_range=color_range, threads=1)
        return get_upright_view(np.array(rgb.to_ndarray()), self.format.orientation)

    def convert_rgb(self, rgb: Array) -> Planes:
        """Return the planes, in this frame's format, of an array like `to_rgb`'s."""
        target = self.format
        frame = VideoFrame.from_ndarray(np.ascontiguousarray(self._get_stored_view(rgb)), target.rgb_name)
        frame.colorspace = target.colorspace  # the conversion uses the source frame's matrix
        frame = target.from_rgb(frame, format=target.name, dst_color_range=target.color_range, **_ACCURATE)
        return Frame(frame, target).planes

    def add_rgb_difference(self, before: Array, after: Array) -> Planes:
        """Return new planes plus `after - before`. A round trip through RGB would clip and blur chroma."""
        bit_depth, results = self.format.bit_depth, self.convert_rgb(after)
        for plane, old, new in zip(self.planes, self.convert_rgb(before), results, strict=True):
            total = plane.astype(np.int16 if bit_depth == 8 else np.int32) + new - old
            new[...] = total.clip(0, 2**bit_depth - 1)
        return results

    def replace_planes(self, planes: Planes) -> "Frame":
        """Return a copy with this frame's timestamp and tags, and the samples and size of `planes`."""
        width, height = planes[0].shape[:: 1 if self.format.orientation > 4 else -1]
        frame = Frame(VideoFrame(width, height, self.format.name), self.format)
        for name in _COPIED_FIELDS:
            setattr(frame.stored, name, getattr(self.stored, name))
        for target, plane in zip(frame.planes, planes, strict=True):
            # Two subsampled planes of odd width, side by side, are one column too wide.
            target[...] = plane[:, : target.shape[1]]
        return frame

    def split_fields(self) -> list["Frame"]:
        """Return the top and the bottom field, as frames of half the stored height."""
        return [
            self.replace_planes([self._get_field(plane, parity) for plane in self.planes])
            for parity in (0, 1)
        ]

    def weave_fields(self, top: Array, bottom: Array) -> Array:
        """Return the array whose fields, as in `split_fields`, are two upright planes or RGB arrays."""
        woven = np.concatenate([top, bottom], axis=int(self.format.orientation > 4))
        self._get_field(woven, 0)[...], self._get_field(woven, 1)[...] = top, bottom
        return woven

    def _get_field(self, upright: Array, parity: int) -> Array:
        return get_upright_view(self._get_stored_view(upright)[parity::2], self.format.orientation)

    def _get_stored_view(self, upright: Array) -> Array:
        return get_upright_view(upright, {6: 8, 8: 6}.get(self.format.orientation, self.format.orientation))


def _is_transparent(frame: VideoFrame) -> bool:
    if not (frame.format.has_palette or any(component.is_alpha for component in frame.format.components)):
        return False
    return bool(frame.to_ndarray(format="rgba")[..., 3].min() < _MIN_OPAQUE_ALPHA)


def read_orientation(frame: VideoFrame) -> tuple[list[int] | None, int]:
    """Return a frame's display matrix, if it has one, and the equivalent EXIF orientation."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    matrix = np.frombuffer(bytes(side_data), np.int32).tolist() if side_data else None
    block = tuple(round(matrix[index] / 65536) for index in (0, 1, 3, 4)) if matrix else None
    return matrix, _ORIENTATIONS.index(block) + 1 if block in _ORIENTATIONS else 1
