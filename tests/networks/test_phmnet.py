import numpy as np
import pytest
import torch
from reference_ops import compute_ssim, convolve, randomize, relu, sigmoid, to_array
from safetensors.torch import save_file
from training_support import create_task

from derain.errors import DerainError
from derain.networks import build_network
from derain.networks.phmnet import (
    HybridModulatedModule,
    PHMNet,
    PHMNetEstimate,
    PHMNetSettings,
    SpatialAttention,
)
from derain.networks.vgg import VGGFeatures
from derain.training.recipe_files import load_recipe
from derain.training.tasks.image import ImageBatch
from derain.training.tasks.phmnet import EPSILON, compute_contrastive_loss
from derain.training.weights import load_network

SMALL = PHMNetSettings(width=4, modules=2)


def compute_mask(unit, features):
    pooled = np.zeros((2, *features.shape[1:]))
    for y, x in np.ndindex(features.shape[1:]):
        pooled[:, y, x] = max(features[:, y, x]), sum(features[:, y, x]) / len(features)
    return sigmoid(convolve(unit.conv, pooled))


def modulate(module, j, r):
    alpha, beta = sigmoid(module.alpha.balance.item()), sigmoid(module.beta.balance.item())
    mask_j = compute_mask(module.alpha.attention, j)
    j_mid = relu(convolve(module.scene_1, alpha * mask_j * j))
    r_mid = relu(convolve(module.rain_1, (1 - alpha) * mask_j * r))
    mask_r = compute_mask(module.beta.attention, r_mid)
    return (
        relu(convolve(module.scene_2, j_mid * beta * mask_r)) + j,
        relu(convolve(module.rain_2, r_mid * (1 - beta) * mask_r)) + r,
    )


@pytest.mark.parametrize("training", [True, False])
def test_eq_5_and_6_spatial_attention(training):
    unit, features = randomize(SpatialAttention()).train(training), torch.randn(2, 4, 5, 6)
    assert np.allclose(to_array(unit(features)[1]), compute_mask(unit, to_array(features[1])), atol=1e-5)


def test_eq_4_hybrid_modulation():
    module, (j, r) = randomize(HybridModulatedModule(SMALL)), torch.randn(2, 1, 4, 5, 6)
    assert np.allclose(
        to_array(torch.cat(module(j, r))), modulate(module, to_array(j[0]), to_array(r[0])), atol=1e-5
    )


def test_eq_2_and_3_both_stages():
    network, rainy = randomize(PHMNet(SMALL), 0.15), torch.rand(1, 3, 16, 16)
    j = first = convolve(network.scene_stem, to_array(rainy[0]))
    r = convolve(network.rain_stem, to_array(rainy[0]))
    for module in network.cascade:
        j, r = modulate(module, j, r)
    coarse, rain = convolve(network.scene_head, j + first), convolve(network.rain_head, r)
    stage = network.refinement
    fused = convolve(stage.fuse_2, relu(convolve(stage.fuse_1, np.concatenate([coarse, rain]))))
    levels = [fused]
    for size in (2, 4, 8, 16):
        levels.append(np.zeros_like(fused))
        for y, x in np.ndindex(16, 16):
            top, left = y - y % size, x - x % size
            levels[-1][:, y, x] = fused[:, top : top + size, left : left + size].mean((1, 2))
    refined = (np.tanh(convolve(stage.output, np.concatenate(levels))) + 1) / 2

    estimate = network(rainy)
    actual = torch.cat([estimate.coarse, estimate.rain, estimate.clean])
    assert np.allclose(to_array(actual), [coarse, rain, refined], atol=1e-4)


def test_initial_network_is_near_identity():
    torch.manual_seed(0)
    rainy = torch.rand(1, 3, 32, 32)
    assert (PHMNet(PHMNetSettings(width=16))(rainy).clean - rainy).abs().mean() < 0.05


@pytest.mark.parametrize("modulation", [True, False])
def test_paper_recipe_has_default_initialization(modulation):
    """PyTorch samples uniformly within 1 / sqrt(fan_in), with or without modulation."""
    torch.manual_seed(0)
    recipe = load_recipe("phmnet-paper")
    network = build_network(recipe.network | {"width": 16, "modules": 2, "modulation": modulation})
    for weight in (weight for weight in network.parameters() if weight.ndim == 4):
        assert 0.8 < weight.abs().max() * weight[0].numel() ** 0.5 <= 1 and weight.all()
    assert recipe.training.precision == "float32"


def test_paper_features_are_input_of_last_classifier_layer():
    task = create_task({"name": "phmnet"}, loss=load_recipe("phmnet-paper").loss)
    classifier, images = load_network("rain-classifier"), torch.rand(2, 3, 32, 32)
    assert torch.allclose(classifier.verdict(task.extract_features(images))[:, 0], classifier(images))
    assert create_task({"name": "phmnet"}).extract_features(images).shape == (2, 64, 4, 4)


def cosine_distance(a, b):
    a, b = to_array(a).ravel(), to_array(b).ravel()
    return 1 - sum(a * b) / (sum(a * a) * sum(b * b)) ** 0.5


def test_eq_10_excludes_rain_free_pairs():
    torch.manual_seed(0)
    output, rainy, clean = torch.rand(3, 2, 3, 4, 4)
    rainy[1] = clean[1]
    to_clean, to_rainy = (cosine_distance(output[0] ** 2, images[0] ** 2) for images in (clean, rainy))
    assert compute_contrastive_loss(torch.square, output, ImageBatch(rainy, clean)).item() == pytest.approx(
        to_clean / (to_rainy + EPSILON), 1e-4
    )
    assert compute_contrastive_loss(torch.square, output, ImageBatch(clean, clean)) == 0


def test_eq_7_to_9_total_loss():
    torch.manual_seed(0)
    refined, rain, coarse, rainy, clean = torch.rand(5, 1, 3, 16, 16)
    task, estimate = create_task({"name": "phmnet"}), PHMNetEstimate(refined, rain, coarse=coarse)
    terms = task.compute_losses(lambda _: estimate, ImageBatch(rainy, clean), 0)
    to_clean, to_rainy = (
        cosine_distance(task.extract_features(refined), task.extract_features(images))
        for images in (clean, rainy)
    )
    expected = {
        "coarse": np.abs(to_array(coarse - clean)).mean(),
        "refined": np.abs(to_array(refined - clean)).mean(),
        "ssim": 1 - compute_ssim(refined, clean),
        "physical": 2 * np.abs(to_array(coarse + rain - rainy)).mean(),
        "contrastive": 0.001 * to_clean / (to_rainy + EPSILON),
    }
    assert {name: term.item() for name, term in terms.items()} == pytest.approx(expected, rel=1e-3)


def test_vgg_features_load_from_file():
    vgg, images = VGGFeatures(), torch.rand(1, 3, 16, 16)
    settings = {"features": "vgg", "feature_weights": "vgg.safetensors"}
    with pytest.raises(DerainError, match="no VGG16 weights"):
        create_task({"name": "phmnet"}, loss=settings)
    save_file(vgg.state_dict(), "vgg.safetensors")
    assert torch.equal(create_task({"name": "phmnet"}, loss=settings).extract_features(images), vgg(images))
