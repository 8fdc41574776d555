"""Hard negative mining: the rain-free crops with the largest reconstruction error under the shipped `fast`.

Few random crops resemble rain, so uniform sampling gives a network too few of them to learn from.
"""

from collections.abc import Sequence
from random import Random

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from derain.augmentations.geometry import apply_random_rotation, sample_crop
from derain.augmentations.scenes import apply_random_sharpening
from derain.tensor_ops.color import compute_luma
from derain.training.weights import load_network

_CANDIDATES_PER_SCENE = 28
_MAX_CANDIDATES = 42_000
_SELECTED_FRACTION = 0.08
_BATCH_SIZES = {"cpu": 16, "cuda": 128}


class _Candidates(Dataset[Tensor]):
    """Augmented crops, regenerated from their index because storing them all takes gigabytes."""

    def __init__(self, scenes: Sequence[Tensor], crop: int) -> None:
        self._scenes, self._crop = scenes, crop

    def __getitem__(self, index: int) -> Tensor:
        scene, rng = self._scenes[index % len(self._scenes)], Random(index)
        view = sample_crop(scene, self._crop, rng, flip=True).rot90(rng.randrange(4), (1, 2)) / 255
        if rng.random() < 0.5:
            view = apply_random_rotation(view, rng)
        if rng.random() < 0.3:
            view = apply_random_sharpening(view, rng)
        # Dark lines are more frequent than bright ones, and inversion makes them bright.
        if rng.random() < 0.3:
            view = 1 - view
        return (view[rng.sample(range(3), 3) if rng.random() < 0.3 else [0, 1, 2]] * 255).round().byte()


@torch.no_grad()
def mine_hard_negatives(
    scenes: Sequence[Tensor], crop: int, device: torch.device, dtype: torch.dtype, workers: int = 0
) -> Tensor:
    """Return N x 3 x crop x crop uint8 crops of 3 x H x W uint8 scenes. The network runs in `dtype`."""
    network = load_network("fast").to(device)
    scenes = Random(0).sample(scenes, len(scenes))
    candidates = _Candidates(scenes, crop)

    def load_candidates(indices: Sequence[int]) -> DataLoader[Tensor]:
        return DataLoader(candidates, _BATCH_SIZES[device.type], sampler=indices, num_workers=workers)

    indices, errors = range(min(_MAX_CANDIDATES, _CANDIDATES_PER_SCENE * len(scenes))), []
    for batch in load_candidates(indices):
        clean = batch.to(device) / 255
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            output = network(network.pad_input(clean).contiguous(memory_format=torch.channels_last)).clean
        errors.append((output[:, :, :crop, :crop] - clean).square().mean((1, 2, 3)) * ~is_ambiguous(clean))
    hardest = torch.cat(errors).topk(round(_SELECTED_FRACTION * len(indices))).indices.tolist()
    return torch.cat(list(load_candidates(hardest)))


def is_ambiguous(views: Tensor) -> Tensor:
    """Flag N x 3 x H x W views of faint vertical texture. A network that preserves it preserves rain too."""
    dx, dy = (compute_luma(views).diff(dim=axis).abs().flatten(1) for axis in (3, 2))
    median_dx, median_dy = (gradient.quantile(0.5, dim=1) + 0.3 / 255 for gradient in (dx, dy))
    return (median_dx > 1.3 * median_dy) & (dx.mean(1) < 12 / 255)
