"""What a network declares about itself, and the execution policies that follow from it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal

from derain.utils.config import NonNegativeFloat, Range

MIN_TILE_SIZE = 64
MAX_TILE_SIZE = 1_000_000

# Below this cost, the single-threaded steps between convolutions are a large fraction of the run time.
_UINT8_GRAPH_MAX_GMAC = _PARALLEL_TILES_MAX_GMAC = 1.0
# Below this cost, a model runs 720p video at its frame rate on a laptop CPU.
_REAL_TIME_MAX_GMAC = 1.0


@dataclass(frozen=True)
class Capabilities:
    """The properties that a network declares. Cards of format 3 and later store them.

    Attributes:
        purpose: `derain` maps a rainy image to a clean one. `raindrop` estimates a correction on a
            downsampled image, `temporal` fuses video frames, and `classifier` detects rain.
        min_size: The smallest input side, in pixels. Smaller images are padded.
        multiscale: Whether large images also run downsampled, for wide streaks.
        can_embed_raindrop_stage: Whether its exported file may embed a `raindrop` model.
        has_uint8_graph: Whether the exporter can rewrite it as a graph for uint8 HWC pixels.
    """

    purpose: Literal["derain", "raindrop", "temporal", "classifier"] = "derain"
    min_size: Annotated[int, Range(1, 8192)] = 1
    multiscale: bool = False
    can_embed_raindrop_stage: bool = False
    has_uint8_graph: bool = False


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """Everything that the inference pipeline needs to know about a model. A `Card` is one.

    Attributes:
        size_multiple: Input sides are padded to a multiple of this.
        halo: The receptive-field radius in pixels, or None if unbounded, which disables tiling.
        tile: The default tile side in pixels.
        gmac: Billions of multiply-adds for a 481x321 image, or None if unknown.
    """

    capabilities: Capabilities
    size_multiple: Annotated[int, Range(1, 4096)]
    halo: Annotated[int, Range(0, 4096)] | None
    tile: Annotated[int, Range(MIN_TILE_SIZE, MAX_TILE_SIZE)]
    gmac: NonNegativeFloat | None

    @property
    def fixed_size(self) -> tuple[int | None, int | None]:
        """The only input height and width that the model accepts. None is any, as for all exported models."""
        return None, None

    @property
    def exports_uint8_graph(self) -> bool:
        """Whether the exported file also holds the uint8 HWC graph."""
        return self.capabilities.has_uint8_graph and self._costs_less_than(_UINT8_GRAPH_MAX_GMAC)

    @property
    def runs_tiles_in_parallel(self) -> bool:
        """Whether two concurrent tiles are faster than one tile with all the threads."""
        return self._costs_less_than(_PARALLEL_TILES_MAX_GMAC)

    @property
    def is_real_time(self) -> bool:
        """Whether the model is fast enough for video on a CPU."""
        return self._costs_less_than(_REAL_TIME_MAX_GMAC)

    @property
    def multiscale_min_size(self) -> float:
        """The short side from which the multi-scale pass runs. A real-time model skips it at 720p."""
        if not self.capabilities.multiscale:
            return math.inf
        return 750 if self.is_real_time else 600

    def _costs_less_than(self, gmac: float) -> bool:
        return self.gmac is not None and self.gmac < gmac


# By `network.name`, from the U-Net's minimum size. The papers' networks run at one scale, as published.
_BUILT_IN: dict[str, Callable[[int], Capabilities]] = {
    "unet": lambda min_size: Capabilities(
        min_size=min_size, multiscale=True, can_embed_raindrop_stage=True, has_uint8_graph=True
    ),
    "phmnet": lambda _: Capabilities(),
    "damnet": lambda _: Capabilities(),
    "wiper": lambda _: Capabilities("raindrop"),
    "steadier": lambda min_size: Capabilities("temporal", min_size),
    "classifier": lambda _: Capabilities("classifier"),
}


def get_builtin_capabilities(network_name: str, size_multiple: int, halo: int | None) -> Capabilities:
    """Return the capabilities of a built-in network, which cards of formats 1 and 2 do not store.

    Raises:
        ValueError: If `network_name` is not a built-in network.
    """
    if network_name not in _BUILT_IN:
        raise ValueError(f"network.name must be one of {', '.join(_BUILT_IN)}, not {network_name!r}")
    # Opposite borders closer than the receptive field do not occur in any training crop.
    return _BUILT_IN[network_name](math.ceil((halo or 0) / size_multiple) * size_multiple + 1)
