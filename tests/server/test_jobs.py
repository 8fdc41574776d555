import io
import signal
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from samples import make_noise, save_image, write_clip
from serving import PAUSE_VIDEO_JOBS, TOKEN, decode_frames, get_queued_count, start_server, wait_until


@pytest.fixture(scope="module")
def server_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("server")


@pytest.fixture(scope="module")
def shared_server(server_directory):
    options = ("-m", "fast", "--queue", 3, "--max-megabytes", 1, "--max-megapixels", 0.1)
    environment = {"TMPDIR": str(server_directory), "PAUSE_PATH": str(server_directory / "pause")}
    with start_server(*options, setup=PAUSE_VIDEO_JOBS, DERAIN_TOKEN=TOKEN, **environment) as client:
        client.headers["authorization"] = f"Bearer {TOKEN}"
        yield client


@pytest.fixture
def server(shared_server, server_directory):
    """After the test, deleting its jobs must leave no queue slot in use and no file on disk."""
    locations = []
    shared_server.event_hooks["response"] = [
        lambda response: locations.append(response.headers.get("location"))
    ]
    yield shared_server
    for location in list(filter(None, locations)):
        shared_server.delete(location)
    (server_directory / "pause").unlink(missing_ok=True)
    assert get_queued_count(shared_server) == 0 and not list(server_directory.glob("derain-*"))


def post_job(server, path=None, mask=None, **query):
    files = {name: (file.name, file.read_bytes()) for name, file in (("file", path), ("mask", mask)) if file}
    return server.post("/api/jobs", files=files, params=query)


def wait_for_job(server, response):
    assert response.status_code == 202, response.text
    assert wait_until(lambda: server.get(response.headers["location"]).json()["status"] in ("done", "failed"))
    return server.get(response.headers["location"]).json()


def fetch_frames(server, url):
    return decode_frames(io.BytesIO(server.get(url).raise_for_status().content))


def test_result_equals_run_output(server, derain):
    path = write_clip("雨.mov", audio="aac", rotation=90)
    mask = save_image("mask.png", np.uint8([[0], [255]]).repeat(48, axis=0).repeat(64, axis=1))
    derain("run", path, "--strength", 0.8, "--dehaze", 0.5, "--mask", mask, "--steady")
    job = wait_for_job(server, post_job(server, path, mask, strength=0.8, dehaze=0.5, steady=True))
    assert (job["status"], job["frames"], job["total_frames"], job["error"]) == ("done", 8, 8, None)
    assert (job["width"], job["height"]) == (64, 96) and len(job["id"]) == 32
    response = server.get(job["result_url"])
    assert response.content == Path("雨.derained.mov").read_bytes()
    assert response.headers["content-disposition"].endswith("%E9%9B%A8.derained.mov")
    assert server.get(job["result_url"], headers={"range": "bytes=4-7"}).content == b"ftyp"
    assert server.get(f"/api/jobs/{job['id']}/comparison").status_code == 409


@pytest.mark.parametrize(
    ("filename", "clip_options", "comparison", "expected_size"),
    [
        ("a.mp4", {"codec": "libx264", "pixel_format": "yuv420p10le", "rotation": 90}, "mp4", (64, 96)),
        ("a.mkv", {"codec": "ffv1", "pixel_format": "yuv444p", "size": (95, 63)}, "webm", (96, 64)),
        ("a.mov", {"sample_aspect_ratio": Fraction(3, 2)}, "mp4", (144, 64)),
        ("a.ts", {"times": range(48000, 56008, 1001)}, "mp4", (96, 64)),
    ],
)
def test_comparison_is_playable_and_aligned(server, filename, clip_options, comparison, expected_size):
    path = write_clip(filename, **clip_options)
    job = wait_for_job(
        server, post_job(server, path, start=0.1, duration=0.15, strength=0, comparison=comparison)
    )
    assert job["status"] == "done" and 3 <= job["frames"] <= 4 and job["comparison_url"], job
    content = server.get(job["comparison_url"]).content
    with av.open(io.BytesIO(content)) as container:
        decoder = container.streams.video[0].codec_context
        assert (decoder.name, decoder.pix_fmt) == ({"mp4": "h264", "webm": "vp9"}[comparison], "yuv420p")
        assert (decoder.width // 2, decoder.height) == expected_size
    before, after = np.split(decode_frames(io.BytesIO(content)), 2, axis=2)
    assert len(before) == job["frames"]
    assert abs(before - after).mean() < abs(before[1:] - after[:-1]).mean() / 1.5


def test_source_reuses_an_upload_and_outlives_it(server):
    preview = wait_for_job(server, post_job(server, write_clip("a.mp4"), duration=0.1))
    assert post_job(server, Path("a.mp4"), source=preview["id"]).status_code == 400
    response = post_job(server, source=preview["id"], format="mkv")
    assert server.delete(f"/api/jobs/{preview['id']}").status_code == 204
    job = wait_for_job(server, response)
    assert len(fetch_frames(server, job["result_url"])) == 8 > preview["frames"]
    assert "a.derained.mkv" in server.get(job["result_url"]).headers["content-disposition"]
    assert post_job(server, source=preview["id"]).status_code == 404


def test_progress_queue_limit_and_cancellation(server, server_directory):
    path = write_clip("a.mp4")
    (server_directory / "pause").touch()
    running_url, queued_url = (post_job(server, path).headers["location"] for _ in range(2))
    assert wait_until(lambda: server.get(running_url).json()["frames"] == 1)
    assert [server.get(url).json()["status"] for url in (running_url, queued_url)] == ["running", "queued"]
    assert server.get(f"{running_url}/result").status_code == 409
    assert wait_for_job(server, post_job(server, path, duration=1))["status"] == "done"
    assert post_job(server, path).status_code == 202
    assert post_job(server, path).status_code == server.post("/api/derain").status_code == 503
    for expected_count, url in ((2, queued_url), (1, running_url)):
        assert server.delete(url).status_code == 204
        assert server.get(url).status_code == 404 and get_queued_count(server) == expected_count


def test_damaged_video_fails_but_has_a_result(server, server_directory):
    path = write_clip("a.mkv", "ffv1", times=range(0, 120_000, 6000))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    job = wait_for_job(server, post_job(server, path, comparison="mp4"))
    assert job["status"] == "failed" and job["error"] and str(server_directory) not in job["error"]
    assert (
        0 < len(fetch_frames(server, job["result_url"])) == len(fetch_frames(server, job["comparison_url"]))
    )


def test_invalid_requests_are_rejected(server, server_directory):
    path = write_clip("a.mp4")
    Path("header.mp4").write_bytes(path.read_bytes()[:200])
    responses = {
        "empty": (400, post_job(server)),
        "duration": (400, post_job(server, path, duration="inf")),
        "no such model": (400, post_job(server, path, model="best")),
        "/api/derain": (415, post_job(server, save_image("a.png"))),
        "1 MB": (413, server.post("/api/jobs", content=bytes(1_000_001))),
        "0.1 megapixels": (413, post_job(server, write_clip("large.mp4", size=(400, 300), times=[0]))),
        "video": (422, post_job(server, Path("header.mp4"))),
        "the mask is 64x48": (422, post_job(server, path, Path("a.png"))),
        "no such job": (404, server.get("/api/jobs/unknown")),
    }
    for message, (status, response) in responses.items():
        assert response.status_code == status and message in response.json()["error"], response.text
        assert str(server_directory) not in response.text
    job = wait_for_job(server, post_job(server, path, start=100))
    assert job["status"] == "failed" and not job["result_url"] and str(server_directory) not in job["error"]


def test_every_job_route_requires_the_token(server):
    job = wait_for_job(server, post_job(server, write_clip("a.mp4"), comparison="mp4"))
    routes = [("GET", job["result_url"]), ("GET", job["comparison_url"]), ("POST", "/api/jobs")]
    for method, url in [*routes, ("GET", f"/api/jobs/{job['id']}"), ("DELETE", f"/api/jobs/{job['id']}")]:
        assert server.request(method, url, headers={"authorization": ""}).status_code == 401


def test_storage_limit_and_expiry(tmp_path):
    # The upload fits the limit, but not with its result, and not twice.
    path = write_clip("a.mkv", "ffv1", "yuv444p", image=make_noise((64, 96, 3)))
    limit = (101_000 + path.stat().st_size) / 1e6
    options = ("-m", "fast", "--storage-megabytes", limit, "--keep-minutes", 0.08)
    with start_server(*options, TMPDIR=str(tmp_path)) as server:
        job = wait_for_job(server, post_job(server, path))
        assert job["status"] == "failed" and "storage limit" in job["error"] and not job["result_url"]
        assert post_job(server, path).status_code == 507
        assert wait_until(lambda: server.get(f"/api/jobs/{job['id']}").status_code == 404)
        assert not list(tmp_path.glob("derain-*"))
        assert post_job(server, path).status_code == 202


def test_sighup_stops_jobs_and_removes_their_files(tmp_path):
    path = write_clip("a.mp4")
    with start_server("-m", "fast", setup=PAUSE_VIDEO_JOBS, TMPDIR=str(tmp_path), PAUSE_PATH=".") as server:
        wait_for_job(server, post_job(server, path, duration=1))
        running_url, _ = (post_job(server, path).headers["location"] for _ in range(2))
        assert wait_until(lambda: server.get(running_url).json()["frames"] == 1)
        assert len(list(tmp_path.glob("derain-*"))) == 3
        server.process.send_signal(signal.SIGHUP)
        server.process.wait(30)
    assert not list(tmp_path.glob("derain-*"))
