"""Join a Ray cluster, or start one that is confined to this machine."""

import logging
import os
import secrets
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path

from derain.errors import DerainError
from derain.utils.cores import count_usable_cores

LOCAL = "local"
# Under `uv run`, Ray would otherwise upload the working directory to the cluster.
_NO_UPLOADS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}


@contextmanager
def open_ray_session(address: str) -> Iterator[None]:
    """Connect to `address`, or start a `local` cluster. Ray must first be imported inside the block."""
    with ExitStack() as stack:
        stack.enter_context(_override_environment(_NO_UPLOADS))
        stack.enter_context(redirect_stdout(sys.stderr))  # where Ray would report a lost worker
        options: dict[str, object] = {}
        if address == LOCAL:
            home = stack.enter_context(tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True))
            stack.enter_context(_override_environment(_create_private_settings(home)))
            options = {
                "include_dashboard": False,
                "num_cpus": count_usable_cores(),
                "object_store_memory": 80 * 2**20,  # only paths pass through it
                "_node_ip_address": "127.0.0.1",
            }
        import ray

        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)  # type: ignore[arg-type]
        except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
            raise DerainError(f"--cluster {address}: {str(error).strip().splitlines()[0]}") from None
        stack.callback(ray.shutdown)
        yield


def _create_private_settings(home: str) -> dict[str, str]:
    # Even with usage reports off, Ray asks the clouds' metadata addresses where it is, unless it finds this.
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": home,
        "USERPROFILE": home,
        "PYTHONUSERBASE": site.getuserbase(),
        # Otherwise Ray swaps a loopback address for the machine's public one.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        # Whoever reaches Ray's ports can run code, and this machine's other users reach loopback.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }


@contextmanager
def _override_environment(overrides: dict[str, str]) -> Iterator[None]:
    original = dict(os.environ)
    os.environ.update(overrides)
    try:
        yield
    finally:
        for name in os.environ.keys() - original.keys():
            del os.environ[name]
        os.environ.update(original)
