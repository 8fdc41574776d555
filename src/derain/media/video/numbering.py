"""The names of numbered frames. Importing this module does not load FFmpeg."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from derain.media.formats import get_format_by_extension

_NUMBERED_STEM = re.compile(r"(.*?)([0-9]+)([^0-9]*)")
_PLACEHOLDER = re.compile(r"%(0[0-9]{1,2})?d")


def group_numbered_frames(paths: Iterable[Path]) -> list[list[Path]]:
    """Return the sequences of two or more images whose paths differ only in their names' last number.

    Each sequence is in numeric order, so that 9.png precedes 10.png. Hidden files are ignored.
    """
    groups = defaultdict(list)
    for path in paths:
        file_format, match = get_format_by_extension(path), _NUMBERED_STEM.fullmatch(path.stem)
        if file_format and not file_format.muxer and match and not path.name.startswith("."):
            groups[path.parent, match[1], match[3], file_format.name].append((int(match[2]), path))
    return [[path for _, path in sorted(group)] for _, group in sorted(groups.items()) if len(group) > 1]


def is_frame_pattern(path: Path) -> bool:
    """Return whether a file name has a placeholder for a frame number, as in `%06d.png`."""
    return bool(_PLACEHOLDER.search(path.name))


def format_frame_name(pattern: Path, number: int) -> Path:
    """Return `pattern` with `number` in its placeholder."""
    return pattern.with_name(_PLACEHOLDER.sub(lambda match: match[0] % number, pattern.name, count=1))
