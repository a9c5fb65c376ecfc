import pytest

from loaderproof.linux import calls
from loaderproof.linux.procfs import ProcFS


@pytest.fixture(autouse=True)
def _memory_can_be_read():
    proc = ProcFS()
    is_capable = proc.field("self/status", "CapEff", base=16) >> 19 & 1
    is_open = (proc.read("sys/kernel/yama/ptrace_scope") or b"0").strip() == b"0"
    if not (calls.IS_SUPPORTED and proc.read("self/syscall") and (is_capable or is_open)):
        pytest.skip("py-spy may not read other processes here")
