"""`derain run`."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from derain.cli.support import device_option, json_option, overwrite_option, require_extra, threads_option
from derain.errors import DerainError, UsageError


@click.command()
@click.argument("inputs", nargs=-1)
@click.option("-o", "--output", help="File, directory, or - for stdout.  [default: NAME.derained.EXT]")
@click.option("-m", "--model", help="best, fast, phmnet, damnet or a file.  [default: best; fast for video]")
@click.option("--strength", type=click.FloatRange(0, 1), default=1.0, help="Scale factor of the change.")
@click.option("--dehaze", type=click.FloatRange(0, 1), default=0.0, help="Reduce the veil of distant rain.")
@click.option("--mask", metavar="FILE", help="Image whose white is derained and black is kept.")
@click.option(
    "--steady/--no-steady",
    default=None,
    help="Use the neighboring video frames.  [default: with best and fast]",
)
@click.option(
    "--steady-model", metavar="FILE", help="An exported temporal model.  [default: the shipped one]"
)
@click.option("--compare", is_flag=True, help="Write before and after, side by side.")
@click.option("--rain-layer", is_flag=True, help="Also write the rain layer, as OUTPUT.rain.EXT.")
@click.option("--sample", is_flag=True, help="Process the built-in sample image.")
@click.option("--tile", type=click.IntRange(64), help="Tile size in pixels. Smaller uses less memory.")
@device_option
@threads_option
@click.option("--int8/--no-int8", default=True, help="On a CPU, run the model's faster int8 graph.")
@click.option("--cluster", metavar="ADDRESS", help="Distribute files over a Ray cluster, or 'local'.")
@click.option("--codec", type=click.Choice(["h264", "hevc", "vp9", "av1", "ffv1"]), help="Video codec.")
@click.option("--crf", type=click.IntRange(0, 63), help="Video CRF; lower is better.  [default: 15 in h264]")
@click.option("--start", type=click.FloatRange(0), metavar="SECONDS", help="Where to start in a video.")
@click.option("--duration", type=float, metavar="SECONDS", help="How much of a video to write.")
@overwrite_option
@json_option
def run(
    inputs: tuple[str, ...],
    output: str | None,
    sample: bool,
    cluster: str | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Remove rain from images, videos and directories.

    An input of - is standard input.
    """
    from derain.catalog import SAMPLE
    from derain.cli.run_report import Report
    from derain.processing.markers import remove_done_markers
    from derain.processing.options import Options
    from derain.processing.plan import plan_jobs
    from derain.processing.runner import Runner
    from derain.processing.streams import STANDARD, is_stream, streamed_job

    if sample == bool(inputs):
        raise UsageError("pass images, videos or directories as INPUTS, or --sample alone")
    if "" in (*inputs, output):  # as an unset shell variable gives; it would mean the working directory
        raise UsageError("an input or -o is an empty string; pass . for the working directory")
    if sample:
        inputs, output = (str(SAMPLE),), output or "sample.derained.jpg"
    options = Options(**settings)
    is_piped = output == STANDARD or (output is None and STANDARD in inputs)
    if is_piped and as_json:
        raise UsageError("--json prints to standard output, so -o must name a file")
    with ExitStack() as stack:
        if any(map(is_stream, (*inputs, output))):
            if cluster:
                raise UsageError("--cluster works on shared files, not on standard input or output")
            jobs = [stack.enter_context(streamed_job(inputs, output, rain_layer=options.rain_layer))]
        else:
            jobs = plan_jobs([Path(name) for name in inputs], output, options)
        is_batch = len(inputs) > 1 or (inputs[0] != STANDARD and Path(inputs[0]).is_dir())
        report = Report(len(jobs), is_batch=is_batch, lists_outputs=not is_piped, as_json=as_json)
        if cluster and any(job.clip_index is not None for job in jobs):
            raise UsageError("--cluster would split a clip of numbered frames, which --steady needs in order")
        if cluster and jobs:
            with require_extra("cluster"):
                from derain.processing.ray_session import open_ray_session

                stack.enter_context(open_ray_session(cluster))
                from derain.processing.cluster import ClusterRunner
            results = ClusterRunner(options).run(jobs)
        else:
            results = Runner(options, report.show_progress).run(jobs)
        with report:
            for result in results:
                report.add_result(result)
    if report.failed:
        sys.exit(1)
    remove_done_markers(jobs)
    if all(job.skip_reason and not job.in_place_stamp for job in jobs):
        raise DerainError(f"{', '.join(inputs)}: no images or videos to process")
