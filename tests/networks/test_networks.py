"""What every network must do."""

import pytest
import torch
from samples import load_derainer
from torch import nn
from training_support import create_random_batch, create_task

from derain.catalog import DERAINERS
from derain.networks import build_network
from derain.training.weights import load_weights

VARIANTS = [
    {"name": "unet", "widths": [8, 8], "blocks": [1, 1]},
    {"name": "unet", "widths": [8, 8], "blocks": [1, 1], "head_kernel": 1},
    {"name": "wiper", "widths": [8, 8, 8]},
    {"name": "wiper", "widths": [8, 8, 8], "mender": {"stride": 4, "widths": [8] * 4, "blocks": [1] * 4}},
    {"name": "temporal", "widths": [8, 8], "blocks": [1, 1]},
    {"name": "steadier", "widths": [8, 8]},
    {"name": "classifier", "width": 8},
    *({"name": "phmnet", "width": 8, "modules": 2, "attention": kinds} for kinds in ("SS", "SC", "CS", "CC")),
    {"name": "phmnet", "width": 8, "modules": 2, "modulation": False},
    {"name": "damnet", "width": 8},
    {"name": "damnet", "width": 8, "dual_adjacent": False},
    {"name": "damnet", "width": 8, "channel_mix": 0},
    {"name": "damnet", "width": 8, "fusion": "weights", "center_tap": "input", "interpolation": "periodic"},
    *(
        {"name": "damnet", "width": 8, "layers": [int(layer) for layer in layers]}
        for layers in ("1234", "34", "0123", "012", "01", "04", "234")
    ),
]


@pytest.mark.parametrize("config", VARIANTS, ids=str)
def test_every_parameter_gets_a_gradient(config):
    torch.manual_seed(0)
    network, task = build_network(config), create_task(config)
    optimizer = torch.optim.Adam(network.parameters())
    for _ in range(2):  # heads that start at zero pass nothing back until they have moved
        optimizer.zero_grad()
        batch = create_random_batch(task)
        sum(task.compute_losses(network, batch, 10**6).values()).backward()
        optimizer.step()
    assert [
        name for name, weight in network.named_parameters() if weight.grad is None or not weight.grad.any()
    ] == []
    if config["name"] == "phmnet":
        assert not task.extract_features(batch.clean).requires_grad


@pytest.mark.parametrize("model", DERAINERS)
def test_card_halo_bounds_receptive_field(model):
    """NaN passes through every operation, so it marks all that a pixel touches, whatever the weights."""
    card = load_derainer(model).card
    network = build_network(load_weights(model)[0]).eval()
    multiple, radius = card.size_multiple, 0
    for axis in (2, 3):
        images = torch.rand(multiple, 3, 256, multiple).transpose(2, axis).contiguous()
        for phase in range(multiple):
            images[phase].select(axis - 1, 128 + phase).fill_(torch.nan)
        with torch.no_grad():
            touched = network(images).clean.transpose(2, axis).isnan().any(1).any(2)
        phase, index = touched.nonzero().T
        radius = max(radius, (index - 128 - phase).abs().max())
    assert card.halo - multiple <= radius <= card.halo


@pytest.mark.parametrize(("name", "millions"), [("phmnet", 1.24), ("damnet", 11.4)])
def test_paper_parameter_counts(name, millions):
    count = nn.utils.parameters_to_vector(build_network({"name": name}).parameters()).numel()
    assert count / 1e6 == pytest.approx(millions, rel=0.01)
