"""`derain detect`."""

import json
from itertools import chain
from pathlib import Path
from typing import Any

import click

from derain.cli.support import PATH, json_option, overwrite_option, print_error, require_extra, track_progress
from derain.errors import UsageError
from derain.utils.tables import format_text


@click.command()
@click.argument("images")
@click.option("-m", "--model", "models", multiple=True, default=["best"], help="May be repeated.")
@click.option("--faces", is_flag=True, help="Detect faces with MTCNN instead of objects with DETR.")
@click.option("--kind", default="heavy", help="The rain preset to render on clean images, as for synth.")
@click.option("--seed", default=0, help="The same seed gives the same rain.")
@click.option("-o", "--output", "output_directory", type=PATH, help="A directory for images with the boxes.")
@click.option("--detector-weights", type=PATH, help="A directory to load DETR from.  [default: the hub]")
@json_option
@overwrite_option
def detect(
    images: str,
    models: tuple[str, ...],
    faces: bool,
    detector_weights: Path | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Measure the effect of rain and deraining on a detector.

    IMAGES is a directory of rain-free images, or a data set of pairs. YOLO labels are used if present.
    """
    from derain.inference import Derainer

    if faces and detector_weights:
        raise UsageError("--detector-weights is for DETR; MTCNN's weights come with its package")
    derainers = {model: Derainer(model) for model in models}
    with require_extra("detect"):
        from derain.detection.detectors import FaceDetector, ObjectDetector
        from derain.detection.evaluator import DetectionEvaluator

        detector = FaceDetector() if faces else ObjectDetector(detector_weights)
        evaluator = DetectionEvaluator(images, detector, derainers, **settings)
    for notice in chain(*(derainer.notices for derainer in derainers.values()), evaluator.notices):
        print_error(f"derain: {notice}")
    for pair in track_progress(evaluator.pairs, "images"):
        evaluator.add_pair(pair)
    rows = evaluator.compute_results()
    if as_json:
        click.echo(json.dumps(rows, indent=2))
        return
    lines = [
        [row["photos"], row["model"], f"{row['map']:.1f}", f"{row['map50']:.1f}",
         "" if row["won_back"] is None else f"{row['won_back']:.0%}"]
        for row in rows
    ]  # fmt: skip
    click.echo(format_text([["images", "model", "mAP", "mAP at 0.5", "recovered"], *lines]))
    click.echo("\n{detector}, scored against the {against}. Rain: {rain}.".format(**rows[0]))
