"""`derain serve`."""

from typing import Any

import click

from derain.cli.support import device_option, print_error, require_extra, threads_option

_POSITIVE = click.FloatRange(0, min_open=True)


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=8000, help="0 selects a free port.")
@click.option("--host", default="127.0.0.1", help="Bind address. A non-loopback address requires a token.")
@click.option("--token", envvar="DERAIN_TOKEN", show_envvar=True, help="Bearer token for the API.")
@click.option("--allow-host", "allowed_hosts", multiple=True, help="An accepted Host header. Repeatable.")
@click.option("-m", "--model", "models", multiple=True, help="Repeatable.  [default: all shipped models]")
@click.option("--max-megabytes", type=_POSITIVE, default=100.0, help="Maximum upload size.")
@click.option("--max-megapixels", type=click.FloatRange(0, 500, min_open=True), default=65.0)
@click.option("--queue", type=click.IntRange(1), default=64, help="Maximum concurrent requests.")
@click.option("--storage-megabytes", type=_POSITIVE, default=4000.0, help="Disk space for all video jobs.")
@click.option(
    "--keep-minutes",
    type=click.FloatRange(0, 10080, min_open=True),
    default=30.0,
    help="How long a finished video job's files are kept.",
)
@device_option
@threads_option
def serve(models: tuple[str, ...], **options: Any) -> None:
    """Serve a page and an HTTP API."""
    from derain.catalog import DERAINERS
    from derain.server.settings import ServerSettings

    settings = ServerSettings(models=models or DERAINERS, **options)
    with require_extra("serve"):
        import python_multipart  # noqa: F401  # fail at startup, not at the first multipart request

        from derain.server.listen import run_server
    run_server(settings, click.echo, print_error)
