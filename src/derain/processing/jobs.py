"""A job, which is one input with its output, and its result."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from derain.media.formats import Format
from derain.media.video.pipes import PipeReader, PipeWriter
from derain.processing.options import Options

OUTPUT_TAG, RAIN_TAG = ".derained", ".rain"

Status = Literal["done", "unchanged", "skipped", "failed"]
Stamp = tuple[int, int]  # a file's size and modification time


def add_tag(path: Path, tag: str) -> Path:
    """Return `path` with `tag` before its extension."""
    return path.with_name(f"{path.stem}{tag}{path.suffix}")


@dataclass(frozen=True)
class Job:
    """One input file and its output."""

    source: Path
    output: Path
    format: Format | None = None  # None keeps the source's
    label: str | None = None  # replaces the source path in messages
    input_stream: PipeReader | None = None  # a live video; `source` then holds only its first bytes
    output_stream: PipeWriter | None = None
    # What planning found:
    notices: tuple[str, ...] = ()
    skip_reason: str | None = None
    error: str | None = None
    clip_index: int | None = None  # shared by consecutive jobs whose images are the frames of one clip
    in_place_stamp: Stamp | None = None  # the source's stamp, if the output replaces it

    @property
    def name(self) -> str:
        return self.label or str(self.source)

    @property
    def rain_output(self) -> Path:
        return add_tag(self.output, RAIN_TAG)

    def list_outputs(self, rain_layer: bool) -> list[Path]:
        return [self.output, self.rain_output] if rain_layer else [self.output]

    def list_pending_outputs(self, options: Options) -> list[Path]:
        """Return the outputs that do not exist, or all of them with `options.overwrite`."""
        outputs = self.list_outputs(options.rain_layer)
        return [path for path in outputs if options.overwrite or not os.path.lexists(path)]


@dataclass(frozen=True)
class FileResult:
    """What happened to one input file.

    Attributes:
        input: The input's path.
        output: The output's path, or None if there is no output.
        status: `done`; `unchanged` (nothing was removed, so the input was copied); `skipped`; or `failed`.
        error: The cause of a failure, else None.
        notices: Warnings, such as metadata that was dropped, and the reason for a skip.
        seconds: Time spent reading, deraining and writing the file.
        frames: Number of frames written: 1 for an image.
        mean_change: Mean absolute difference of output and input before encoding, on a scale of 0 to 255.
        written: Every file that was written, including a rain layer.
    """

    input: str
    output: str | None
    status: Status
    error: str | None = None
    notices: Sequence[str] = ()
    seconds: float = 0.0
    frames: int = 0
    mean_change: float | None = None
    written: tuple[Path, ...] = ()

    @property
    def output_existed(self) -> bool:
        """Whether the file was skipped because its output exists."""
        return self.status == "skipped" and self.output is not None

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `derain run --json` prints."""
        values = {name: value for name, value in vars(self).items() if name != "written"}
        return values | {"notices": list(self.notices)}
