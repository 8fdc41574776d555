"""Conversions between RGB images and the YCbCr planes of the temporal network."""

from typing import NamedTuple

import cv2
import numpy as np

from derain.imaging.arrays import Array, get_max_value, store_clipped

Window = tuple[slice, slice]  # rows and columns of luma, which start at even indices

BT601 = (0.299, 0.587, 0.114)


class Planes(NamedTuple):
    """A frame in full-range YCbCr 4:2:0, as float32."""

    luma: Array  # H x W, in [0, 1]
    chroma: Array  # 2 x ceil(H/2) x ceil(W/2), in [-0.5, 0.5]

    def crop(self, window: Window) -> "Planes":
        """Return views of a part of the frame."""
        rows, columns = scale_window(window, 2)
        return Planes(self.luma[window], self.chroma[:, rows, columns])


def scale_window(window: Window, divisor: int) -> Window:
    """Return the rows and columns that cover `window` in a plane that is `divisor` times smaller."""
    rows, columns = (slice(span.start // divisor, -(-span.stop // divisor)) for span in window)
    return rows, columns


def compute_ycbcr_matrix(luma_coefficients: tuple[float, float, float] = BT601) -> Array:
    """Return the 3 x 3 matrix from RGB to YCbCr, given the weights of red, green and blue in luma."""
    luma, (red, _, blue) = np.array(luma_coefficients), np.eye(3)
    return np.array([luma, (blue - luma) / (2 - 2 * luma[2]), (red - luma) / (2 - 2 * luma[0])], np.float32)


def convert_to_planes(image: Array, matrix: Array) -> Planes:
    """Multiply an H x W x 1 or 3 image by `matrix`, which includes any scale, and subsample the chroma."""
    if image.shape[2] == 1:
        matrix = matrix.sum(1, keepdims=True)
    values = np.ascontiguousarray(image, np.float32)
    bottom, right = (size % 2 for size in image.shape[:2])
    even = (
        cv2.copyMakeBorder(values, 0, bottom, 0, right, cv2.BORDER_REPLICATE) if bottom or right else values
    )
    half = cv2.resize(even, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    chroma = np.stack([cv2.transform(half, matrix[[row]]) for row in (1, 2)])
    return Planes(cv2.transform(values, matrix[:1]), chroma)


def add_plane_difference(image: Array, before: Planes, after: Planes) -> None:
    """Add `after - before`, in BT.601, to an H x W x 1 or 3 image in place."""
    height, width, channel_count = image.shape
    change = (after.luma - before.luma)[..., None]
    if channel_count == 3:
        chroma = [
            cv2.resize(plane, None, fx=2, fy=2)[:height, :width] for plane in after.chroma - before.chroma
        ]
        change = cv2.transform(cv2.merge([change, *chroma]), np.linalg.inv(compute_ycbcr_matrix()))
    change *= get_max_value(image)
    change += image
    store_clipped(change, image)
