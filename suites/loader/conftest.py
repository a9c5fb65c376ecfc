import gc
import re

import psutil
import pytest

from loaderproof.linux import calls
from loaderproof.linux.procfs import ProcFS


@pytest.fixture(autouse=True)
def _no_process_is_left(quick_interpreters):
    before = set(psutil.Process().children())
    yield
    gc.collect()
    new = set(psutil.Process().children()) - before
    servers = re.compile("resource_tracker|forkserver")  # started once
    assert [p for p in new if p.status() == "zombie" or not servers.search(str(p.cmdline()))] == []


@pytest.fixture
def visible_system_calls():
    if not ProcFS().read("self/syscall") or not calls.IS_SUPPORTED:
        pytest.skip("/proc/PID/syscall can't be read or understood here")


@pytest.fixture
def short_waits(monkeypatch):
    monkeypatch.setattr("loaderproof.loader.worker.tries._FIRST_WAIT_SECONDS", 0.001)
