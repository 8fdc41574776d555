"""The server's configuration."""

import ipaddress
import math
import re
from dataclasses import dataclass

from derain.errors import UsageError

_MIN_TOKEN_LENGTH = 16


@dataclass(frozen=True)
class ServerSettings:
    """The validated options of `derain serve`; docs/serve.md describes each."""

    host: str
    port: int
    models: tuple[str, ...]
    token: str | None
    allowed_hosts: tuple[str, ...]
    max_megabytes: float
    max_megapixels: float
    queue: int
    storage_megabytes: float
    keep_minutes: float
    device: str
    threads: int | None

    def __post_init__(self) -> None:
        for name in ("max_megabytes", "max_megapixels", "storage_megabytes", "keep_minutes"):
            if not math.isfinite(value := getattr(self, name)):
                raise UsageError(f"--{name.replace('_', '-')} must be finite, not {value}")
        if not self.token and (self.allowed_hosts or not is_loopback(self.host)):
            raise UsageError("--allow-host and a non-loopback --host require DERAIN_TOKEN or --token")
        if self.token and not re.fullmatch(f"[!-~]{{{_MIN_TOKEN_LENGTH},}}", self.token):
            raise UsageError(f"a token must be at least {_MIN_TOKEN_LENGTH} ASCII characters, without spaces")


def is_loopback(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback address."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
