"""`derain bench`."""

import json
import re
from typing import Any

import click

from derain.cli.support import json_option, threads_option, track_progress
from derain.errors import UsageError
from derain.utils.tables import format_text

_SIZES = {"481x321": "481x321", "720p": "1280x720", "1080p": "1920x1080", "12mp": "4000x3000"}
_VIDEO_SIZES = {"480p": "854x480", "720p": "1280x720", "1080p": "1920x1080", "4k": "3840x2160"}


@click.command()
@click.option("-m", "--model", "models", multiple=True, help="May be repeated.  [default: the shipped ones]")
@click.option(
    "--size", "sizes", multiple=True, help="481x321, 480p, 720p, 1080p, 4k, 12mp or any WxH. May be repeated."
)
@click.option("--video", is_flag=True, help="Time only video, from file to file.  [default model: fast]")
@click.option("--rounds", type=click.IntRange(1), help="After a warm-up.  [default: 9; 3 for large sizes]")
@click.option("--whole", is_flag=True, help="Time the baselines on the full image, not on a crop.")
@click.option("--device", type=click.Choice(["cpu", "cuda"]), default="cpu", help="For the models.")
@threads_option
@json_option
def bench(
    models: tuple[str, ...], sizes: tuple[str, ...], video: bool, whole: bool, as_json: bool, **settings: Any
) -> None:
    """Time the models against EfDeRain and PReNet, and the default video path. Takes a few minutes."""
    if not video:
        _report_image_speed(models, sizes or tuple(_SIZES), as_json, whole=whole, **settings)
    if video or not (models or sizes or as_json):
        _report_video_speed(models or ("fast",), sizes or tuple(_VIDEO_SIZES), as_json, **settings)


def _report_video_speed(
    models: tuple[str, ...], sizes: tuple[str, ...], as_json: bool, **settings: Any
) -> None:
    from derain.benchmark.video import measure_video_speed

    cases = track_progress([(model, _parse_size(size)) for size in sizes for model in models], "clips")
    rows = [row for model, size in cases for row in measure_video_speed(model, size, **settings)]
    header = ["video", "model", "ms", "frames/s", "relative time", "MiB"]
    lines = []
    for row in rows:
        times = [f"{row[key]:.2f}" for key in ("ms", "fps", "relative_time")]
        lines.append([row["size"], row["model"], *times, f"{row['peak_mib'] or 0:.0f}"])
    click.echo(json.dumps(rows, indent=2) if as_json else format_text([header, *lines]))


def _report_image_speed(
    models: tuple[str, ...], sizes: tuple[str, ...], as_json: bool, **settings: Any
) -> None:
    from derain.benchmark.speed import measure_speed
    from derain.catalog import DERAINERS
    from derain.inference import Derainer

    models, parsed_sizes = models or DERAINERS, [_parse_size(size) for size in sizes]
    for model in models:
        # Validates the arguments before any timing.
        for notice in Derainer(model, device=settings["device"], threads=settings["threads"]).notices:
            click.echo(f"derain: {notice}", err=True)
    cases = track_progress(parsed_sizes, "sizes")
    rows = [row for size in cases for row in measure_speed(models, size, **settings)]
    if as_json:
        click.echo(json.dumps(rows, indent=2))
        return
    baselines = [f"x {name}" for name in rows[0]["times_as_fast_as"]]
    header = ["size", "model", "ms", "min to max", "frames/s", *baselines, "MiB", "GMAC", "of peak"]
    click.echo(format_text([header, *map(_format_row, rows)]))
    peak = max(row["peak_gmac_per_second"] for row in rows)
    click.echo(f"\nThe CPU's matrix-product peak: {peak:.0f} GMAC/s.")
    click.echo("A baseline's time is its convolutions alone, on the CPU.")
    if any(row["timed_share"] < 1 for row in rows):
        click.echo("* Timed on a crop and scaled by pixel count. The memory is the crop's.")


def _parse_size(size: str) -> tuple[int, int]:
    names = _SIZES | _VIDEO_SIZES
    match = re.fullmatch(r"(\d+)x(\d+)", names.get(size.lower(), size.lower()))
    if not match or not all(32 <= int(side) <= 16384 for side in match.groups()):
        raise UsageError(f"--size takes {', '.join(names)} or WxH, from 32 to 16384 a side, not {size!r}")
    return int(match[1]), int(match[2])


def _format_row(row: dict[str, Any]) -> list[str]:
    return [
        row["size"],
        row["model"] + "*" * (row["timed_share"] < 1),
        f"{row['ms']:.1f}",
        f"{row['ms_min']:.1f} to {row['ms_max']:.1f}",
        f"{row['fps']:.2f}",
        *(f"{ratio:.1f}" for ratio in row["times_as_fast_as"].values()),
        f"{row['peak_mib']:.0f}" if row["peak_mib"] else "",
        f"{row['gmac']:.2f}" if row["gmac"] else "",
        f"{row['share_of_peak']:.0%}" if row["share_of_peak"] else "",
    ]
