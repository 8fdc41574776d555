"""Bind the socket and run the server until a signal stops it."""

import signal
import socket
from collections.abc import Callable
from contextlib import closing, suppress

import uvicorn

from derain.errors import DerainError
from derain.server.app import create_app
from derain.server.jobs import JobManager
from derain.server.service import InferenceService
from derain.server.settings import ServerSettings
from derain.server.timeouts import TimeoutProtocol


def run_server(
    settings: ServerSettings, on_listening: Callable[[str], None], on_notice: Callable[[str], None]
) -> None:
    """Serve until SIGINT, SIGTERM or SIGHUP, then delete all uploads and results.

    Args:
        settings: The options of `derain serve`.
        on_listening: Receives the base URL once the socket is bound.
        on_notice: Receives each assumption made about a model without a card.
    """
    service = InferenceService(settings)
    for derainer in service.derainers.values():
        for notice in derainer.notices:
            on_notice(notice)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
    with _bind_socket(settings.host, settings.port) as listener, closing(JobManager(service)) as jobs:
        config = uvicorn.Config(
            create_app(service, jobs),
            http=TimeoutProtocol,
            log_level="warning",
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=10,
        )
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        on_listening(f"http://{host}:{listener.getsockname()[1]}")
        uvicorn.Server(config).run([listener])


def _bind_socket(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise DerainError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
    # Connections inherit both options. Nagle's algorithm would delay the last packet of each response.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # With megabytes in the kernel's send buffer, a slow but steady reader would appear to be stalled.
    with suppress(AttributeError, OSError):  # Windows lacks the option
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 2**15)
    return listener
