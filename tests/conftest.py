import os
import shutil
from collections import namedtuple

import pytest
from hypothesis import HealthCheck, settings

from derain.cli import main

# Under xdist, each worker would otherwise start one PyTorch thread per core.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

Result = namedtuple("Result", "status out err")


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def derain(capfd):
    """Run the command line in this process. A traceback fails the test."""

    def run(*arguments, status=0):
        capfd.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        result = Result(exit_info.value.code, *capfd.readouterr())
        assert result.status == status, result.err
        return result

    return run


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not path:
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.fixture
def page(browser):
    """A tab, in which a script error or a request to another machine fails the test."""
    errors = []
    tab = browser.new_page()
    tab.on("pageerror", lambda error: errors.append(error))
    local_prefixes = ("http://127.0.0.1", "blob:", "data:", "file:")
    tab.on("request", lambda request: request.url.startswith(local_prefixes) or errors.append(request.url))
    yield tab
    tab.close()
    assert errors == []
