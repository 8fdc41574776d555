"""`derain eval` and `derain models`."""

import json
from collections.abc import Sequence
from contextlib import closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from derain.cli.support import PATH, json_option, overwrite_option, print_error, require_extra, track_progress
from derain.utils.tables import format_csv, format_markdown, format_text

if TYPE_CHECKING:
    from derain.evaluation.scores import ScoreRow


@click.command("eval")
@click.argument("datasets", nargs=-1, required=True)
@click.option("-m", "--model", "models", multiple=True, default=["best"], help="May be repeated.")
@click.option(
    "--outputs", multiple=True, type=PATH, help="Another method's output directory. May be repeated."
)
@click.option(
    "--protocol",
    "protocols",
    type=click.Choice(["y", "y-matlab", "y-full", "rgb"]),
    multiple=True,
    default=["y"],
    help="The PSNR and SSIM variant. May be repeated.",
)
@click.option(
    "--steady/--no-steady",
    default=None,
    help="Treat numbered frames as clips, and use neighboring frames.  [default: for video and NTURain]",
)
@click.option("--steady-model", type=PATH, help="An exported temporal model.  [default: the shipped one]")
@click.option("--lpips", is_flag=True, help="Add LPIPS, in its VGG variant.")
@click.option("--lpips-weights", type=PATH, help="Add LPIPS, with VGG16 from this directory.")
@click.option("--format", "style", type=click.Choice(["table", "json", "csv", "markdown"]), default="table")
@json_option
@click.option("--per-image", is_flag=True, help="Print each image's scores.")
@click.option(
    "--report", "report_path", type=PATH, metavar="FILE.html", help="Also write an HTML report with images."
)
@overwrite_option
def evaluate(
    datasets: tuple[str, ...],
    models: tuple[str, ...],
    outputs: tuple[Path, ...],
    protocols: tuple[str, ...],
    steady: bool | None,
    steady_model: Path | None,
    lpips: bool,
    lpips_weights: Path | None,
    style: str,
    as_json: bool,
    per_image: bool,
    report_path: Path | None,
    overwrite: bool,
) -> None:
    """Score models on rainy and clean pairs.

    Each data set is a directory with input/ and target/, a public set as downloaded, or a clip from a fixed
    camera. Prefix a directory of rain-free images with dry:.
    """
    from derain.evaluation.comparison import plan_comparisons
    from derain.evaluation.report import Report
    from derain.evaluation.scores import compute_scores

    with closing(Report(report_path, overwrite)) if report_path else nullcontext() as report:
        comparisons, distance = plan_comparisons(datasets, models, outputs, steady, steady_model), None
        if lpips or lpips_weights:
            with require_extra("lpips"):
                from derain.networks.lpips import LPIPS

                distance = LPIPS(lpips_weights)
        notices = [notice for comparison in comparisons for notice in comparison.notices]
        for notice in notices:
            print_error(f"derain: {notice}")
        rows, on_sample = [], report.add_sample if report else None
        for name, samples, methods, _ in comparisons:
            rows += compute_scores(
                name, track_progress(samples, name), methods, protocols, distance, on_sample
            )
        click.echo(_format_scores(rows, "json" if as_json else style, per_image))
        if report and (warning := report.write(rows, notices)):
            print_error(f"derain: {warning}")


def _format_scores(rows: Sequence["ScoreRow"], style: str, per_image: bool) -> str:
    from derain.evaluation.tables import build_pivot_tables, build_table

    summaries = [row.get_summary() for row in rows]
    if style == "json" and per_image:
        summaries = [row.get_summary() | {"per_image": row.get_image_records()} for row in rows]
    details = [record for row in rows for record in row.get_image_records()] if per_image else []
    if style == "json":
        return json.dumps(summaries, indent=2)
    if style == "csv":
        return format_csv(details or summaries)
    tables = [build_table(records) for records in (details, summaries) if records] + build_pivot_tables(rows)
    return "\n\n".join(map(format_text if style == "table" else format_markdown, tables))


@click.command()
@json_option
def models(as_json: bool) -> None:
    """List the shipped models: size, cost and scores."""
    from derain.catalog import DERAINERS, locate_model
    from derain.inference import Derainer

    cards: list[dict[str, Any]] = [
        {"name": name, "bytes": locate_model(name).stat().st_size}
        | Derainer(name, device="cpu").card.summary()
        for name in DERAINERS
    ]
    if as_json:
        click.echo(json.dumps(cards, indent=2))
        return
    header = ["model", "MB", "GMAC", *(row["dataset"] for row in cards[0]["scores"]), "use"]
    lines = [
        [card["name"], f"{card['bytes'] / 1e6:.1f}", f"{card['gmac']:.2f}",
         *(f"{row['psnr']:.2f}" for row in card["scores"]), card["description"]]
        for card in cards
    ]  # fmt: skip
    click.echo(format_text([header, *lines]))
    click.echo("\nGMAC is for a 481x321 image. Scores are mean PSNR in dB, by protocol y.")
