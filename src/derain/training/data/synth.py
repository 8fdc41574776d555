"""Write rainy and clean pairs from rain-free images."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from random import Random

from PIL import Image

from derain.datasets import list_images, read_rgb
from derain.errors import DerainError, UsageError
from derain.rain import Storm, draw_storm, render_image
from derain.rain.presets import OPT_IN_PRESETS, RAIN_PRESETS
from derain.utils.files import atomic_write, raise_if_exists
from derain.utils.paths import resolve_path


def synthesize_pairs(
    source: Path, output: Path, *, kinds: Sequence[str], seed: int, copies: int, overwrite: bool
) -> Iterator[DerainError | None]:
    """Write `copies` PNG pairs per image to `output`/input and `output`/target.

    Args:
        source: An image, or a directory of images at any depth.
        kinds: The rain presets to choose from. If empty, all but `OPT_IN_PRESETS`.
        seed: Determines the rain, together with each image's relative path.

    Yields:
        For each image, None or the error that made it fail.
    """
    kinds = kinds or [kind for kind in RAIN_PRESETS if kind not in OPT_IN_PRESETS]
    for kind in kinds:
        draw_storm(kind, seed)  # rejects an unknown kind before any file is written
    directories = [output / "input", output / "target"]
    if any(resolve_path(source).is_relative_to(resolve_path(directory)) for directory in directories):
        raise UsageError(f"{source}: is inside the output directory for the pairs; choose another -o")
    for path, name in _assign_names(source, directories).items():
        storms = {}
        for copy in range(1, copies + 1):
            rng = Random(f"{seed} {name} {copy}".encode(errors="surrogatepass"))
            file_name = f"{name}.png" if copies == 1 else f"{name}-{copy}.png"
            storms[file_name] = draw_storm(rng.choice(kinds), rng.getrandbits(48))
        try:
            _write_pairs(path, storms, directories, overwrite)
            yield None
        except DerainError as error:
            yield error
        except OSError as error:
            yield DerainError(f"{path}: cannot write its pairs: {error.strerror or error}")


def _assign_names(source: Path, output_directories: list[Path]) -> dict[Path, str]:
    if not source.exists():
        raise DerainError(f"{source}: no such file or directory")
    if source.is_file():
        return {source: source.stem}
    excluded = [resolve_path(directory) for directory in output_directories]
    paths = [
        path for path in list_images(source) if not any(map(resolve_path(path).is_relative_to, excluded))
    ]
    # The extension stays in the name where a.jpg and a.png would otherwise collide.
    stems = Counter(path.with_suffix("") for path in paths)
    names = {path: path if stems[path.with_suffix("")] > 1 else path.with_suffix("") for path in paths}
    return {path: name.relative_to(source).as_posix() for path, name in names.items()}


def _write_pairs(path: Path, storms: dict[str, Storm], directories: list[Path], overwrite: bool) -> None:
    if not overwrite:
        for name, directory in product(storms, directories):
            raise_if_exists(directory / name)
    scene = read_rgb(path)
    for name, storm in storms.items():
        for directory, image in zip(directories, render_image(scene, storm), strict=True):
            with atomic_write(directory / name, overwrite=overwrite) as temporary_path:
                Image.fromarray(image).save(temporary_path, "PNG", compress_level=3)
