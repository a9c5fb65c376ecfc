"""OOM kills are read from the cgroup. These trees are made up: a test may not set real limits."""

import pytest

from fixtures.datasets import Made, Tripwire
from loaderproof import DataLoader
from loaderproof.linux import cgroup
from loaderproof.linux.procfs import ProcFS

V1 = "oom_kill_disable 0\nunder_oom 0\noom_kill {}\n"
V2 = "low 0\nhigh 0\nmax 9\noom 4\noom_kill {}\noom_group_kill 0\n"


@pytest.mark.parametrize(
    ("groups", "root", "filesystem", "counter", "text"),
    [
        ("0::/job/step", "/", "cgroup2", "job/step/memory.events", V2),
        ("0::/job/no controller", "/", "cgroup2", "job/memory.events", V2),
        ("5:cpu:/x\n4:memory:/job\n0::/", "/", "cgroup", "job/memory.oom_control", V1),
        ("4:memory:/docker/abc", "/docker/abc", "cgroup", "memory.oom_control", V1),
    ],
    ids=["v2", "v2, parent's", "v1", "v1 in a container"],
)
def test_counter_is_found(tmp_path, groups, root, filesystem, counter, text):
    mount = tmp_path / "sys fs"
    (mount / counter).parent.mkdir(parents=True)
    (mount / counter).write_text(text.format(3))
    (tmp_path / "self").mkdir()
    (tmp_path / "self/cgroup").write_text(groups + "\n")
    point = str(mount).replace(" ", "\\040")
    (tmp_path / "self/mountinfo").write_text(
        f"1 0 0:1 / / rw - ext4 /dev/a rw\n"
        f"2 1 0:2 {root} {point} rw shared:1 - {filesystem} x rw,memory\n"
    )
    assert cgroup.oom_kills(cgroup.find_oom_counter(ProcFS(str(tmp_path)))) == 3


def test_without_proc_there_is_no_count(tmp_path):
    assert cgroup.oom_kills(cgroup.find_oom_counter(ProcFS(str(tmp_path)))) is None


def test_only_a_kill_that_the_cgroup_counted_is_blamed_on_memory(tmp_path, monkeypatch, caplog):
    counter, tripwire = tmp_path / "memory.events", Tripwire([2, 4, 6])
    counter.write_text(V2.format(3))
    monkeypatch.setattr(cgroup, "find_oom_counter", lambda _: counter)

    def read(index):
        if index == 4:
            counter.write_text(V2.format(4))
        return tripwire.touch(index)

    assert len(list(DataLoader(Made(8, read), num_workers=1))) == 8
    assert ["OOM killer" in warning for warning in caplog.messages] == [False, True, False]
