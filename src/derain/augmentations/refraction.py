"""Composite streaks that take their color from the scene, as a drop's wide field of view makes them do."""

from random import Random

import torch
import torch.nn.functional as F
from torch import Tensor

from derain.augmentations.drawing import make_generator
from derain.rain.sampling import log_uniform


def composite_refractive_streaks(clip: Tensor, opacity: Tensor, rng: Random) -> Tensor:
    """Return a T x 3 x S x S clip behind streaks of the given T x 1 x S x S opacity, all in [0, 1].

    Without this variety, a temporal network recognizes rendered rain by its color and profile.
    """
    frame_count, _, size, _ = clip.shape
    if rng.random() < 0.75:  # flat tops and hard edges
        peak = F.max_pool2d(opacity, 3, 1, 1) + 1e-3
        opacity = peak * ((opacity / peak - 0.5) * rng.uniform(1, 5) + 0.5).clamp(0, 1)
    opacity = (opacity * rng.uniform(1, 2.2)).clamp(max=0.95)
    # Each column of drops shows another part of the scene.
    generator, rows, columns = make_generator(rng), rng.randint(2, 6), rng.choice([4, size // 6, size // 2])
    grid = F.affine_grid(torch.eye(2, 3).expand(frame_count, 2, 3), [frame_count, 3, rows, columns], False)
    grid = grid + log_uniform(rng, 0.05, 1) * torch.randn(grid.shape, generator=generator)
    views = F.grid_sample(F.avg_pool2d(clip, 4), grid, padding_mode="reflection", align_corners=False)
    views = F.interpolate(views, size, mode="bilinear") * rng.uniform(1, 2) + rng.uniform(0.05, 0.4)
    light = torch.lerp(views, clip.new_tensor(rng.uniform(0.5, 1)), rng.uniform(0, 0.7)).clamp(max=1)
    return clip + opacity * (light - rng.choice([1, rng.random()]) * clip).clamp(min=0)
