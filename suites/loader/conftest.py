import gc
import multiprocessing
import re

import psutil
import pytest

multiprocessing.set_forkserver_preload(["loaderproof.loader.spawner"])  # or each imports torch


@pytest.fixture(autouse=True)
def _no_process_is_left():
    before = set(psutil.Process().children())
    yield
    gc.collect()
    new = set(psutil.Process().children()) - before
    servers = re.compile("resource_tracker|forkserver")  # multiprocessing's own, started once
    assert [p for p in new if p.status() == "zombie" or not servers.search(str(p.cmdline()))] == []
