"""The [data] table of a recipe."""

from dataclasses import dataclass, field, make_dataclass
from typing import Any, Literal

from derain.augmentations import AUGMENTATIONS
from derain.rain import RAIN_PRESETS
from derain.utils.config import NonNegativeFloat, NonNegativeInt, UnitFloat

_DEFAULT_RAIN: dict[str, float] = dict(  # noqa: C408
    heavy=40, light=14, shower=13, curtain=12, fine=6, drizzle=2, close=3, lamplit=1, none=9
)
_FIELDS = [(key, UnitFloat, 0.0) for key in AUGMENTATIONS]
_Probabilities: Any = make_dataclass("_Probabilities", _FIELDS, frozen=True, kw_only=True)


@dataclass(frozen=True)
class Data(_Probabilities):
    """The source of training samples. It also has one probability field per key of `AUGMENTATIONS`.

    Attributes:
        source: Rendered rain over rain-free images ("photos") or synthetic scenes ("drawn"), or "pairs".
            The classifier also takes "unpaired" rainy and clear images.
        folders: The directories of images or pairs.
        clips: The directories of rain-free clips as numbered frames, for a temporal network.
        pairs: The directories of real pairs that are mixed with rendered rain.
        pair_fraction: The fraction of each batch that comes from `pairs`.
        rain: The sampling weight of each rain preset.
        flip: Whether crops are mirrored at random.
        decoys: The probability of a mined hard negative as the scene, tripled for rain-free samples.
        validation: The directories of validation pairs.
        workers: The number of rendering processes.
        pool: The capacity of the replay buffer in pairs, or 0 for none.
    """

    source: Literal["photos", "pairs", "drawn", "unpaired"] = "photos"
    folders: tuple[str, ...] = ()
    clips: tuple[str, ...] = ()
    pairs: tuple[str, ...] = ()
    pair_fraction: UnitFloat = 0.5
    rain: dict[str, NonNegativeFloat] = field(default_factory=_DEFAULT_RAIN.copy)
    flip: bool = True
    decoys: UnitFloat = 0.0
    validation: tuple[str, ...] = ()
    workers: NonNegativeInt = 0
    pool: NonNegativeInt = 0

    def __post_init__(self) -> None:
        if unknown := [kind for kind in self.rain if kind not in RAIN_PRESETS]:
            raise ValueError(f"rain.{unknown[0]} is no kind of rain; use one of {', '.join(RAIN_PRESETS)}")
        if not any(self.rain.values()):
            raise ValueError("rain must give at least one kind a weight above 0")
        if self.source in ("pairs", "unpaired") and self.workers:
            raise ValueError(f'workers must be 0 when data.source is "{self.source}"; they only render rain')
        if self.source in ("pairs", "unpaired") and self.pairs:
            raise ValueError(f'pairs must be empty when data.source is "{self.source}"; use data.folders')
        if self.pool and not self.workers:
            raise ValueError("pool is filled by data.workers, which must be at least 1")
        if self.source == "drawn" and self.folders:
            raise ValueError('folders must be empty when data.source is "drawn"; use "photos" or "pairs"')
