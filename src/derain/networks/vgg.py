"""VGG16's convolutions: the feature space of LPIPS, and of PHMNet's Table 7."""

from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from derain.errors import DerainError

HUB_REPOSITORY = "timm/vgg16.tv_in1k"
_FILE_NAME = "model.safetensors"
_BLOCKS = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))


class VGGFeatures(nn.Module):
    """The first `blocks` blocks, with the weight keys of torchvision and timm."""

    color_statistics: Tensor

    def __init__(self, blocks: int = 3) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        inputs = 3
        for width, convs in _BLOCKS[:blocks]:
            for _ in range(convs):
                layers += [nn.Conv2d(inputs, width, 3, padding=1), nn.ReLU(inplace=True)]
                inputs = width
            layers.append(nn.MaxPool2d(2))
        self.features = nn.Sequential(*layers[:-1])
        statistics = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
        self.register_buffer("color_statistics", statistics[..., None, None], persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """Return the last block's features of N x 3 x H x W images in [0, 1]."""
        *_, last = self.iterate_block_outputs(images)
        return last

    def iterate_block_outputs(self, images: Tensor) -> Iterator[Tensor]:
        """Yield each block's features, before pooling."""
        mean, deviation = self.color_statistics
        features = (images - mean) / deviation
        for layer in self.features:
            if isinstance(layer, nn.MaxPool2d):
                yield features
            features = layer(features)
        yield features


def load_vgg(source: str | Path | None, setting: str, blocks: int = 3) -> VGGFeatures:
    """Load frozen weights from the file or directory `source`, or else from the Hugging Face hub.

    `setting` is the option or recipe key that sets `source`, for the error message.
    """
    from huggingface_hub import hf_hub_download

    network = VGGFeatures(blocks)
    try:
        path = Path(source or hf_hub_download(HUB_REPOSITORY, _FILE_NAME))
        with safe_open(path / _FILE_NAME if path.is_dir() else path, "pt") as file:
            network.load_state_dict({name: file.get_tensor(name) for name in network.state_dict()})
    except (OSError, SafetensorError, RuntimeError) as error:
        raise DerainError(
            f"{source or HUB_REPOSITORY}: no VGG16 weights ({type(error).__name__}); "
            f"point {setting} at a copy of {HUB_REPOSITORY}'s {_FILE_NAME}, or its directory"
        ) from None
    return network.requires_grad_(False)
