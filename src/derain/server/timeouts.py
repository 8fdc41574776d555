"""Timeouts that keep slow clients from holding queue slots and connections."""

import asyncio
from typing import Any

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

HEADER_TIMEOUT_SECONDS = 15
IDLE_TIMEOUT_SECONDS = 30
MIN_BYTES_PER_SECOND = 1000


def extend_timeout(remaining_seconds: float, byte_count: int) -> float:
    """Credit received bytes at the minimum rate. The cap keeps an initial burst from buying a long stall."""
    return min(remaining_seconds + byte_count / MIN_BYTES_PER_SECOND, IDLE_TIMEOUT_SECONDS)


class TimeoutProtocol(H11Protocol):
    """Uvicorn's HTTP/1.1 protocol with the two timeouts that an ASGI application cannot apply.

    The read timeout runs while no request is being handled: it covers the headers, and the rest of a
    body after an early error response. The write timeout runs while the client accepts no response data.
    """

    _read_timer: asyncio.TimerHandle
    _write_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        transport.set_write_buffer_limits(0)  # any unsent byte starts the write timeout
        self._read_timer = self.loop.call_later(HEADER_TIMEOUT_SECONDS, self._close_if_idle)

    def connection_lost(self, exc: Exception | None) -> None:
        self._read_timer.cancel()
        if self._write_timer:
            self._write_timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        # Many clients read an early error response only after they have sent the whole body.
        if self.conn.their_state is h11.SEND_BODY and self.cycle.response_complete:
            self._restart_read_timer(extend_timeout(self._read_timer.when() - self.loop.time(), len(data)))
        super().data_received(data)

    def on_response_complete(self) -> None:
        self._restart_read_timer(HEADER_TIMEOUT_SECONDS)
        super().on_response_complete()

    def pause_writing(self) -> None:
        self._write_timer = self.loop.call_later(IDLE_TIMEOUT_SECONDS, self.transport.abort)
        super().pause_writing()

    def resume_writing(self) -> None:
        if self._write_timer:
            self._write_timer.cancel()
        super().resume_writing()

    def _restart_read_timer(self, seconds: float) -> None:
        self._read_timer.cancel()
        self._read_timer = self.loop.call_later(seconds, self._close_if_idle)

    def _close_if_idle(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.close()
