import io
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from playwright.sync_api import expect
from samples import load_image, make_rainy_image, save_image, write_clip
from serving import PAUSE_VIDEO_JOBS, TOKEN, decode_frames, get_queued_count, start_server, wait_until

expect.set_options(timeout=30_000)

COPY_PNG = """bytes => navigator.clipboard.write(
    [new ClipboardItem({"image/png": new Blob([new Uint8Array(bytes)], {type: "image/png"})})])"""
READ_PIXELS = """element => {
    const [width, height] = [element.naturalWidth ?? element.width, element.naturalHeight ?? element.height];
    const context = new OffscreenCanvas(width, height).getContext("2d");
    context.drawImage(element, 0, 0);
    return [height, width, [...context.getImageData(0, 0, width, height).data]];
}"""


@pytest.fixture(scope="module")
def url():
    with start_server("--max-megabytes", 2) as client:
        yield str(client.base_url)


def open_page(page, url):
    """Open the page without its sample, which would cost every test one more inference."""
    page.route("**/sample.jpg", lambda route: route.abort())
    page.goto(url)


def get_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def get_row(page, filename):
    return page.locator("#file-list li").filter(has=page.get_by_title(filename, exact=True))


def get_split(page):
    return int(page.locator("#split").input_value())


def download_file(page, button_name="Download"):
    expect(get_button(page, button_name)).to_be_enabled()
    with page.expect_download() as download:
        get_button(page, button_name).press("Enter")
    return download.value.suggested_filename, Path(download.value.path()).read_bytes()


def drop_files(page, *paths):
    """Drop files through the browser's input pipeline, as the operating system does."""
    session = page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(Path(path).absolute()) for path in paths], "dragOperationsMask": 1}
    for event_type in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": event_type, "x": 200, "y": 300, "data": data})


def swipe(session, x, y, x_distance):
    for event_type, step in [("touchStart", 0), *(("touchMove", step) for step in range(1, 6))]:
        point = {"x": x + x_distance * step / 5, "y": y}
        session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": [point]})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def read_pixels(locator):
    height, width, values = locator.evaluate(READ_PIXELS)
    return np.reshape(values, (height, width, 4))[..., :3]


def test_sample_is_shown_and_labels_follow_the_divider(page, url):
    page.goto(url)
    expect(page.locator("#after")).to_have_js_property("naturalWidth", 640)
    expect(page.locator("#model-hint")).to_contain_text("for photos")
    for name, other_name in (("Before", "After"), ("After", "Before")):
        get_button(page, name).click()
        expect(page.locator(f"#{name.lower()}-label")).to_be_visible()
        expect(page.locator(f"#{other_name.lower()}-label")).to_be_hidden()
        assert page.evaluate("document.elementFromPoint(400, 300).alt") == name
    page.get_by_label("Divider").press("ArrowRight")
    assert get_split(page) == 1


@pytest.mark.parametrize("extension", ["jpg", "tif"])
def test_keyboard_flow_downloads_the_shown_layer(page, url, derain, extension):
    save_image(f"雨 1.{extension}", dpi=(300, 300))
    derain("run", f"雨 1.{extension}", "-m", "fast", "--strength", 0.95, "--dehaze", 0.05, "--rain-layer")
    open_page(page, url)
    expect(page.locator("#model option")).to_have_count(5)
    with page.expect_file_chooser() as chooser:
        for key in ("Tab", "Tab", "Enter"):
            page.keyboard.press(key)
    chooser.value.set_files(f"雨 1.{extension}")
    page.get_by_label("Model").focus()
    for key in ("ArrowDown", "ArrowDown", "Tab", "ArrowLeft", "Tab", "ArrowRight"):
        page.keyboard.press(key)
    filename = f"雨 1.derained.{extension}"
    assert download_file(page) == (filename, Path(filename).read_bytes())
    for selector in ("#before", "#after"):
        expect(page.locator(selector)).to_have_js_property("naturalWidth", 64)
    page.get_by_role("checkbox", name="Rain layer").press("Space")
    filename = f"雨 1.derained.rain.{extension}"
    assert download_file(page, "Download rain layer") == (filename, Path(filename).read_bytes())
    expect(page.locator("#after")).to_have_css("filter", "brightness(4)")


def test_drop_paste_errors_remove_and_download_all(page, url, derain):
    Path("<img src=x>.png").write_text("text")
    Path("large.png").write_bytes(bytes(2_000_001))
    paths = [save_image("a/雨.png"), save_image("b/雨.png", make_rainy_image(40, 40))]
    open_page(page, url)
    drop_files(page, "<img src=x>.png", "large.png", paths[0])
    expect(page.get_by_role("alert")).to_contain_text("<img src=x>.png: not an image")
    expect(get_row(page, "large.png")).to_contain_text("limit of 2 MB")
    page.set_input_files("#files", paths[1])
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.evaluate(COPY_PNG, list(paths[0].read_bytes()))
    page.keyboard.press("ControlOrMeta+V")
    expect(page.get_by_role("status")).to_have_text("3 of 5 done, 2 failed")
    assert page.locator("#file-list img").count() == 0
    assert read_pixels(get_row(page, "image.png").locator("canvas")).std() > 1
    for filename in ("<img src=x>.png", "large.png"):
        get_button(page, f"Remove {filename}").click()
    archive = zipfile.ZipFile(io.BytesIO(download_file(page, "Download all")[1]))
    assert archive.namelist() == ["雨.derained.png", "雨.derained (2).png", "image.derained.png"]
    derain("run", paths[1])
    assert archive.testzip() is None
    assert archive.read("雨.derained (2).png") == Path("b/雨.derained.png").read_bytes()


def test_notices_are_shown_as_text(page, url):
    def add_notice(route):
        response = route.fetch(
            post_data=save_image("a.png").read_bytes(), headers={"content-type": "image/png"}
        )
        route.fulfill(
            response=response, headers=response.headers | {"derain-notices": '["<b>XMP</b> \\u96e8"]'}
        )

    page.route("**/api/derain?*", add_notice)
    page.goto(url)
    expect(page.get_by_label("Notices")).to_have_text("<b>XMP</b> 雨")


@pytest.mark.parametrize("extension", ["webp", "png"])
def test_rotated_image_is_upright_and_brush_protects_pixels(page, url, extension):
    exif = Image.Exif()
    exif[0x0112] = 6
    path = save_image(f"a.{extension}", np.rot90(make_rainy_image(128, 96)), exif=exif, lossless=True)
    original = np.array(ImageOps.exif_transpose(Image.open(path)))
    open_page(page, url)
    page.set_input_files("#files", path)
    expect(page.get_by_role("status")).to_have_text("1 of 1 done")
    expect(page.locator("#after")).to_have_js_property("naturalWidth", 96)
    assert (read_pixels(page.locator("#before")) == original).all()

    def get_changed_pixels():
        result = ImageOps.exif_transpose(Image.open(io.BytesIO(download_file(page)[1])))
        return (np.array(result) != original).any(axis=2)

    assert get_changed_pixels()[24:40, 20:76].any()
    page.get_by_role("checkbox", name="Mask").check()
    box = page.locator("#mask").bounding_box()
    page.mouse.move(box["x"] + 0.2 * box["width"], box["y"] + box["height"] / 4)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.8 * box["width"], box["y"] + box["height"] / 4)
    page.mouse.up()
    changed = get_changed_pixels()
    assert not changed[24:40, 20:76].any() and changed[50:].any()
    page.get_by_label("Painted areas").select_option("only")
    changed = get_changed_pixels()
    assert changed[24:40, 20:76].any() and not changed[50:].any()
    get_button(page, "Undo").click()
    for key in (*["ArrowDown"] * 8, "Space", *["ArrowLeft"] * 6, "Space"):
        page.get_by_role("group", name="Image", exact=True).press(key)
    changed = get_changed_pixels()
    assert changed[80:].any() and not changed[:80].any()


def test_divider_stays_in_view_while_panning_on_a_phone(page, url):
    page.set_viewport_size({"width": 360, "height": 900})
    session = page.context.new_cdp_session(page)
    session.send("Emulation.setTouchEmulationEnabled", {"enabled": True})
    open_page(page, url)
    page.get_by_label("Model").select_option("fast")
    page.set_input_files(
        "#files", save_image("a-long-name" * 9 + ".jpg", np.tile(make_rainy_image(350, 400), (1, 4, 1)))
    )
    expect(page.locator("#after")).to_have_js_property("naturalWidth", 1600)
    page.get_by_label("Full size").check()
    assert page.locator("#after").bounding_box()["width"] == 1600
    box, scroller = page.locator("#viewport").bounding_box(), page.locator("#scroller")
    center_x, y = box["x"] + box["width"] / 2, box["y"] + 100
    swipe(session, center_x, y, -box["width"] / 4)
    assert wait_until(lambda: abs(get_split(page) - 25) <= 2)
    divider_box, scroll_left = page.locator("#divider").bounding_box(), scroller.evaluate("e => e.scrollLeft")
    swipe(session, 330, y, -320)
    assert wait_until(lambda: scroller.evaluate("e => e.scrollLeft") > scroll_left + 200)
    assert page.locator("#divider").bounding_box() == divider_box
    get_layers = "y => [40, 200].map(x => document.elementFromPoint(x, y).alt)"
    assert wait_until(lambda: page.evaluate(get_layers, y) == ["Before", "After"])
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_leaving_asks_first_and_controls_match_requests_after_back(page, url):
    dialog_types = []
    page.on("dialog", lambda dialog: (dialog_types.append(dialog.type), dialog.accept()))
    open_page(page, url)
    page.get_by_label("Strength").fill("50")
    page.set_input_files("#files", save_image("a.png"))
    expect(page.get_by_role("status")).to_have_text("1 of 1 done")
    page.get_by_role("heading", name="derain").click()
    page.goto(f"{url}/docs")
    assert dialog_types == ["beforeunload"]
    page.go_back()
    expect(page.locator("#model option")).to_have_count(5)
    with page.expect_request("**/api/derain?*") as request:
        page.set_input_files("#files", save_image("b.png"))
    percent = int(page.get_by_label("Strength").input_value())
    assert f"strength={percent / 100:g}&" in request.value.url
    expect(page.locator("#strength-value")).to_have_text(f"{percent}%")
    download_file(page, "Download all")
    page.reload()
    assert dialog_types == ["beforeunload"]


def test_server_restart_keeps_results_files_and_model(page):
    models = ("-m", "best", "-m", "fast")
    with start_server(*models) as server:
        open_page(page, str(server.base_url))
        page.get_by_label("Model").select_option("fast")
        page.set_input_files("#files", save_image("a.png"))
        expect(page.get_by_role("status")).to_have_text("1 of 1 done")
    page.set_input_files("#files", [save_image("b.png"), save_image("c.png")])
    expect(page.get_by_role("alert")).to_contain_text("can't be reached")
    get_button(page, "Cancel c.png").click()
    page.get_by_title("a.png").click()
    assert load_image(io.BytesIO(download_file(page)[1])).shape == (48, 64, 3)
    with start_server(*models, "--port", server.base_url.port, DERAIN_TOKEN=TOKEN):
        for token in ("wrong", TOKEN):
            page.get_by_label("token").fill(token)
            page.keyboard.press("Enter")
            expect(page.get_by_role("alert")).to_have_text([] if token == TOKEN else [re.compile("token")])
        expect(page.get_by_role("status")).to_have_text("2 of 3 done")
        expect(page.get_by_label("Model")).to_have_value("fast")
        get_button(page, "Retry c.png").click()
        expect(page.get_by_role("status")).to_have_text("3 of 3 done")


def test_video_preview_cancel_retry_and_download_with_a_token(page, derain, tmp_path):
    # No browser decodes FFV1, and the extension does not reveal a video.
    write_clip("a.mkv", "ffv1", times=range(0, 120_000, 6000))
    derain("run", "a.mkv")
    pause_path, filename = tmp_path / "pause", "clip.bin"
    with start_server(
        "-m",
        "fast",
        setup=PAUSE_VIDEO_JOBS,
        DERAIN_TOKEN=TOKEN,
        PAUSE_PATH=str(pause_path),
        TMPDIR=str(tmp_path),
    ) as server:
        open_page(page, str(server.base_url))
        page.set_input_files("#files", Path("a.mkv").rename(filename))
        page.get_by_label("token").fill(TOKEN)
        page.keyboard.press("Enter")
        expect(get_row(page, filename)).to_contain_text("Preview only")
        video = page.locator("#video")
        assert wait_until(lambda: video.evaluate("video => video.currentTime") > 0.1)
        assert video.evaluate("video => video.duration") == pytest.approx(3, abs=0.3)
        page.get_by_label("Playback position").fill("0")
        before, after = page.locator("#before-frame"), page.locator("#after-frame")
        assert wait_until(lambda: abs(read_pixels(before) - make_rainy_image(64, 96)).mean() < 6)
        assert read_pixels(after).mean() < read_pixels(before).mean() - 1

        pause_path.touch()
        get_button(page, "Derain the whole video").click()
        expect(get_row(page, filename)).to_contain_text(re.compile(r"Removing rain, \d+%"))
        get_button(page, f"Cancel {filename}").click()
        assert wait_until(lambda: get_queued_count(server) == 0 and not list(tmp_path.glob("derain-*")))
        pause_path.unlink()
        get_button(page, f"Retry {filename}").click()
        downloaded_name, content = download_file(page)
        assert downloaded_name == "clip.derained.mkv"
        assert (decode_frames(io.BytesIO(content)) == decode_frames("a.derained.mkv")).all()
        assert wait_until(lambda: (video.evaluate("video => video.duration") or 0) > 4.5)
        assert wait_until(lambda: not list(tmp_path.glob("derain-*")))
