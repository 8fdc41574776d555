from unittest.mock import patch

import numpy as np
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from samples import make_noise

from derain.imaging import arrays
from derain.imaging.arrays import compute_luma, to_chw
from derain.imaging.resampling import apply_correction, downsample_area

images = st.builds(
    make_noise,
    st.tuples(st.integers(1, 50), st.integers(1, 50), st.sampled_from([1, 3])),
    st.sampled_from(["u1", "u2", ">u2", "f2", "f8"]),
)


@given(images, st.integers(1, 9))
def test_downsample_area_matches_average_pooling(image, factor):
    expected = F.avg_pool2d(torch.tensor(to_chw(image)), factor, ceil_mode=True)
    assert np.allclose(downsample_area(image, factor), expected, atol=1e-5)


@given(images, st.integers(1, 9), st.booleans(), st.integers(1, 3000))
def test_correction_is_bilinear_at_any_block_size(image, factor, with_gain, block):
    height, width, channels = image.shape
    maps = make_noise((4, *downsample_area(image, factor).shape[1:]), "f4") - 0.5
    maps[0] *= with_gain
    full_maps = F.interpolate(torch.tensor(maps)[None], scale_factor=factor, mode="bilinear")
    full_maps, chw = full_maps[0, :, :height, :width].numpy(), to_chw(image)
    expected = chw + full_maps[:1] * (chw - 0.5) + full_maps[1:]
    expected = (expected if channels == 3 else compute_luma(expected)).clip(0, 1)
    image = image.copy()
    with patch.object(arrays, "_BLOCK_PIXELS", block):
        apply_correction(image, maps if with_gain else maps[1:], factor)
    assert np.allclose(to_chw(image), expected, atol=0.51 / 255 if image.itemsize == 1 else 3e-4)
