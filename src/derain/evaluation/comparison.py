"""Set up `derain eval`: each data set's samples, methods and notices."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from derain.datasets import Pair, find_pairs, get_dataset_names, split_source
from derain.datasets.layouts import has_clip_layout
from derain.datasets.leakage import matches_training_image
from derain.datasets.outputs import OutputDirectory
from derain.errors import UsageError
from derain.evaluation.scores import INPUT, Method, Sample, identity
from derain.evaluation.temporal import create_clip_method, group_clips
from derain.inference import Derainer, Steadier
from derain.inference.steadier import uses_temporal_model
from derain.processing.options import resolve_steady
from derain.utils.paths import resolve_path

if TYPE_CHECKING:
    from derain.evaluation.clips import Clip

_MOTION_NOTICE = "the camera or scene moves, so the temporal median is no valid target"


class Comparison(NamedTuple):
    """One data set, and the methods to score on it."""

    name: str
    samples: "list[Pair] | Clip"
    methods: dict[str, Method]
    notices: list[str]


def plan_comparisons(
    sources: Sequence[str],
    models: Sequence[str],
    outputs: Sequence[Path],
    steady: bool | None = None,
    steady_model: Path | None = None,
) -> list[Comparison]:
    """Load the models and index the data sets, so that unmatched files fail before any scoring.

    Args:
        sources: Arguments for `find_pairs`, or paths of clips from a fixed camera.
        models: Names of shipped models, or paths of ONNX files.
        outputs: Directories of other methods' outputs.
        steady: Whether to treat every data set as clips, and use the temporal model. By default it is used
            as in `derain run`, on video files and on layouts of clips.
        steady_model: An exported temporal model. It implies `steady`.
    """
    directories = {name: Path(path) for path, name in get_dataset_names(list(map(str, outputs))).items()}
    if duplicates := {INPUT, *models} & set(directories) | {INPUT} & set(models):
        raise UsageError(f"two rows would be named {min(duplicates)}; rename the directory or file")
    derainers = {model: Derainer(model) for model in models}
    steady = resolve_steady(steady, steady_model)
    names, comparisons = get_dataset_names(sources), []
    for source, name in names.items():
        prefix, path = split_source(source)
        methods: dict[str, Method] = {INPUT: identity, **derainers}
        samples: list[Pair] | Clip
        if path.is_file() and not prefix:
            from derain.evaluation import clips  # FFmpeg is slow to import

            if directories:
                raise UsageError(f"{path}: --outputs requires a directory of pairs, not a clip")
            samples = clips.Clip(path)
            notices = [_MOTION_NOTICE] * samples.has_motion
        else:
            samples = find_pairs(source)
            half = None if prefix else samples[0].rainy_half
            notices = [f"side-by-side pairs, whose {half} half was detected as the rainy one"] * bool(half)
            for method, root in directories.items():
                nested = root / resolve_path(path).name
                is_nested = len(names) > 1 or nested.is_dir()
                methods[method] = OutputDirectory(nested if is_nested else root, samples)
        temporal_models = [model for model in models if uses_temporal_model(derainers[model], steady)]
        if temporal_models and (steady or not isinstance(samples, list) or has_clip_layout(source)):
            sequences: Sequence[Iterable[Sample]] = [samples]
            if isinstance(samples, list):
                sequences = groups = group_clips(samples)
                samples = [pair for group in groups for pair in group]
            for model in temporal_models:
                methods[model] = create_clip_method(Steadier(derainers[model], steady_model), sequences)
        notices += _check_leakage(samples, derainers)
        comparisons.append(Comparison(name, samples, methods, [f"{name}: {notice}" for notice in notices]))
    comparisons[0].notices[:0] = [notice for derainer in derainers.values() for notice in derainer.notices]
    return comparisons


def _check_leakage(samples: "list[Pair] | Clip", derainers: dict[str, Derainer]) -> Iterator[str]:
    hashes = {name: known for name, derainer in derainers.items() if (known := derainer.card.fingerprints)}
    if not hashes:
        return
    if isinstance(samples, list):
        readers = {pair.clean: pair.read_clean for pair in samples}
    else:
        readers = {"the clip": lambda: samples.background}
    leaked: dict[str, list[str]] = {model: [] for model in hashes}
    for path, read_target in readers.items():
        target = read_target()
        for model, known in hashes.items():
            leaked[model] += [Path(path).name] * matches_training_image(target, known)
    for model, names in leaked.items():
        if names:
            yield (
                f"warning: train/test leakage: {len(names)} of {len(readers)} targets (e.g. {names[0]}) "
                f"are in the training set of model '{model}'; PSNR and SSIM are inflated"
            )
