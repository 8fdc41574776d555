"""The HTML report of `derain eval`."""

import base64
import io
import json
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import numpy as np
import pytest
from samples import compute_distance, list_files, load_image, save_image, write_pairs

from derain.evaluation import report

NAME = "<img src=x onerror=alert(1)>\"'$body"
# Gray values of the input, output and target. The lowest PSNR (a) is not the lowest gain (b).
VALUES = {"a": (200, 60, 20), "b": (102, 110, 100), "c": (250, 152, 150), "d": (90, 35, 30)}


def write_gray_set():
    for name, values in VALUES.items():
        for directory, value in zip(["set/lq", "theirs", "set/gt"], values, strict=True):
            save_image(f"{directory}/{name}.png", np.full((16, 24, 3), value, np.uint8))


def read_displayed_image(locator):
    url = locator.evaluate("async image => (await image.decode(), image.src)")
    if url.startswith("data:"):
        return load_image(io.BytesIO(base64.b64decode(url.split(",")[1])))
    return load_image(url2pathname(urlparse(url).path))


def test_report_shows_scores_examples_and_escaped_names(derain, page):
    write_pairs(NAME)
    rows = json.loads(derain("eval", NAME, "-m", "fast", "--report", "out/r.html", "--json").out)
    assert list_files("out") == ["r.html"]
    page.goto(Path("out/r.html").absolute().as_uri())
    assert page.locator("h2").inner_text() == f"fast on {NAME}"
    assert (
        page.evaluate("[...document.querySelectorAll('img[src]')].map(img => img.naturalWidth)") == [48] * 6
    )
    assert f"{rows[1]['psnr']:.3f}" in page.locator("table").first.inner_text()
    page.get_by_role("slider").first.press("End")
    clip_path = page.evaluate("getComputedStyle(document.querySelector('.before')).clipPath")
    assert clip_path == "inset(0px 0% 0px 0px)"


@pytest.mark.parametrize("limit", [report.MAX_EMBEDDED_BYTES, 3000])
def test_worst_matches_table_and_every_image_opens_with_ground_truth(derain, page, monkeypatch, limit):
    monkeypatch.setattr(report, "MAX_EMBEDDED_BYTES", limit)
    write_gray_set()
    result = derain("eval", "set", "-m", "fast", "--outputs", "theirs", "--report", "out/r #1.html", "--json")
    assert ("r #1_files/" in result.err) == (len(list_files("out")) > 1) == (limit == 3000)
    page.goto(Path("out/r #1.html").absolute().as_uri())
    caption = page.locator("figcaption", has_text="Worst").last.inner_text()
    assert (
        caption.startswith(f"Worst: {json.loads(result.out)[-1]['psnr_worst']:.2f} dB") and "a.png" in caption
    )
    details = page.locator("details").last
    details.locator("summary").click()
    assert details.get_by_role("button").all_inner_texts() == ["a.png", "b.png", "d.png", "c.png"]
    for name, values in VALUES.items():
        details.get_by_role("button", name=f"{name}.png").click()
        dialog = page.get_by_role("dialog")
        for label, value in zip(["Input", "Output", "Ground truth"], values, strict=True):
            image = read_displayed_image(dialog.get_by_alt_text(label))
            assert compute_distance(image, np.full((16, 24, 3), value)).max() <= 1
        dialog.get_by_role("button", name="Close").click()


@pytest.mark.parametrize("existing", ["r.html", "r_files"])
def test_report_does_not_overwrite(derain, existing):
    write_pairs("set", 1)
    Path(existing).write_text("original")
    assert "already exists" in derain("eval", "set", "--report", "r.html", status=1).err
    assert Path(existing).read_text() == "original"
