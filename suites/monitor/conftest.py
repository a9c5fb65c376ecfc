import queue

import pytest

from fixtures.checks import PATIENCE
from fixtures.proctrees import ROOT_PID, add_process
from loaderproof.monitor import api


@pytest.fixture
def proc(tmp_path, monkeypatch):
    """A made-up /proc that holds one process, and that every Monitor reads."""
    monkeypatch.setattr(api, "_PROC", str(tmp_path / "proc"))
    add_process(tmp_path / "proc", ROOT_PID, parent=1)
    return tmp_path / "proc"


class Inbox(queue.Queue):
    """``put`` is the callback."""

    def until(self, condition):
        for _ in range(50 * PATIENCE):
            if condition(sample := self.get(timeout=PATIENCE)):
                return sample
        raise AssertionError(f"no sample was as expected; the last was {sample}")


@pytest.fixture
def inbox():
    return Inbox()
