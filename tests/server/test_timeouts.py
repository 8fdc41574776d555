import http.client
import select
import signal
import time
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import make_noise, save_image
from serving import begin_upload, get_queued_count, open_connection, start_server, wait_until

from derain.server.timeouts import IDLE_TIMEOUT_SECONDS, MIN_BYTES_PER_SECOND, extend_timeout

SHORT_TIMEOUTS = """
from derain.server import timeouts
timeouts.HEADER_TIMEOUT_SECONDS, timeouts.IDLE_TIMEOUT_SECONDS = 1, 1.5
"""


@pytest.fixture(scope="module")
def server():
    with start_server("-m", "fast", "--queue", 16, setup=SHORT_TIMEOUTS) as client:
        client.headers["connection"] = "close"  # the shortened timeout would race with connection reuse
        yield client


def trickle_until_readable(connections):
    """Send ten bytes per second on each connection, for at most 15 seconds. Returns whether all ended."""
    pending = set(connections)
    for _ in range(150):
        pending -= set(select.select(pending, [], [], 0)[0])
        if not pending:
            return True
        for connection in pending:
            with suppress(ConnectionError):
                connection.send(b"x")
        time.sleep(0.1)
    return False


def read_response(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response


@given(st.floats(0, IDLE_TIMEOUT_SECONDS), st.integers(0, 10**9))
def test_timeout_extension_is_bounded(remaining_seconds, byte_count):
    extended = extend_timeout(remaining_seconds, byte_count)
    assert remaining_seconds <= extended <= IDLE_TIMEOUT_SECONDS
    assert extended <= remaining_seconds + byte_count / MIN_BYTES_PER_SECOND


def test_slow_bodies_release_their_queue_slots(server):
    started_at = time.monotonic()
    connections = [begin_upload(server, "Content-Length: 900000") for _ in range(16)]
    for connection in connections:
        connection.sendall(bytes(100_000))  # worth 100 seconds at the minimum rate, but for the cap
    assert trickle_until_readable(connections) and time.monotonic() - started_at > 1
    assert wait_until(lambda: get_queued_count(server) == 0)
    assert server.post("/api/derain", content=save_image("a.png").read_bytes()).status_code == 200
    for connection in connections:
        connection.close()


def test_stalled_body_returns_408(server):
    with begin_upload(server, "Transfer-Encoding: chunked") as connection:
        response = read_response(connection)
        assert response.status == 408 and b"1000 bytes per second" in response.read()


def test_slow_headers_and_discarded_bodies_close_the_connection(server):
    with (
        open_connection(server) as silent,
        open_connection(server) as fresh,
        begin_upload(server, "Content-Length: 0") as reused,
        begin_upload(server, "Content-Length: 5000000000") as rejected,
    ):
        assert b"empty" in read_response(reused).read() and b"100 MB" in read_response(rejected).read()
        for connection in (fresh, reused):
            connection.sendall(b"GET /api/health HTTP/1.1\r\nX-Padding: ")
        assert trickle_until_readable([fresh, reused, rejected])
        assert silent.recv(1) == b""


@pytest.mark.parametrize(("query", "expected_status"), [("", 200), ("?model=unknown", 400)])
def test_slow_steady_upload_gets_its_response(server, query, expected_status):
    body = save_image("a.png", make_noise((50, 50, 3))).read_bytes()
    with begin_upload(server, f"Content-Length: {len(body)}", target=f"/api/derain{query}") as connection:
        for offset in range(0, len(body), 300):  # 3,000 bytes per second, for longer than either timeout
            connection.sendall(body[offset : offset + 300])
            time.sleep(0.1)
        assert read_response(connection).status == expected_status


def test_stalled_reader_is_dropped_and_steady_reader_is_not(server):
    body = save_image("a.png", make_noise((600, 600, 3))).read_bytes()
    stalled, steady = (
        begin_upload(server, f"Content-Length: {len(body)}", target="/api/derain?layer=input") for _ in "ab"
    )
    with stalled, steady:
        stalled.sendall(body)
        steady.sendall(body)
        response, byte_count = read_response(steady), 0
        while chunk := response.read(40_000):
            byte_count += len(chunk)
            time.sleep(0.1)
        assert byte_count == int(response.headers["content-length"])
        assert wait_until(lambda: get_queued_count(server) == 0)
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            read_response(stalled).read()


@pytest.mark.parametrize("signal_number", [signal.SIGHUP, signal.SIGTERM])
def test_signal_removes_uploads(tmp_path, signal_number):
    with (
        start_server("-m", "fast", setup=SHORT_TIMEOUTS, TMPDIR=str(tmp_path)) as server,
        begin_upload(server, "Content-Length: 900000") as connection,
    ):
        connection.sendall(bytes(100_000))
        assert wait_until(lambda: list(tmp_path.glob("derain-*/*")))
        server.process.send_signal(signal_number)
        server.process.wait(30)
    assert not list(tmp_path.glob("derain-*"))
