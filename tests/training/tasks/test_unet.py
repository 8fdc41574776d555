"""The U-Net's loss."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from derain.training.tasks.unet import compute_preservation_loss


@given(st.integers(1, 6), st.integers(1, 6), st.integers(0, 2), st.sampled_from([-20, -3, 3, 20, 90]))
def test_preservation_loss_excludes_neighborhood_of_distinct_rain(row, column, channel, levels):
    clean = torch.full((1, 3, 8, 8), 0.5)
    rainy = clean.clone()
    rainy[0, channel, row, column] += levels / 255
    expected = 0.1 * (64 - 9 * (abs(levels) > 3)) / 64
    assert compute_preservation_loss(rainy, rainy, clean) == 0
    assert compute_preservation_loss(rainy - 0.1, rainy, clean) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("removed_fraction", "is_penalized"), [(-0.5, True), (0.5, False), (0.99, False), (1.5, True)]
)
def test_preservation_loss_allows_only_removal_of_faint_rain(removed_fraction, is_penalized):
    clean = torch.full((1, 3, 4, 4), 0.5)
    rainy = clean + 8 / 255
    assert (compute_preservation_loss(rainy.lerp(clean, removed_fraction), rainy, clean) > 0) == is_penalized
