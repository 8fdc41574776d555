"""The papers' building blocks as plain loops over C x H x W arrays, as references for the networks."""

import numpy as np
import torch
from skimage.metrics import structural_similarity


def to_array(tensor):
    return tensor.detach().double().numpy()


def randomize(module, scale=0.3):
    torch.manual_seed(0)
    for parameter in module.parameters():
        parameter.data.normal_(0, scale)
    return module


def get_pixel(image, y, x):
    """All channels of a pixel, with the border repeated."""
    return image[:, np.clip(y, 0, image.shape[1] - 1), np.clip(x, 0, image.shape[2] - 1)]


def convolve(layer, image, repeat_border=False):
    weight, (_, height, width) = to_array(layer.weight), image.shape
    radius = weight.shape[2] // 2
    padded = np.pad(
        image, [(0, 0), (radius, radius), (radius, radius)], "edge" if repeat_border else "constant"
    )
    result = np.zeros((len(weight), height, width)) + to_array(layer.bias)[:, None, None]
    for i, j in np.ndindex(weight.shape[2:]):
        result += np.tensordot(weight[:, :, i, j], padded[:, i : i + height, j : j + width], 1)
    return result


def relu(values):
    return np.maximum(values, 0)


def sigmoid(values):
    return 1 / (1 + np.exp(-values))


def compute_ssim(a, b):
    options = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 0}
    return np.mean(
        [
            structural_similarity(*pair, data_range=1, **options)
            for pair in zip(to_array(a), to_array(b), strict=True)
        ]
    )
