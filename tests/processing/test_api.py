"""`derain.process_file` and `derain run --json`."""

from pathlib import Path

import numpy as np
import pytest
from processing_helpers import parse_records, write_damaged_clip
from samples import (
    compute_distance,
    list_files,
    load_derainer,
    load_image,
    make_rainy_image,
    save_image,
    write_clip,
)

import derain as package
from derain import DerainError, process_file
from derain.errors import OutputExistsError, PartialOutputError, UsageError
from derain.processing import runner

JSON_KEYS = ["input", "output", "status", "error", "notices", "seconds", "frames", "mean_change"]


def test_dir_lists_public_names():
    assert [name for name in dir(package) if name[0] != "_"] == sorted(package.__all__)
    assert all(getattr(package, name) for name in package.__all__)


def test_json_has_one_object_for_each_file(derain):
    (
        save_image("in/a.png"),
        save_image("in/b.gif"),
        save_image("in/c.png"),
        save_image("out/c.png"),
        write_clip("in/d.mp4"),
    )
    Path("in/e.jpg").write_text("text")
    records = parse_records(derain("run", "in", "-o", "out", "-m", "fast", "--json", status=1).out).values()
    assert all(list(record) == JSON_KEYS for record in records)
    assert [(r["status"], r["output"], r["frames"], bool(r["error"])) for r in records] == [
        ("done", "out/a.png", 1, False),
        ("skipped", None, 0, False),
        ("skipped", "out/c.png", 0, False),
        ("done", "out/d.mp4", 8, False),
        ("failed", None, 0, True),
    ]
    image, unsupported, *_ = records
    assert image["mean_change"] == pytest.approx(
        compute_distance(load_image("out/a.png"), make_rainy_image()).mean()
    )
    assert image["seconds"] > 0 and "GIF" in unsupported["notices"][0]


def test_result_and_file_equal_those_of_cli(derain):
    record = parse_records(derain("run", save_image("a.jpg"), "-m", "fast", "--strength", 0.5, "--json").out)
    expected = Path("a.derained.jpg").rename("expected.jpg").read_bytes()
    result = process_file("a.jpg", model="fast", strength=0.5)
    assert result.to_dict() == record["a.jpg"] | {"seconds": result.seconds}
    assert Path(result.output).read_bytes() == expected
    with pytest.raises(OutputExistsError, match="overwrite=True"):
        process_file("a.jpg", model="fast")


def test_loaded_derainer_is_used():
    weak = load_derainer("fast").at_strength(0.5)
    process_file(save_image("a.png"), Path("b.png"), derainer=weak)
    assert np.array_equal(load_image("b.png"), weak(make_rainy_image()))


@pytest.mark.parametrize(("create", "name", "total"), [(save_image, "a.png", 1), (write_clip, "a.mp4", 8)])
def test_progress_counts_frames_and_cancels(create, name, total):
    def cancel(done, _):
        if done:
            raise TimeoutError("cancelled")

    with pytest.raises(TimeoutError, match="cancelled"):
        process_file(create(name), derainer=load_derainer("fast"), progress=cancel)
    assert list_files(".") == [name]
    calls = []
    result = process_file(name, derainer=load_derainer("fast"), progress=lambda *values: calls.append(values))
    assert calls == sorted(calls) and calls[-1] == (total, total) and result.frames == total


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"input_path": 3}, "input_path must be a path"),
        ({"input_path": "."}, "is a directory"),
        ({"input_path": ""}, "is a directory"),
        ({"progress": True}, "progress must be callable"),
        ({"strenght": 1}, "unknown option 'strenght'"),
        ({"strength": "1"}, "strength must be of type float, not str"),
        ({"mask": np.ones((48, 64))}, "mask must be of type str or PathLike"),
        ({"duration": float("nan")}, "duration must be more than 0"),
        ({"output_path": "a.png"}, "is the input itself"),
    ],
)
def test_invalid_arguments_raise_usage_error(arguments, message):
    with pytest.raises(UsageError, match=message):
        process_file(**{"input_path": save_image("a.png"), "model": "fast"} | arguments)


def test_failure_names_the_file():
    with pytest.raises(DerainError, match=r"missing\.jpg: no such file"):
        process_file("missing.jpg")


def test_damaged_video_fails_on_every_run(derain):
    with pytest.raises(PartialOutputError) as raised:
        process_file(write_damaged_clip("a.mkv"), "out/")
    result = raised.value.result
    assert result.status == "failed" and 0 < result.frames < 72 and Path(result.output).exists()
    assert f"out/a.mkv is incomplete: {result.error}" in derain("run", "a.mkv", "-o", "out", status=1).err
    derain("run", write_clip("a.mkv"), "-o", "out", "--overwrite")
    assert list_files("out") == ["a.mkv"]


def test_model_notices_are_printed_once(derain, monkeypatch):
    model = load_derainer("fast").at_strength(1)
    model.notices = ("any.onnx: assuming RGB",)
    monkeypatch.setattr(runner, "Derainer", lambda *_, **__: model)
    assert derain("run", save_image("a.png"), save_image("b.png")).err.count("assuming RGB") == 1


def test_video_does_not_load_image_model(derain, monkeypatch):
    models = []
    monkeypatch.setattr(runner, "Derainer", lambda model, **_: models.append(model) or load_derainer(model))
    derain("run", write_clip("a.mp4"))
    assert models == [runner.VIDEO_MODEL]


def test_start_and_duration_select_frames(derain):
    output = derain("run", write_clip("a.mp4"), "--start", 0.06, "--duration", 0.12, "--json").out
    assert parse_records(output)["a.mp4"]["frames"] == 3
