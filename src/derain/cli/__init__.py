"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import io
import signal
import sys
import warnings

import click

from derain.cli import bench, detect, papers, run, scores, serve, synth, train
from derain.cli.support import print_error
from derain.errors import OUT_OF_MEMORY, DerainError, UsageError, describe_error


@click.group(
    commands=[
        run.run,
        scores.models,
        scores.evaluate,
        detect.detect,
        bench.bench,
        synth.synth,
        train.train,
        train.export,
        papers.reproduce,
        papers.attention,
        serve.serve,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110},
)
@click.version_option(package_name="derain")
def app() -> None:
    """Remove rain from images and video."""
    import logging

    # Libraries' warnings and log records mean nothing to a user. PYTHONWARNINGS=default shows them.
    if not sys.warnoptions:
        warnings.showwarning = lambda *_, **__: None
        logging.lastResort = logging.NullHandler()


def main(arguments: list[str] | None = None) -> None:
    """Run the command line and exit: with 0, 1 for a failure, or 2 for a usage error."""
    signal.signal(signal.SIGTERM, _exit_on_signal)
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it
        signal.signal(signal.SIGHUP, _exit_on_signal)
    if isinstance(sys.stdout, io.TextIOWrapper):  # standard error already escapes what it cannot encode
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="derain")
    except Exception as error:
        if not isinstance(error, DerainError | OSError) and describe_error(error) != OUT_OF_MEMORY:
            raise
        filename = f"{error.filename}: " if isinstance(error, OSError) and error.filename else ""
        print_error(f"derain: {filename}{describe_error(error)}")
        sys.exit(2 if isinstance(error, UsageError) else 1)


def _exit_on_signal(number: int, _: object) -> None:
    """Unwind the stack, so that temporary files are removed."""
    if number != signal.SIGTERM:
        signal.signal(number, signal.SIG_IGN)  # a closing terminal and its shell each send SIGHUP
    sys.exit(128 + number)
