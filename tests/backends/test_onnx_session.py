import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from samples import COMMAND, load_derainer, make_rainy_image

from derain.utils import cores


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "6400000 100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
    ],
)
def test_thread_count_follows_cgroup_quota(monkeypatch, tmp_path, files, expected):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cores, "_CGROUP", tmp_path)
    monkeypatch.setattr(cores.os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    assert cores.count_usable_cores() == expected


def test_run_writes_nothing_to_home_directory(tmp_path):
    """ONNX Runtime's telemetry would start by storing an identifier there."""
    home = tmp_path / "home"
    home.mkdir()
    environment = {"HOME": str(home), "USERPROFILE": str(home)}
    subprocess.run([*COMMAND, "run", "--sample", "-m", "fast"], check=True, env=environment)
    assert Path("sample.derained.jpg").exists() and not list(home.iterdir())


FORK_SCRIPT = """
import gc, os, signal, sys
import numpy as np
import onnxruntime

calls = []
onnxruntime.disable_telemetry_events = lambda: calls.append(1)
import derain

image = np.random.default_rng(0).integers(0, 256, (130, 1000, 3), np.uint8)
derainer = derain.Derainer("fast", threads=4, device="cpu")
expected = derainer(image)
assert calls, "telemetry events are enabled"
for action in ("drop", "use", "exit"):
    if not (pid := os.fork()):
        signal.alarm(30)
        if action == "use":
            assert np.array_equal(derainer(image), expected)
        if action != "exit":
            del derainer
            gc.collect()
        sys.exit(0)
    assert os.waitpid(pid, 0)[1] == 0, action
assert np.array_equal(derainer(image), expected)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_child_can_use_and_drop_inherited_derainer():
    subprocess.run([sys.executable, "-c", FORK_SCRIPT], check=True, timeout=120)


def test_derainer_can_be_pickled_for_spawned_workers():
    assert np.array_equal(
        pickle.loads(pickle.dumps(load_derainer("fast")))(make_rainy_image()),
        load_derainer("fast")(make_rainy_image()),
    )
