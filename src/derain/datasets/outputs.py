"""A directory of another method's outputs, matched to a data set's pairs by name."""

from collections import defaultdict
from collections.abc import Sequence
from os.path import commonpath
from pathlib import Path, PurePath

from derain.datasets.images import Pair, RgbImage, check_same_size, list_images, read_rgb
from derain.errors import DerainError


class OutputDirectory:
    """Each output has the stem of its rainy image or of its target, and any extension."""

    def __init__(self, root: Path, pairs: Sequence[Pair]) -> None:
        outputs: defaultdict[str, list[Path]] = defaultdict(list)
        for path in list_images(root):
            outputs[path.stem.removesuffix(".derained")].append(path)
        by_rainy, by_clean = [PurePath(p.rainy) for p in pairs], [PurePath(p.clean) for p in pairs]
        # One naming scheme applies to the whole directory, or an output could match the wrong pair.
        namings = [by_rainy, by_clean] if len(set(by_clean)) == len(pairs) else [by_rainy]
        names = max(namings, key=lambda naming: sum(name.stem in outputs for name in naming))
        parent = commonpath([name.parent for name in names])
        is_flat = len({name.stem for name in names}) == len(names)
        self._paths: dict[str, Path] = {}
        for pair, name in zip(pairs, names, strict=True):
            expected = PurePath(name.stem) if is_flat else name.relative_to(parent).with_name(name.stem)
            directory = (root / expected).parent
            matches = [path for path in outputs[name.stem] if is_flat or path.parent == directory]
            if not matches:
                raise DerainError(f"{pair.rainy}: has no output named {expected} in {root}")
            if len(matches) > 1:
                raise DerainError(f"{pair.rainy}: ambiguous output, {matches[0]} or {matches[1]}")
            self._paths[pair.rainy] = matches[0]

    def read(self, rainy: str, like: RgbImage) -> RgbImage:
        """Read the output for the rainy image at path `rainy`, and check that it has the size of `like`."""
        output = read_rgb(self._paths[rainy])
        check_same_size(self._paths[rainy], output, rainy, like)
        return output
