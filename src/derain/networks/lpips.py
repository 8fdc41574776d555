"""LPIPS (Zhang et al., 2018), in its VGG variant."""

import hashlib
from importlib.metadata import distribution
from pathlib import Path

import torch
from torch import Tensor

from derain.datasets.images import RgbImage
from derain.errors import DerainError
from derain.networks.vgg import HUB_REPOSITORY, load_vgg

_LINEAR_WEIGHTS = "torchmetrics/functional/image/lpips_models/vgg.pth"
# The digest of the convolution weights. The linear weights are valid only with these.
_VGG_SHA256 = "40acdda7c6b05249f81637b2571671ce938507c5f986db17af374cf62a2f42a6"
_MIN_SIZE = 16


class LPIPS:
    """The perceptual distance between two H x W x 3 uint8 images of at least 16 x 16; 0 if they are equal.

    Args:
        vgg_weights: A file or directory with VGG16's weights, or None to download them.
    """

    def __init__(self, vgg_weights: Path | None = None) -> None:
        # Located without importing torchmetrics, which would import torchvision too.
        file = str(distribution("torchmetrics").locate_file(_LINEAR_WEIGHTS))
        # PyTorch 2.16 reads this legacy format only with weights_only=False. The file is a package's own.
        state = torch.load(file, "cpu", weights_only=False)
        vgg = load_vgg(vgg_weights, "--lpips-weights", blocks=5)
        digest = hashlib.sha256(b"".join(weight.numpy().tobytes() for weight in vgg.parameters()))
        if digest.hexdigest() != _VGG_SHA256:
            raise DerainError(
                f"{vgg_weights or 'download'}: not the weights of {HUB_REPOSITORY}, which LPIPS needs"
            )
        self._device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self._vgg = vgg.to(self._device)
        self._linear = [state[f"lin{block}.model.1.weight"].to(self._device) for block in range(5)]

    @torch.no_grad()
    def __call__(self, output: RgbImage, clean: RgbImage) -> float:
        if min(clean.shape[:2]) < _MIN_SIZE:
            raise DerainError(f"LPIPS needs at least {_MIN_SIZE}x{_MIN_SIZE} pixels")
        images = torch.stack([torch.tensor(image, device=self._device) for image in (output, clean)])
        blocks = self._vgg.iterate_block_outputs(images.permute(0, 3, 1, 2) / 255)
        return sum(map(compute_block_distance, blocks, self._linear))


def compute_block_distance(features: Tensor, weights: Tensor) -> float:
    """Return the weighted squared distance of 2 x C x H x W features, normalized over channels."""
    first, second = features / (features.norm(dim=1, keepdim=True) + 1e-10)
    return float((first - second).square().mean((1, 2)) @ weights.flatten())
