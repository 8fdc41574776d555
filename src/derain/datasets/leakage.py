"""Perceptual hashes, for detecting train/test leakage. Images are H x W x 3 uint8."""

import hashlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from derain.datasets.images import Pair, RgbImage

_SIZE = 24
_BITS = 512
# The Hamming distance is proportional to the thumbnails' angle: 33 at a correlation of 0.98, and 57 at 0.94.
_MAX_DISTANCE = 42


def compute_thumbnail(image: RgbImage) -> NDArray[np.float64]:
    """Return a zero-mean, unit-norm gray thumbnail (0 if uniform). Dot products are correlations."""
    small = Image.fromarray(image).convert("L").resize((_SIZE, _SIZE), Image.Resampling.BOX)
    values = np.asarray(small, np.float64).ravel()
    values -= values.mean()
    return values / (np.linalg.norm(values) or 1)


def compute_hash(image: RgbImage) -> bytes:
    """Return the signs of 512 fixed projections of the thumbnail, so that a model's card holds no images."""
    return np.packbits(_get_hyperplanes() @ compute_thumbnail(image) > 0).tobytes()


def compute_hashes(pairs: Iterable[Pair]) -> bytes:
    """Return the concatenated hashes of the distinct target images."""
    with ThreadPoolExecutor() as executor:
        targets = {pair.clean: pair for pair in pairs}.values()
        return b"".join(executor.map(lambda pair: compute_hash(pair.read_clean()), targets))


def merge_hashes(*hash_lists: bytes) -> bytes:
    """Return the sorted union of several concatenations of hashes."""
    return np.unique(_split(b"".join(hash_lists)), axis=0).tobytes()


def matches_training_image(image: RgbImage, known: bytes) -> bool:
    """Return whether `image` matches one of the concatenated hashes in `known`."""
    query = _split(compute_hash(image))
    return bool(query.any() and (np.bitwise_count(_split(known) ^ query).sum(1) <= _MAX_DISTANCE).any())


def _split(hashes: bytes) -> NDArray[np.uint8]:
    return np.frombuffer(hashes, np.uint8).reshape(-1, _BITS // 8)


@cache
def _get_hyperplanes() -> NDArray[np.float64]:
    # Derived from SHAKE-256, because stored hashes must not depend on a random generator's version.
    stream = hashlib.shake_256(b"derain backgrounds 1").digest(_BITS * _SIZE**2 // 8)
    return np.unpackbits(np.frombuffer(stream, np.uint8)).reshape(_BITS, -1) * 2.0 - 1
