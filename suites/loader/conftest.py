import gc

import psutil
import pytest


@pytest.fixture(autouse=True)
def _no_process_is_left():
    before = set(psutil.Process().children())
    yield
    gc.collect()
    new = set(psutil.Process().children()) - before
    assert [
        p for p in new if p.status() == "zombie" or "resource_tracker" not in str(p.cmdline())
    ] == []
