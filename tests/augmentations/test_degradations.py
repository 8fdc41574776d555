"""Camera shake, defocus and overexposure."""

from random import Random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFilter
from samples import load_derainer, make_noise
from skimage import data

from derain.augmentations import degradations
from derain.evaluation.metrics import compute_psnr, compute_studio_luma
from derain.training.data.batches import RenderedBatches
from derain.training.data.downsampled import DownsampledRenderedBatches
from derain.training.distributed import DistributedContext
from derain.training.recipe_files import load_recipe

seeds, sizes = st.integers(0, 2**48), st.integers(1, 70)
BLURS = [degradations.apply_camera_shake, degradations.stretch_vertically, degradations.apply_random_defocus]


def make_noise_tensor(height=48, width=48):
    return torch.tensor(make_noise((3, height, width), "f4"))


@given(st.sampled_from([*BLURS, degradations.overexpose]), seeds, sizes, sizes)
def test_degradation_is_deterministic_and_in_range(degrade, seed, height, width):
    first, second = (degrade(make_noise_tensor(height, width), Random(seed)) for _ in range(2))
    assert first.shape == (3, height, width) and torch.equal(first, second)
    assert first.min() >= 0 and first.max() <= 1


@given(st.sampled_from(BLURS), seeds)
def test_blur_preserves_uniform_scene(blur, seed):
    assert torch.allclose(blur(torch.full((3, 40, 50), 0.6), Random(seed)), torch.tensor(0.6), atol=1e-4)


@given(st.sampled_from([degradations.apply_camera_shake, degradations.apply_random_defocus]), seeds)
def test_blur_is_centered(blur, seed):
    scene = torch.zeros(3, 41, 41)
    scene[:, 15, 25] = 1
    spread = blur(scene, Random(seed))[0]
    rows, columns = (spread > 0.02).nonzero().float().T
    assert spread.max() < 1 and abs(rows.mean() - 15) < 2 and abs(columns.mean() - 25) < 2


def test_camera_shake_is_mostly_vertical():
    images = [degradations.apply_camera_shake(make_noise_tensor(), Random(seed)) for seed in range(40)]
    assert sum(image.diff(dim=1).abs().mean() < image.diff(dim=2).abs().mean() for image in images) > 28


@given(seeds)
def test_overexposure_brightens_and_clips(seed):
    degraded = degradations.overexpose(make_noise_tensor(), Random(seed))
    assert (degraded >= make_noise_tensor()).all() and 0.1 < (degraded == 1).float().mean() < 0.9


@pytest.mark.parametrize("batch_class", [RenderedBatches, DownsampledRenderedBatches])
@pytest.mark.parametrize("key", ["data.flawed", "data.copied"])
def test_degradation_applies_to_target(batch_class, key):
    def get_rain_free_batch(probability):
        overrides = [("data.source", "drawn"), ("data.rain", {"none": 1}), (key, probability)]
        return batch_class(load_recipe("demo", overrides), DistributedContext(torch.device("cpu"))).get_batch(
            0, 32
        )

    rainy, clean = get_rain_free_batch(1)
    assert torch.equal(rainy, clean) and not torch.equal(clean, get_rain_free_batch(0)[1])


@pytest.mark.parametrize("model", ["best", "fast"])
@pytest.mark.parametrize(
    ("name", "min_psnr"), [("astronaut", 46), ("chelsea", 46), ("gravel", 42), ("brick", 44)]
)
@pytest.mark.parametrize(
    "blur", [ImageFilter.BoxBlur((0, 3)), ImageFilter.GaussianBlur(2)], ids=["shake", "focus"]
)
def test_shipped_model_preserves_blurred_rain_free_image(model, name, min_psnr, blur):
    image = Image.fromarray(getattr(data, name)()).convert("RGB").crop((100, 60, 356, 300))
    degraded = np.array(image.filter(blur))
    assert (
        compute_psnr(compute_studio_luma(load_derainer(model)(degraded)), compute_studio_luma(degraded))
        > min_psnr
    )
