"""Score clips with the temporal model, as `derain run` derains them."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from pathlib import Path

from derain.datasets import Pair
from derain.datasets.images import RgbImage
from derain.errors import DerainError
from derain.evaluation.scores import Sample
from derain.inference import Steadier
from derain.media.video.numbering import group_numbered_frames


def group_clips(pairs: Sequence[Pair]) -> list[list[Pair]]:
    """Split pairs into clips by their numbered rainy files, each in numeric order."""
    by_path = {Path(pair.rainy): pair for pair in pairs}
    clips = [[by_path.pop(path) for path in paths] for paths in group_numbered_frames(list(by_path))]
    if by_path:
        raise DerainError(f"{min(by_path)}: is not one of a clip's numbered frames; pass --no-steady")
    return clips


def create_clip_method(
    steadier: Steadier, clips: Iterable[Iterable[Sample]]
) -> Callable[[RgbImage], RgbImage]:
    """Return a method that must be called once for each frame of `clips`, in order.

    It reads the frames itself, since each result needs the next frame.
    """
    results = chain.from_iterable(steadier.map(sample.read()[0] for sample in clip) for clip in clips)
    return lambda _: next(results)
