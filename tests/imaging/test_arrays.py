import numpy as np
import pytest

from derain.imaging.arrays import from_chw, to_chw


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_chw_round_trip_is_exact(dtype):
    levels = np.resize(np.arange(np.iinfo(dtype).max + 1, dtype=dtype), (300, 250, 3))
    assert np.array_equal(from_chw(to_chw(levels), levels.dtype), levels)
    assert to_chw(levels).max() == 1
