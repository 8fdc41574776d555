"""Reduce the veil of distant rain.

The haze model is `image = scene * (1 - veil) + veil`, with a white airlight, so that gray stays gray and
highlights do not clip. One veil level is estimated for the image. Each output pixel then depends only on
that level and on the pixel's own color, so there are no halos and no tile seams.
"""

from types import ModuleType

from derain.backends.base import Pixels

_ANALYSIS_SIZE = 120  # the short side of the downsampled image on which the veil is estimated
_CELL_SIZE = 4
_MAX_DARK_CHANNEL = 0.4
# The rest of the dark channel is the scene's own: a haze-free image has some too.
_VEIL_FRACTION = 0.8
# Cells whose dark channel is in this range fade out of the estimate: they are sky, lamps or white objects.
_BRIGHT_START, _BRIGHT_STOP = 0.4, 0.6
# A pixel loses at most this fraction of its darkest channel, which keeps detail in the shadows.
_MAX_DARKENING = 0.7


def reduce_haze(image: Pixels, amount: float, ops: ModuleType) -> None:
    """Remove `amount`, from 0 to 1, of the estimated veil from `image` in place."""
    level = estimate_veil(image, ops)[..., None, None, None]

    def remove_veil(chw: Pixels) -> Pixels:
        dark_channel = ops.amin(chw, -3)[..., None, :, :].clip(0)
        veil = amount * ops.minimum(_MAX_DARKENING * dark_channel, level)
        scene = (chw - veil) / (1 - veil)
        # Restore the exposure with a gain that falls to 1 at white, and is equal for the three channels.
        brightest = ops.amax(scene, -3)[..., None, :, :].clip(0, 1)
        return scene / (1 - amount * level * (1 - brightest))

    ops.map_pixels(image, remove_veil)


def estimate_veil(image: Pixels, ops: ModuleType) -> Pixels:
    """Return each image's veil level, from 0 to 0.32, from the mean dark channel of its darker cells.

    A bright object has no weight and any other has a bounded one, so the level is stable between frames.
    """
    factor = max(1, min(image.shape[:2]) // _ANALYSIS_SIZE)
    dark_channel = ops.amin(ops.downsample_area(image, factor), -3)
    *batch, height, width = dark_channel.shape
    size = min(_CELL_SIZE, height, width)
    rows, columns = height // size, width // size
    cells = dark_channel[..., : rows * size, : columns * size].reshape(*batch, rows, size, columns, size)
    cells = ops.amin(cells, (-3, -1))
    weights = ((_BRIGHT_STOP - cells) / (_BRIGHT_STOP - _BRIGHT_START)).clip(1e-3, 1)
    return _VEIL_FRACTION * (weights * cells.clip(0, _MAX_DARK_CHANNEL)).sum((-2, -1)) / weights.sum((-2, -1))
