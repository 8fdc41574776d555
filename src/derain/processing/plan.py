"""Map input files to output files, before any is processed."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from derain.errors import DerainError, UsageError
from derain.media.formats import (
    FORMATS,
    IMAGE_FORMATS,
    Format,
    detect_format,
    get_format_by_extension,
    get_unsupported_media_reason,
)
from derain.media.video.containers import CONTAINERS, choose_output_container
from derain.media.video.numbering import group_numbered_frames
from derain.processing.jobs import OUTPUT_TAG, RAIN_TAG, Job, add_tag
from derain.processing.markers import get_stamp, is_marked_done
from derain.processing.options import Options, resolve_steady
from derain.utils.files import list_visible_files
from derain.utils.paths import PathKeys, resolve_path

_TYPESCRIPT_EXTENSIONS = (".ts", ".mts")
_ALREADY_DERAINED = "already derained by a run that was interrupted or had failures"


def is_directory_name(output: str) -> bool:
    """Return whether the value of `-o` names a directory."""
    return output.endswith(("/", os.sep)) or Path(output).is_dir() or not Path(output).suffix


def get_output_format(output: Path) -> Format:
    """Return the format that the extension of `output` selects, or raise UsageError."""
    if output_format := get_format_by_extension(output):
        return output_format
    extensions = ", ".join(known.suffixes[0] for known in FORMATS if known.suffixes)
    raise UsageError(f"{output}: unknown extension; use {extensions}, or a trailing / for a directory")


def plan_jobs(inputs: Sequence[Path], output: str | None, options: Options) -> list[Job]:
    """Expand directories and name every output.

    Args:
        inputs: Files and directories.
        output: A file, a directory, or None to write next to each input.
        options: The options of the run.

    Returns:
        A job for every media file. Those that will not be processed have a `skip_reason` or an `error`.

    Raises:
        UsageError: Two outputs collide, or an output would replace an input.
    """
    inputs = list(dict.fromkeys(inputs))
    is_steady = resolve_steady(options.steady, options.steady_model)
    if is_steady and len(inputs) == 1 and os.path.isdir(inputs[0]) and output and _is_video_name(output):  # noqa: PTH112
        return [Job(inputs[0], Path(output), get_output_format(Path(output)))]
    if output is None:
        jobs = [job for path in inputs for job in _expand_input(path, None, None)]
    elif len(inputs) == 1 and not os.path.isdir(inputs[0]) and not is_directory_name(output):  # noqa: PTH112
        jobs = [Job(inputs[0], Path(output), get_output_format(Path(output)))]
    else:
        root = Path(output)
        if root.is_file() or (get_format_by_extension(root) and not is_directory_name(output)):
            hint = "; --steady makes a directory of numbered frames one video" * _is_video_name(output)
            raise UsageError(f"{output}: names a file, but these inputs need an output directory{hint}")
        directories = set(filter(os.path.isdir, inputs))
        jobs = []
        for path in inputs:
            keeps_name = path in directories and len(directories) > 1
            jobs += _expand_input(path, root / resolve_path(path).name if keeps_name else root, root)
    jobs = _resolve_conflicts(list(_choose_containers(list(dict.fromkeys(jobs)), options.codec)), options)
    return _group_clips(jobs, options) if is_steady and len(jobs) > 1 else jobs


def _is_video_name(output: str) -> bool:
    return not is_directory_name(output) and get_format_by_extension(Path(output)) in CONTAINERS


def _group_clips(jobs: list[Job], options: Options) -> list[Job]:
    """Put each sequence of numbered images first, in numeric order and with a `clip_index`."""
    by_source = {job.source: job for job in jobs if not (job.skip_reason or job.error)}
    clips = enumerate(group_numbered_frames(by_source))
    frames = [replace(by_source.pop(path), clip_index=index) for index, clip in clips for path in clip]
    if frames and (options.start or options.duration):
        raise UsageError("--start and --duration need a video as the input or the output, not only frames")
    notices = ("is in no sequence of numbered frames, so --steady does not apply",)
    others = [
        replace(job, notices=notices) if get_format_by_extension(job.source) in IMAGE_FORMATS else job
        for job in by_source.values()
    ]
    return frames + others + [job for job in jobs if job.skip_reason or job.error]


def _expand_input(path: Path, output_directory: Path | None, output_root: Path | None) -> Iterator[Job]:
    def create_job(source: Path, name: str) -> Job:
        return Job(source, output_directory / name if output_directory else add_tag(source, OUTPUT_TAG))

    if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises PermissionError)
        yield create_job(path, path.name)
        return
    excluded = "/"
    if output_root and resolve_path(output_root).is_relative_to(resolve_path(path)):
        excluded = f"{resolve_path(output_root).relative_to(resolve_path(path)).as_posix()}/"
    errors: list[OSError] = []
    for name in list_visible_files(path, errors.append):
        if name.startswith(excluded):
            continue
        job = create_job(path / name, name)
        if _is_supported(job.source):
            is_output = _has_output_name(job.source)
            yield replace(job, skip_reason="is named like an output of derain") if is_output else job
        elif reason := get_unsupported_media_reason(job.source):
            yield replace(job, skip_reason=reason)
    for error in errors:
        yield Job(Path(error.filename), Path(error.filename), error=error.strerror)


def _choose_containers(jobs: list[Job], codec: str | None) -> Iterator[Job]:
    """Rename the outputs of videos whose own container cannot hold the result."""
    taken = {str(job.output).casefold() for job in jobs if not job.skip_reason}
    for job in jobs:
        with suppress(DerainError, OSError):  # running the job reports these
            if not (job.format or job.skip_reason or get_format_by_extension(job.source) in IMAGE_FORMATS):
                source_format = detect_format(job.source)
                container = choose_output_container(job.source, source_format, codec)
                if container != source_format:
                    # Next to its source, an untagged output would be an input of the next run.
                    is_adjacent = resolve_path(job.output.parent) == resolve_path(job.source.parent)
                    suffix = OUTPUT_TAG * is_adjacent + container.suffixes[0]
                    output = job.output.with_name(job.source.stem + suffix)
                    if output != job.output and str(output).casefold() in taken:
                        output = output.with_name(job.source.name + suffix)
                    taken.add(str(output).casefold())
                    notice = f"written as {container.name}: {source_format.name} cannot hold the result"
                    job = replace(job, output=output, format=container, notices=(notice,))
        yield job


def _has_output_name(path: Path) -> bool:
    return any(name.endswith((OUTPUT_TAG, OUTPUT_TAG + RAIN_TAG)) for name in (path.stem, path.name))


def _is_supported(path: Path) -> bool:
    """A supported extension alone is enough, so that corrupt files are reported."""
    with suppress(OSError):
        if path.suffix in _TYPESCRIPT_EXTENSIONS and path.is_file():
            with path.open("rb") as file:
                return b"\0" in file.read(4096)
    with suppress(DerainError, OSError):
        return bool(get_format_by_extension(path) or detect_format(path))
    return False


def _resolve_conflicts(jobs: list[Job], options: Options) -> list[Job]:
    get_key = PathKeys().get_key
    # A second run finds the outputs of the first, which the jobs that wrote them account for.
    outputs = {path for job in jobs if not job.error for path in job.list_outputs(True) if path != job.source}
    jobs = [job for job in jobs if not (_has_output_name(job.source) and job.source in outputs)]
    mask = options.mask and get_key(resolve_path(Path(options.mask)))
    readers: dict[Path, list[Job]] = {}
    writers: dict[Path, Job] = {}
    # Symbolic links come last, so that the file itself is processed and a link to it is skipped.
    for index in sorted(range(len(jobs)), key=lambda i: os.path.islink(jobs[i].source)):  # noqa: PTH114
        job = jobs[index]
        if job.skip_reason or job.error:
            continue
        entry, content, output = map(get_key, (job.source, resolve_path(job.source), job.output))
        if output in (entry, content):
            if not options.overwrite:
                raise UsageError(f"{job.output}: is the input itself; pass --overwrite to replace it")
            job = replace(job, in_place_stamp=get_stamp(job.source))
        duplicate = writers.get(output) or (writers.get(content) if job.in_place_stamp else None)
        if content == mask and len(jobs) > 1:
            job = replace(job, skip_reason="is the mask")
        elif duplicate and duplicate in readers.get(content, []):
            job = replace(job, skip_reason=f"is the same file as {duplicate.name}")
        elif job.in_place_stamp and is_marked_done(job.output):
            job = replace(job, skip_reason=_ALREADY_DERAINED)
        else:
            for key in {entry, content}:
                readers.setdefault(key, []).append(job)
            for path in job.list_outputs(options.rain_layer):
                if (other := writers.setdefault(get_key(path), job)) is not job:
                    raise UsageError(f"{other.name} and {job.name} would both be written to {path}")
        jobs[index] = job
    for key, job in writers.items():
        if key == mask or any(reader is not job for reader in readers.get(key, [])):
            raise UsageError(f"the output of {job.name} would replace another input, {key}")
    return jobs
