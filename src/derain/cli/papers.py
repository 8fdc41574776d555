"""`derain reproduce` and `derain attention`: the papers' experiments."""

from pathlib import Path

import click

from derain.cli.support import PATH, device_option, overwrite_option, print_error, require_extra
from derain.errors import UsageError


@click.command()
@click.argument("studies", nargs=-1, metavar="[STUDY]...")
@click.option("-o", "--output", type=PATH, default="runs/papers", help="The directory for runs and results.")
@click.option(
    "--dataset", "datasets", multiple=True, metavar="NAME=DIRECTORY", help="A data set. Repeatable."
)
@click.option(
    "--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Override a key in every recipe."
)
@click.option("--lpips", is_flag=True, help="Add LPIPS where the paper reports it.")
@click.option("--winograd", is_flag=True, help="Train faster on one CPU core. Needs a C++ compiler.")
@device_option
def reproduce(
    studies: tuple[str, ...],
    output: Path,
    datasets: tuple[str, ...],
    overrides: tuple[str, ...],
    lpips: bool,
    winograd: bool,
    device: str,
) -> None:
    """Train and score the rows of the papers' tables. Repeat the command to resume it.

    STUDY is damnet-ablations, damnet-raindrop or phmnet-ablations; the default is all three. They train on
    the data sets named ablation-train and raindrop-train, and score on validation, Rain100H, Rain200H,
    Rain1400, SPA and Raindrop, where given. Several processes of the same command divide the runs.
    """
    with require_extra("train"):
        from derain.backends.torch import translate_memory_errors
        from derain.training.distributed import open_distributed_context
        from derain.training.experiments.runner import StudyRunner
        from derain.training.experiments.study import STUDIES
        from derain.training.recipe_files import parse_change

    sources = dict(map(_parse_dataset, datasets))
    with require_extra("lpips"):
        runner = StudyRunner(
            studies or list(STUDIES), sources, list(map(parse_change, overrides)), output, lpips
        )
    with open_distributed_context(device, winograd) as context, translate_memory_errors():
        for path in runner.run_studies(context, print_error):
            click.echo(path)


def _parse_dataset(text: str) -> tuple[str, str]:
    name, _, source = text.partition("=")
    if not source:
        raise UsageError(f"--dataset takes NAME=DIRECTORY, such as Rain100H=data/Rain100H, not {text!r}")
    return name, source


@click.command()
@click.argument("image", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, metavar="FILE.png", help="The figure to write.")
@click.option("-m", "--model", default="phmnet", help="A PHMNet: the shipped one, an exported file or a run.")
@click.option("--size", type=click.IntRange(1), default=512, help="Crop each longer side to this, centrally.")
@overwrite_option
def attention(image: Path, output: Path, model: str, size: int, overwrite: bool) -> None:
    """Draw PHMNet's attention masks, coarse result and rain layer."""
    with require_extra("train"):
        from derain.backends.torch import translate_memory_errors
        from derain.datasets import read_rgb
        from derain.networks.phmnet import PHMNet
        from derain.training.experiments.attention_figure import compute_panels, draw_figure
        from derain.training.weights import load_network
        from derain.utils.files import atomic_write

    if output.suffix.lower() != ".png":
        raise UsageError(f"--output must end in .png, not {output.name!r}")
    if not isinstance(network := load_network(model), PHMNet):
        raise UsageError(f"--model: {model} is not a PHMNet")
    pixels = read_rgb(image)
    top, left = (max(0, length - size) // 2 for length in pixels.shape[:2])
    with atomic_write(output, overwrite=overwrite) as temporary_path, translate_memory_errors():
        panels = compute_panels(network, pixels[top : top + size, left : left + size])
        draw_figure(panels).save(temporary_path, "PNG")
    click.echo(output)
