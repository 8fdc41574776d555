"""Run a network that is in memory on whole images, through the inference pipeline."""

from collections.abc import Callable

from torch import Tensor

from derain.backends.torch import TorchBackend
from derain.datasets.images import RgbImage
from derain.inference.pipeline import remove_raindrops, run_pipeline
from derain.networks import Network
from derain.training.cost import compute_model_spec


def create_image_function(
    network: Network, raindrop_network: Network | None = None
) -> Callable[[RgbImage], RgbImage]:
    """Return a function of H x W x 3 uint8 images that does what `Derainer` does with the exported file.

    A raindrop network as `network` runs its own stage alone.
    """
    is_raindrop = network.capabilities.purpose == "raindrop"
    backend = TorchBackend(compute_model_spec(network), network, network if is_raindrop else raindrop_network)

    def derain(image: RgbImage) -> RgbImage:
        output = image.copy()
        (remove_raindrops if is_raindrop else run_pipeline)(output, backend)
        return output

    return derain


def to_uint8_image(image: Tensor) -> RgbImage:
    """Convert 3 x H x W in [0, 1] to H x W x 3 uint8."""
    return (image.clamp(0, 1) * 255).round().byte().permute(1, 2, 0).cpu().numpy()
