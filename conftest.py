import functools
import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import types
from pathlib import Path

import pytest

from loaderproof.harness.start.launcher import Launcher
from loaderproof.linux import hugepages

# Tests run side by side, where OpenMP's spinning threads make some ten times as slow.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
_QUICK_START = str(Path(__file__).parent / "fixtures/quick_start")
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_QUICK_START, os.getenv("PYTHONPATH")]))
multiprocessing.set_start_method("fork", force=True)  # which Python 3.14 no longer defaults to
# A background job, or one under nohup, starts with these ignored, and its children inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)
signal.signal(signal.SIGHUP, signal.SIG_DFL)

pytest_plugins = ["pytester"]
pytest.register_assert_rewrite("fixtures.checks")


def pytest_collection():
    gc.disable()  # while the tests' imports run


def pytest_collection_finish():
    gc.enable()
    gc.freeze()  # or each collection, in hundreds of tests and their forks, would walk all of torch
    hugepages.collapse_heap()  # which halves the cost of each fork


@functools.cache
def _why_no_namespaces():
    """Asked of a process without torch, as the zygote does."""
    program = "from loaderproof.harness.start.sandbox import *; print(why_no_namespaces() or '')"
    return subprocess.check_output([sys.executable, "-c", program], text=True).strip()


@pytest.fixture(scope="session")
def runner(_loaderproof_runner):
    return _loaderproof_runner


@pytest.fixture
def shared_zygote(monkeypatch, runner):
    """Spares each command that a test calls in this process its own import of torch."""
    shared = types.SimpleNamespace(run=runner._launcher.run, close=lambda: None)
    monkeypatch.setattr(
        "loaderproof.harness.runner.Launcher",
        lambda namespaces: shared if namespaces else Launcher(namespaces=False),
    )


@pytest.fixture
def no_collect_env(monkeypatch):
    """It takes seconds, and one test of ``report`` runs it."""
    monkeypatch.setattr("loaderproof.cli.report._collect_env", lambda: "")


@pytest.fixture
def quick_interpreters(monkeypatch):
    """For tests in whose new interpreters it does not matter when garbage is collected."""
    monkeypatch.setenv("TESTS_COLLECT_RARELY", "1")


@pytest.fixture
def namespaces():
    if reason := _why_no_namespaces():
        pytest.skip(f"needs pid and mount namespaces ({reason})")


@pytest.fixture(autouse=True)
def _no_spare_results(monkeypatch):
    """A check that fails with no --out would leave its page in TMPDIR."""
    monkeypatch.setattr("loaderproof.cli.gating._spare_folder", lambda: None)
