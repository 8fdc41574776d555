import io
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from samples import load_image, make_noise, make_rainy_image, save_image, write_clip
from serving import TOKEN, begin_upload, start_server, wait_until

from derain.catalog import DERAINERS, locate_model
from derain.server.image_routes import encode_notices


@pytest.fixture(scope="module")
def temporary_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("server")


@pytest.fixture(scope="module")
def server(temporary_directory):
    with start_server(
        "--max-megabytes", 1, "--max-megapixels", 1, "--queue", 8, TMPDIR=str(temporary_directory)
    ) as client:
        yield client


def post_image(server, body, **options):
    return server.post("/api/derain", content=body, params=options)


@pytest.mark.parametrize("extension", ["jpg", "png", "webp", "tif", "avif"])
def test_response_equals_run_output(server, derain, extension):
    exif = Image.Exif()
    exif[0x0112], exif[0x013B] = 6, "a photographer"
    body = save_image(f"a.{extension}", exif=exif).read_bytes()
    derain("run", f"a.{extension}", "-m", "fast", "--strength", 0.5, "--rain-layer")
    raw = post_image(server, body, model="fast", strength=0.5)
    form = server.post("/api/derain?model=fast&strength=0.5", files={"image": (f"a.{extension}", body)})
    assert raw.content == form.content == Path(f"a.derained.{extension}").read_bytes()
    assert raw.headers["content-type"] == Image.open(f"a.{extension}").get_format_mimetype()
    assert form.headers["content-disposition"] == f'attachment; filename="a.derained.{extension}"'
    rain = post_image(server, body, model="fast", strength=0.5, layer="rain")
    assert rain.content == Path(f"a.derained.rain.{extension}").read_bytes()


def test_defaults_and_other_formats_match_run(server, derain):
    body = save_image("a.png").read_bytes()
    derain("run", "a.png", "--compare", "-o", "b.jpg")
    assert post_image(server, body, compare=True, format="jpeg").content == Path("b.jpg").read_bytes()


def test_mask_and_dehaze_match_run(server, derain):
    mask = np.repeat(np.uint8([[0, 128, 255, 255]]), 16, axis=1).repeat(48, axis=0)
    files = {"mask": save_image("mask.png", mask).read_bytes(), "file": save_image("a.png").read_bytes()}
    derain("run", "a.png", "-m", "fast", "--mask", "mask.png", "--dehaze", 0.7)
    response = server.post("/api/derain?model=fast&dehaze=0.7", files=files)
    assert response.content == Path("a.derained.png").read_bytes()
    changed = load_image(io.BytesIO(response.content)) != make_rainy_image()
    assert not changed[:, :16].any() and changed[:, 16:].any()


def test_status_header_reports_an_unchanged_image(server):
    body = save_image("a.jpg").read_bytes()
    response = post_image(server, body, model="fast", strength=0)
    assert response.headers["derain-status"] == "unchanged" and response.content == body
    assert post_image(server, body, model="fast").headers["derain-status"] == "done"


def test_notices_header_matches_run(server, derain):
    path = save_image("geo.tif", tiffinfo={33550: (1.0, 1.0, 0.0), 34735: (1, 1, 0, 0)})
    expected = json.loads(derain("run", path, "-m", "fast", "-o", "b.webp", "--json").out)["notices"]
    response = post_image(server, path.read_bytes(), model="fast", format="webp")
    assert expected and json.loads(response.headers["derain-notices"]) == expected


@given(st.lists(st.text()), st.integers(1, 400))
def test_encoded_notices_are_bounded_printable_ascii(notices, repeat_count):
    notices = [notice * repeat_count for notice in notices]
    encoded = encode_notices(notices)
    assert encoded.isascii() and encoded.isprintable() and len(encoded) <= 3000
    if (decoded := json.loads(encoded)) != notices:
        assert decoded.pop() == "..." and all(map(str.startswith, notices, decoded))


def test_dng_body_is_rejected_as_camera_raw(server):
    body = save_image(
        "a.tif", tiffinfo={254: 1, 50706: bytes([1, 4, 0, 0])}
    ).read_bytes()  # a thumbnail; DNGVersion
    for response in (post_image(server, body), server.post("/api/derain", files={"file": ("a.tif", body)})):
        assert response.status_code == 415 and "camera raw" in response.json()["error"]


def test_models_health_and_docs(server):
    assert [model["name"] for model in server.get("/api/models").json()] == list(DERAINERS)
    assert server.get("/api/health").json()["status"] == "ok"
    assert "503" in server.get("/openapi.json").json()["paths"]["/api/derain"]["post"]["responses"]
    docs = server.get("/docs").text
    assert "POST /api/derain" in docs and "?strength" in docs and "http" not in docs


def test_errors_are_json_with_the_right_status(server, temporary_directory):
    jpeg = save_image("a.jpg").read_bytes()
    large = save_image("large.png", make_noise((1, 1)).repeat(1001, 0).repeat(1000, 1)).read_bytes()
    small = save_image("small.png", make_rainy_image(8, 9)).read_bytes()
    responses = {
        "empty": (400, post_image(server, b"")),
        "not an image": (415, post_image(server, b"http://127.0.0.1/a.jpg")),
        "/api/jobs": (415, post_image(server, write_clip("a.mp4").read_bytes())),
        "truncated": (422, post_image(server, jpeg[:-200])),
        "1 megapixels": (413, post_image(server, large[:200])),  # so only its header was needed
        "1 MB": (413, post_image(server, bytes(1_000_001))),
        "no such model": (400, post_image(server, jpeg, model=str(locate_model("fast")))),
        "strength": (400, post_image(server, jpeg, strength="nan")),
        "url": (400, post_image(server, jpeg, url="a.jpg")),
        "no file": (400, server.post("/api/derain", files={"file": (None, "a.jpg")})),
        "in the URL": (400, server.post("/api/derain", files={"file": jpeg}, data={"model": "fast"})),
        "raw": (415, server.post("/api/derain", files={"file": ("a.dng", save_image("a.tif").read_bytes())})),
        "dehaze": (400, post_image(server, jpeg, dehaze=1.5)),
        "one input file": (400, server.post("/api/derain", files={"a": jpeg, "b": jpeg})),
        "the mask: not an image": (400, server.post("/api/derain", files={"file": jpeg, "mask": b"text"})),
        "the mask: 1000x1001": (413, server.post("/api/derain", files={"file": jpeg, "mask": large})),
        "the mask is 9x8": (422, server.post("/api/derain", files={"file": jpeg, "mask": small})),
        "boundary": (400, server.post("/api/derain", headers={"content-type": "multipart/form-data"})),
        "Not Found": (404, server.get("/page/%2e%2e/app.py")),
        "Not Allowed": (405, server.get("/api/derain")),
    }
    for message, (status, response) in responses.items():
        assert response.status_code == status and message in response.json()["error"], response.text
        assert str(temporary_directory) not in response.text
    assert wait_until(lambda: not list(temporary_directory.glob("derain-*")))


@given(st.sampled_from(["JPEG", "PNG", "WEBP", "TIFF", "AVIF"]), st.integers(0, 600), st.binary(min_size=1))
def test_corrupt_input_never_returns_500(server, image_format, offset, corruption):
    Image.fromarray(make_rainy_image(16, 16)).save(file := io.BytesIO(), image_format)
    file.seek(offset % file.tell())
    file.write(corruption)
    assert post_image(server, file.getvalue(), model="fast").status_code in (200, 413, 415, 422)


def test_oversized_body_is_rejected_early(server):
    with begin_upload(server, "Content-Length: 5000000000") as connection:
        assert b" 413 " in connection.recv(99)
    with begin_upload(server, "Transfer-Encoding: chunked") as connection:
        connection.sendall((b"10000\r\n" + bytes(0x10000) + b"\r\n") * 16)
        assert b" 413 " in connection.recv(99)


def test_full_queue_returns_503_and_recovers(server, temporary_directory):
    stalled = [begin_upload(server, "Content-Length: 100") for _ in range(8)]
    assert wait_until(lambda: server.get("/api/health").json()["queued"] == 8)
    rejected = post_image(server, save_image("a.png").read_bytes())
    assert rejected.status_code == 503 and int(rejected.headers["retry-after"]) > 0
    for connection in stalled:
        connection.close()
    assert wait_until(lambda: server.get("/api/health").json()["queued"] == 0)
    assert not list(temporary_directory.glob("derain-*"))


def test_concurrent_requests_match_sequential_requests(server):
    cases = [
        (save_image("a.png", make_noise((40, 40, 3), seed=seed)).read_bytes(), seed / 12)
        for seed in range(12)
    ]

    def fetch_result(case):
        return post_image(server, case[0], model="fast", strength=case[1]).raise_for_status().content

    with ThreadPoolExecutor(4) as clients:
        assert list(clients.map(fetch_result, cases * 3)) == list(map(fetch_result, cases)) * 3


RECORD_CONCURRENCY = """
import time
from derain import Derainer

in_place, running = Derainer.in_place, []

def record(self, *arguments):
    running.append(1)
    time.sleep(0.4)
    print(len(running), flush=True)
    in_place(self, *arguments)
    running.pop()

Derainer.in_place = record
"""


def test_only_small_images_exceed_three_at_once():
    with start_server("-m", "fast", "--threads", 4, setup=RECORD_CONCURRENCY) as server:
        for size, is_small in ((40, True), (1600, False)):
            body = save_image("a.jpg", np.zeros((size, size, 3), np.uint8)).read_bytes()
            with ThreadPoolExecutor(10) as clients:
                assert all(
                    response.is_success for response in clients.map(partial(post_image, server), [body] * 10)
                )
            assert (max(int(server.process.stdout.readline()) for _ in range(10)) > 3) == is_small


def test_filename_is_escaped_in_content_disposition(server):
    body = '--b\r\nContent-Disposition: form-data; name="f"; filename="../雨 \\"; x=\x1b<b>.png"'.encode()
    body += b"\r\n\r\n" + save_image("a.png").read_bytes() + b"\r\n--b--\r\n"
    response = server.post(
        "/api/derain", content=body, headers={"content-type": "multipart/form-data; boundary=b"}
    )
    start, name = response.headers["content-disposition"].split("''")
    assert start == "attachment; filename*=utf-8" and not set(name) & set('";< ')
    assert unquote(name) == '雨 "; x=\\x1b<b>.derained.png'


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:1234", "origin": "http://localhost:1234"}, 200),
        ({"host": "[::1]:1234"}, 200),
        ({"host": "other.example"}, 403),
        ({"host": "localhost.other.example"}, 403),
        ({"host": "["}, 403),
        ({"origin": "http://other.example"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
    ],
)
def test_host_and_origin_validation(server, headers, status):
    assert (
        server.post("/api/derain", content=save_image("a.png").read_bytes(), headers=headers).status_code
        == status
    )


def test_non_loopback_access_requires_token(derain):
    assert "token" in derain("serve", "--host", "0.0.0.0", status=2).err
    assert "token" in derain("serve", "--allow-host", "rain.example", status=2).err
    assert "16" in derain("serve", "--token", "short", status=2).err


def test_token_and_custom_model():
    shutil.copy(locate_model("fast"), "mine.onnx")
    body = save_image("a.png").read_bytes()
    with start_server(
        "-m", Path("mine.onnx").absolute(), "--allow-host", "Rain.example", DERAIN_TOKEN=TOKEN
    ) as server:
        assert server.get("/api/health").status_code == 200
        for authorization in ("", f"Bearer {TOKEN}x", f"Basic {TOKEN}"):
            server.headers["authorization"] = authorization
            assert post_image(server, body).status_code == server.get("/api/models").status_code == 401
        server.headers.update({"authorization": f"Bearer {TOKEN}", "host": "rain.example"})
        assert [model["name"] for model in server.get("/api/models").json()] == ["mine"]
        assert post_image(server, body, model="mine").status_code == 200
        assert post_image(server, body, model="best").status_code == 400


def test_heic_is_not_offered_without_its_extra():
    with start_server("-m", "fast", setup="import sys; sys.modules['pillow_heif'] = None") as server:
        formats = server.get("/api/health").json()["image_formats"]
        assert "HEIC" not in formats and f"({', '.join(formats)})" in post_image(server, b"text").text


def test_port_in_use_is_reported(server, derain):
    assert "cannot listen" in derain("serve", "--port", server.base_url.port, "-m", "fast", status=1).err
