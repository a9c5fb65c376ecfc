import gc
import re

import psutil
import pytest


@pytest.fixture(autouse=True)
def _no_process_is_left():
    before = set(psutil.Process().children())
    yield
    gc.collect()
    new = set(psutil.Process().children()) - before
    servers = re.compile("resource_tracker|forkserver")  # started once
    assert [p for p in new if p.status() == "zombie" or not servers.search(str(p.cmdline()))] == []
