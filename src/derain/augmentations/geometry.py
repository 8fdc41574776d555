"""Random crops and rotations."""

import math
from random import Random

import torch.nn.functional as F
from torch import Tensor


def sample_crop(image: Tensor, size: int, rng: Random, flip: bool) -> Tensor:
    """Return a C x size x size crop of a C x H x W image. With `flip`, half of the crops are mirrored."""
    top, left = (rng.randint(0, length - size) for length in image.shape[1:])
    crop = image[:, top : top + size, left : left + size]
    return crop.flip(2) if flip and rng.random() < 0.5 else crop


def rotate_and_scale(image: Tensor, angle: float, x_factor: float, y_factor: float) -> Tensor:
    """Rotate a C x S x S image by `angle` radians and shrink each axis by a factor. Pads by reflection."""
    cos, sin = math.cos(angle), math.sin(angle)
    matrix = image.new_tensor([[[cos * x_factor, -sin * x_factor, 0], [sin * y_factor, cos * y_factor, 0]]])
    grid = F.affine_grid(matrix, [1, *image.shape], align_corners=False)
    return F.grid_sample(image[None], grid, "bicubic", "reflection", align_corners=False)[0]


def apply_random_rotation(scene: Tensor, rng: Random) -> Tensor:
    """Rotate a 3 x S x S scene by up to one radian and foreshorten it, as for a camera that points up."""
    return rotate_and_scale(scene, rng.uniform(-1, 1), rng.uniform(1, 1.4), 1).clamp(0, 1)
