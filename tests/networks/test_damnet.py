from itertools import product

import numpy as np
import pytest
import torch
from reference_ops import compute_ssim, convolve, get_pixel, randomize, relu, to_array
from training_support import create_task

from derain.networks import build_network, parse_network_settings
from derain.networks.damnet import (
    DAMNet,
    DAMNetEstimate,
    DAMNetSettings,
    DerainingHead,
    apply_filters,
    index_dual_adjacent,
    unfold_neighborhood,
)
from derain.training.recipe_files import load_recipe
from derain.training.tasks.image import ImageBatch
from derain.training.trainer import compute_learning_rate

PAPER = load_recipe("damnet-rain100h").network | {"width": 2}
SHIPPED = {"name": "damnet", "width": 2}


def find_neighbors(x, length, step, interpolation):
    """Return x1, x2 and (x - x1) / (x2 - x1) of Eq. 1."""
    if interpolation == "periodic":
        x1 = x - x % step
        return x1, min(x1 + step, length - step), (x - x1) / step
    size = step if interpolation == "centered" else step // 2
    return x - size // 2, x - size // 2 + size, 0.5


def interpolate(previous, step, settings):
    result, mix = np.zeros_like(previous), settings.channel_mix
    for c, y, x in np.ndindex(previous.shape):
        y1, y2, v = find_neighbors(y, previous.shape[1], step, settings.interpolation)
        x1, x2, u = find_neighbors(x, previous.shape[2], step, settings.interpolation)
        r1, r2 = (
            (1 - u) * get_pixel(previous, row, x1) + u * get_pixel(previous, row, x2) for row in (y1, y2)
        )
        adjacent = c + 1 if c < 2 else 0 if settings.wrap_channels else 1
        for channel, d in ((c, 1 - mix), (adjacent, mix)):
            result[c, y, x] += d * ((1 - v) * r1 + v * r2)[channel]
    return result


def pixel_shuffle(features, scale):
    channels, height, width = features.shape
    result = np.zeros((channels // scale**2, height * scale, width * scale))
    for c, y, x in np.ndindex(result.shape):
        result[c, y, x] = features[(c * scale + y % scale) * scale + x % scale, y // scale, x // scale]
    return result


def build_container(image, step, is_periodic):
    taps = np.zeros((9, *image.shape))
    for y, x in np.ndindex(image.shape[1:]):
        subgrid = image[:, y % step :: step, x % step :: step]
        for tap, (i, j) in enumerate(product((-1, 0, 1), repeat=2)):
            if is_periodic:
                taps[tap, :, y, x] = get_pixel(subgrid, y // step + i, x // step + j)
            else:
                taps[tap, :, y, x] = get_pixel(image, y + i * step, x + j * step)
    return taps


def multiply(weights, taps):
    return sum((weights[3 * index : 3 * index + 3] + (index == 4)) * tap for index, tap in enumerate(taps))


@pytest.mark.parametrize(("mix", "wrap"), [(0, True), (0.5, True), (0.5, False)])
@pytest.mark.parametrize("interpolation", ["corners", "centered", "periodic"])
@pytest.mark.parametrize("step", [2, 4, 8])
def test_eq_1_and_2_dual_adjacent_indexing(step, interpolation, mix, wrap):
    image = torch.rand(1, 3, step, 2 * step).transpose(2, 2 + wrap)
    settings = DAMNetSettings(channel_mix=mix, wrap_channels=wrap, interpolation=interpolation)
    expected = interpolate(to_array(image[0]), step, settings)
    assert np.allclose(to_array(index_dual_adjacent(image, step, settings)[0]), expected)


@pytest.mark.parametrize(("interpolation", "shift"), [("corners", 0.5), ("centered", 0), ("periodic", 0)])
def test_only_corners_shift_the_map(interpolation, shift):
    ramp = torch.arange(8.0).expand(1, 3, 8, 8)
    result = index_dual_adjacent(ramp, 2, DAMNetSettings(interpolation=interpolation))
    assert torch.equal(result[..., 1:-1], ramp[..., 1:-1] + shift)


@pytest.mark.parametrize("is_periodic", [False, True])
@pytest.mark.parametrize("scale", [1, 2, 4, 8])
def test_eq_5_deraining_head(scale, is_periodic):
    head, features = randomize(DerainingHead(3, scale)), torch.randn(1, 3, 2, 3)
    image = torch.rand(1, 3, 2 * scale, 3 * scale)
    weights = pixel_shuffle(convolve(head.conv, to_array(features[0])), scale)
    expected = multiply(weights, build_container(to_array(image[0]), scale, is_periodic))
    actual = apply_filters(head(features), unfold_neighborhood(image, scale, is_periodic))
    assert np.allclose(to_array(actual[0]), expected, atol=1e-5)


@pytest.mark.parametrize("config", [SHIPPED, PAPER], ids=["shipped", "paper"])
def test_forward_matches_reference(config):
    network, rainy = randomize(build_network(config), 0.15), torch.rand(1, 3, 16, 16)

    def apply_block(layers, features):
        for layer in layers[::2]:
            features = relu(convolve(layer, features))
        return features

    features, skips, maps = 2 * to_array(rainy[0]) - 1, [], [to_array(rainy[0])]
    for level, layers in enumerate(network.encoder):
        skips.append(apply_block(layers, features))
        features = sum(skips[-1][:, i::2, j::2] for i, j in np.ndindex(2, 2)) / 4
        maps.append(interpolate(maps[-1], 2 ** (level + 1), parse_network_settings(config)))
    decoded = []
    for layers in network.decoder[:3]:
        decoded.insert(0, apply_block(layers, features))
        features = np.concatenate([pixel_shuffle(decoded[0], 2), skips.pop()])
    weights, containers = [], []
    for head, inputs, image in zip(network.heads, [features, *decoded], maps, strict=True):
        weights.append(pixel_shuffle(convolve(head.conv, inputs), head.scale))
        containers.append(build_container(image, head.scale, is_periodic=config is PAPER))
        if config is PAPER:
            containers[-1][4] = maps[0]
    heads = list(map(multiply, weights, containers))
    if config is PAPER:  # DR_total x RS
        final = multiply(convolve(network.final, np.concatenate(weights)), np.concatenate(containers))
    else:
        final = convolve(network.final, np.concatenate(heads), True)

    for is_training in (True, False):
        estimate = network.train(is_training)(rainy)
        assert np.allclose(to_array(torch.cat([*estimate.heads, estimate.clean])), [*heads, final], atol=1e-4)


def test_initial_network_is_identity():
    rainy = torch.rand(1, 3, 16, 16)
    assert torch.allclose(DAMNet(DAMNetSettings(width=2))(rainy).clean, rainy)
    estimate = build_network(PAPER)(rainy)
    assert all(torch.equal(image, rainy) for image in (estimate.clean, *estimate.heads))


def test_eq_4_and_6_joint_loss():
    torch.manual_seed(0)
    clean = torch.rand(2, 3, 16, 20)
    final, *heads = clean + torch.rand(5, 2, 3, 16, 20) / 3
    task = create_task({"name": "damnet"})
    terms = task.compute_losses(lambda _: DAMNetEstimate(final, heads=heads), ImageBatch(clean, clean), 0)
    paper = (
        sum(-0.1 * compute_ssim(head, clean) for head in heads)
        - 0.5 * compute_ssim(final, clean)
        + np.mean(to_array(final - clean) ** 2)
    )
    assert sum(terms.values()).item() == pytest.approx(paper + 0.9, abs=1e-5)


@pytest.mark.parametrize("name", ["damnet-rain100h", "damnet-rain1400", "damnet-spa", "damnet-raindrop"])
def test_paper_recipe_uses_float32(name):
    assert load_recipe(name).training.precision == "float32"


def test_final_loss_is_efderain_loss():
    torch.manual_seed(0)
    clean, final = torch.rand(2, 2, 3, 16, 20)
    task = create_task({"name": "damnet"}, loss={"head_ssim": 0, "mse": 0, "l1": 1, "final_ssim": 0.2})
    terms = task.compute_losses(lambda _: DAMNetEstimate(final, heads=()), ImageBatch(clean, clean), 0)
    expected = np.abs(to_array(final - clean)).mean() - 0.2 * compute_ssim(final, clean)
    assert sum(terms.values()).item() == pytest.approx(expected + 0.2, abs=1e-5)


def test_hold_then_linear_schedule():
    training = load_recipe("damnet-rain100h").training
    rates = [
        compute_learning_rate(training, 0, fraction) / training.learning_rate
        for fraction in (0, 0.5, 0.75, 1)
    ]
    assert rates == pytest.approx([1, 1, 0.5, 0])
