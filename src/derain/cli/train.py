"""`derain train` and `derain export`."""

from pathlib import Path
from typing import Any

import click

from derain.cli.support import PATH, device_option, overwrite_option, print_error, require_extra


@click.command()
@click.argument("recipe")
@click.option("-o", "--output", type=PATH, help="The run directory.  [default: runs/RECIPE]")
@click.option("--data", multiple=True, metavar="DIRECTORY", help="Images or pairs to train on. Repeatable.")
@click.option("--validate", multiple=True, metavar="DATASET", help="Pairs to validate on. Repeatable.")
@click.option("--from", metavar="MODEL", help="A model or a run to start from.")
@click.option("--set", multiple=True, metavar="KEY=VALUE", help="Override a recipe key. Repeatable.")
@click.option("--resume", is_flag=True, help="Continue from the run's checkpoint.")
@click.option("--winograd", is_flag=True, help="Train faster on each CPU core. Needs a C++ compiler.")
@device_option
def train(recipe: str, output: Path | None, resume: bool, winograd: bool, device: str, **keys: Any) -> None:
    """Train a model.

    RECIPE is a TOML file, a built-in recipe such as demo, finetune or best, or a run directory.
    """
    with require_extra("train"):
        from derain.backends.torch import translate_memory_errors
        from derain.training import loop
        from derain.training.distributed import open_distributed_context
        from derain.training.recipe_files import BUILT_IN, load_recipe, parse_change

    options = {"data.folders": keys["data"], "data.validation": keys["validate"], "start_from": keys["from"]}
    changes = [(key, value) for key, value in options.items() if value] + list(map(parse_change, keys["set"]))
    is_run = recipe not in BUILT_IN and Path(recipe).is_dir()
    run = output or (Path(recipe) if is_run else Path("runs", Path(recipe).stem))
    loaded = load_recipe(recipe, changes, run if resume else None)
    with open_distributed_context(device, winograd) as context, translate_memory_errors():
        progress = loop.train(loaded, run, context, resume=resume)
    if context.is_main_process:
        print_error(f"trained for {progress.step} steps in {progress.seconds / 60:.1f} minutes")
        click.echo(run)


@click.command()
@click.argument("source")
@click.option("-o", "--output", type=PATH, required=True, help="The ONNX file to write.")
@click.option("--score", "datasets", multiple=True, metavar="DATASET", help="Score it. Repeatable.")
@click.option("--description", default="", help="What the model is for.")
@click.option("--trained-on", help="Describe the training data.  [default: its directories' names]")
@click.option(
    "--limit", "limits", multiple=True, help="Rain that it doesn't remove, for the card. Repeatable."
)
@click.option("--wiper", metavar="MODEL", help="Embed this raindrop model, or this model's raindrop stage.")
@click.option("--no-wiper", is_flag=True, help="Leave out the raindrop stage that SOURCE has.")
@click.option(
    "--separate-stages",
    is_flag=True,
    help="Store the raindrop stage only in the metadata: a smaller file, but other runtimes skip that stage.",
)
@click.option(
    "--blend",
    type=(str, float),
    metavar="MODEL WEIGHT",
    help="Interpolate, by a weight from 0 to 1, toward the model or run that this run started from.",
)
@click.option(
    "--int8/--no-int8", default=True, help="Also store a faster int8 graph, if it is accurate enough."
)
@overwrite_option
def export(source: str, output: Path, **options: Any) -> None:
    """Write a model as one ONNX graph, from `rainy` to `clean`.

    SOURCE is a run directory, a shipped model such as best, or an exported file.
    """
    with require_extra("train"):
        from derain.export.exporter import export_model

    for warning in export_model(source, output, **options):
        print_error(warning)
    click.echo(output)
