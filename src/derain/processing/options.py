"""The options that `derain run` and `derain.process_file` share."""

import math
import os
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import get_args

from derain.errors import UsageError
from derain.media.video.containers import MKV

DERAINER_OPTIONS = ("strength", "dehaze", "tile", "device", "threads", "int8")
_ACCEPTED_TYPES = {float: Real, int: Integral}


@dataclass(frozen=True)
class Options:
    """One field for each option of `derain run`; docs/run.md describes them."""

    model: str | os.PathLike | None = None
    strength: float = 1.0
    dehaze: float = 0.0
    mask: str | os.PathLike | None = None
    tile: int | None = None
    device: str = "auto"
    threads: int | None = None
    int8: bool = True
    steady: bool | None = None
    steady_model: str | os.PathLike | None = None
    compare: bool = False
    rain_layer: bool = False
    overwrite: bool = False
    codec: str | None = None
    crf: int | None = None
    start: float | None = None
    duration: float | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            value, types = getattr(self, field.name), get_args(field.type) or (field.type,)
            if not isinstance(value, tuple(_ACCEPTED_TYPES.get(member, member) for member in types)):
                expected = " or ".join(member.__name__ for member in types if member is not type(None))
                raise UsageError(f"{field.name} must be of type {expected}, not {type(value).__name__}")
        if self.codec not in (None, *MKV.video_codecs):
            raise UsageError(f"codec must be one of {', '.join(MKV.video_codecs)}, not {self.codec!r}")
        if self.crf is not None and not 0 <= self.crf <= 63:
            raise UsageError(f"crf must be from 0 to 63, not {self.crf}")
        if self.start is not None and not 0 <= self.start < math.inf:
            raise UsageError(f"start must be at least 0 seconds and finite, not {self.start}")
        if self.duration is not None and not 0 < self.duration < math.inf:
            raise UsageError(f"duration must be more than 0 seconds and finite, not {self.duration}")


def resolve_steady(steady: bool | None, steady_model: str | os.PathLike | None) -> bool | None:
    """Return the value of `--steady`, which `--steady-model` implies unless `--no-steady` is given."""
    return True if steady is None and steady_model else steady
