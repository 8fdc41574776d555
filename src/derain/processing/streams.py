"""Standard input, standard output and FIFOs.

Y4M, MPEG-TS and Matroska are streamed. Other formats pass through temporary files, because they need seeking.
"""

import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from io import BufferedIOBase
from pathlib import Path
from typing import IO, cast

from derain.errors import DerainError, UsageError
from derain.media.formats import Format, detect_format, get_format_by_extension
from derain.media.video.containers import MKV, WEBM, Container
from derain.media.video.pipes import PipeReader, PipeWriter
from derain.processing.jobs import Job
from derain.processing.plan import get_output_format, is_directory_name

STANDARD = "-"


def is_stream(name: str | None) -> bool:
    """Return whether an input or output name is a standard stream or a FIFO."""
    with suppress(OSError, ValueError):
        return name == STANDARD or (name is not None and stat.S_ISFIFO(os.stat(name).st_mode))  # noqa: PTH116
    return False


@contextmanager
def streamed_job(inputs: Sequence[str], output: str | None, *, rain_layer: bool) -> Iterator[Job]:
    """Yield the one job of a call that names a stream. An output that needs seeking is sent at the end."""
    source = inputs[0]
    if output is None and source != STANDARD:
        raise UsageError(f"{source}: a FIFO needs -o, with a file, a FIFO or - for standard output")
    output = output or STANDARD
    _validate_names(inputs, output, rain_layer)
    output_format = (
        get_format_by_extension(Path(output)) if is_stream(output) else get_output_format(Path(output))
    )
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        path, pipe = _open_input(source, directory, stack) if is_stream(source) else (Path(source), None)
        label = "standard input" if source == STANDARD else source
        if not is_stream(output):
            yield Job(path, Path(output), output_format, label=label, input_stream=pipe)
            return
        sink = sys.stdout.buffer if output == STANDARD else stack.enter_context(Path(output).open("wb"))
        container = output_format or _detect_container(path)
        is_streamed = isinstance(container, Container) and container.is_streamable
        if container in (MKV, WEBM) and output == STANDARD and not pipe:
            is_streamed = False  # a finished Matroska file has a duration and an index
        target = directory / "output"
        yield Job(
            path,
            target,
            output_format,
            label=label,
            input_stream=pipe,
            output_stream=PipeWriter(sink) if is_streamed else None,
        )
        if target.exists():
            with target.open("rb") as file:
                shutil.copyfileobj(file, sink)


def _validate_names(inputs: Sequence[str], output: str, rain_layer: bool) -> None:
    if len(inputs) > 1 or (inputs[0] != STANDARD and Path(inputs[0]).is_dir()):
        raise UsageError("- or a FIFO goes with one image or video only")
    if not is_stream(output) and is_directory_name(output):
        raise UsageError("a stream has no name to keep, so -o must name a file")
    if is_stream(output) and rain_layer:
        raise UsageError("--rain-layer writes a second file, so -o must name a file")
    if output == STANDARD and sys.stdout.isatty():
        raise UsageError("an image or video can't go to a terminal; redirect the output, or pass -o")


def _open_input(name: str, directory: Path, stack: ExitStack) -> tuple[Path, PipeReader | None]:
    """Return a file with the whole input; or a file with its header, for detection, and the pipe."""
    file: IO[bytes] = sys.stdin.buffer if name == STANDARD else stack.enter_context(Path(name).open("rb"))  # noqa: SIM115
    pipe = PipeReader(cast(BufferedIOBase, file))
    container = pipe.container
    # Damage in a Matroska file is found more exactly if the file can be inspected.
    if container and container.is_streamable and not (container in (MKV, WEBM) and file.seekable()):
        path = directory / f"input{container.suffixes[0]}"
        path.write_bytes(pipe.header)
        return path, pipe
    with (directory / "input").open("wb") as copy:
        copy.write(pipe.header)
        shutil.copyfileobj(file, copy)
    return directory / "input", None


def _detect_container(path: Path) -> Format | None:
    with suppress(DerainError, OSError):  # the job reports it
        return detect_format(path)
    return None
