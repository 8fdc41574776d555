"""`derain synth`."""

import sys
from pathlib import Path
from typing import Any

import click

from derain.cli.support import PATH, overwrite_option, print_error, require_extra


class _SynthCommand(click.Command):
    """Imports the rain presets only when this command's help is shown."""

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        from derain.rain.presets import OPT_IN_PRESETS, RAIN_PRESETS

        kinds, opt_in = ", ".join(RAIN_PRESETS), ", ".join(OPT_IN_PRESETS)
        self.epilog = f"Kinds: {kinds}. The default is any except {opt_in}."
        super().format_epilog(ctx, formatter)


@click.command(cls=_SynthCommand)
@click.argument("images", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="The directory for input/ and target/.")
@click.option("--kind", "kinds", multiple=True, help="A rain preset from the list below. May be repeated.")
@click.option("--seed", default=0, help="The same seed gives the same rain.")
@click.option("--copies", type=click.IntRange(1), default=1, help="The number of pairs per image.")
@overwrite_option
def synth(images: Path, output: Path, copies: int, **options: Any) -> None:
    """Make rainy and clean pairs from rain-free images."""
    with require_extra("train"):
        from derain.training.data.synth import synthesize_pairs

    errors = []
    for error in synthesize_pairs(images, output, copies=copies, **options):
        errors.append(error)
        if error:
            print_error(f"derain: {error}")
    print_error(f"{errors.count(None) * copies} pairs written, {sum(map(bool, errors))} images failed")
    if any(errors):
        sys.exit(1)
    click.echo(output)
