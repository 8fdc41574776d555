from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from samples import make_noise, save_image
from training_support import derain_with

from derain.networks import build_network
from derain.training.experiments.attention_figure import LABEL_HEIGHT, compute_panels
from derain.training.validation import to_uint8_image
from derain.training.weights import load_network


@torch.no_grad()
def test_panels_are_outputs_and_masks():
    torch.manual_seed(0)
    network = build_network({"name": "phmnet", "width": 4, "modules": 1, "attention": "SC"}).eval()
    image = make_noise((16, 32, 3))
    rainy, panels = torch.tensor(image).permute(2, 0, 1)[None] / 255, compute_panels(network, image)
    *_, (scene_label, scene_mask), (_, channel_mask) = panels.items()
    assert np.array_equal(panels["coarse"], to_uint8_image(network(rainy).coarse[0]))
    assert np.array_equal(panels["rain layer"], to_uint8_image(network(rainy).rain[0]))
    expected = network.cascade[0].alpha.attention(network.scene_stem(rainy))[0, 0].numpy()
    assert scene_label == f"module 1, scene mask: {expected.min():.2f} to {expected.max():.2f}"
    assert np.allclose(scene_mask[..., 0], 255 * (expected - expected.min()) / np.ptp(expected), atol=1)
    assert len(np.unique(channel_mask)) == 4 and (channel_mask == channel_mask[0]).all()


def test_attention_draws_central_crop(derain):
    save_image("a.png", image := make_noise((21, 50, 3)))
    derain("attention", "a.png", "-o", "figure.png", "--size", 30)
    figure, crop = np.array(Image.open("figure.png")), image[:, 10:40]
    assert figure.shape == (5 * (LABEL_HEIGHT + 21), 4 * 30, 3)
    first, *_, refined = np.hsplit(figure[LABEL_HEIGHT : LABEL_HEIGHT + 21], 4)
    assert np.array_equal(first, crop)
    assert np.allclose(refined, derain_with(load_network("phmnet"), crop), atol=1)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("-o a.png", 1, "already exists"),
        ("-o b.jpg", 2, "end in .png"),
        ("-o b.png -m damnet", 2, "not a PHMNet"),
    ],
)
def test_invalid_argument_writes_nothing(derain, arguments, status, message):
    save_image("a.png", image := make_noise((16, 16, 3)))
    assert message in derain("attention", "a.png", *arguments.split(), status=status).err
    assert list(Path().iterdir()) == [Path("a.png")] and np.array_equal(Image.open("a.png"), image)
