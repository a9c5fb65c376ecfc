"""The job's limits. The trees are made up: a test may not set real ones."""

import pytest

from fixtures.proctrees import ROOT_PID, add_cgroups
from loaderproof import Monitor

UNLIMITED = 9223372036854771712
V2 = {"v2": ("/", "cgroup2", "rw")}
V1 = {"cpu": ("/", "cgroup", "rw,cpu,cpuacct"), "mem": ("/", "cgroup", "rw,memory"), **V2}
TREES = {
    "v2, with tighter limits above": (
        "0::/job/step",
        V2,
        {
            "v2/job/memory.max": 1000,
            "v2/job/memory.current": 950,
            "v2/job/memory.stat": "anon 500\nshmem 100\nactive_file 150\ninactive_file 200",
            "v2/job/cpu.max": "150000 100000",
            "v2/job/cpu.stat": "nr_throttled 9\nthrottled_usec 2000000",
            "v2/job/step/memory.max": 900,
            "v2/job/step/memory.current": 100,
            "v2/job/step/memory.events": "oom 4\noom_kill 3",
            "v2/job/step/cpu.max": "200000 50000",
            "v2/job/step/cpu.stat": "throttled_usec 500000",
        },
        (600, 1000, 3, 150, 2.5),
    ),
    "v2, unlimited": (
        "0::/job",
        V2,
        {"v2/job/memory.max": "max", "v2/job/memory.current": 70, "v2/job/cpu.max": "max 100000"},
        (70, None, None, None, None),
    ),
    "v1 beside v2": (
        "4:memory:/job/step\n2:cpu,cpuacct:/job\n0::/",
        V1,
        {
            "mem/job/memory.limit_in_bytes": 1000,
            "mem/job/memory.usage_in_bytes": 950,
            "mem/job/memory.stat": "active_file 1\ntotal_active_file 150\ntotal_inactive_file 200",
            "mem/job/step/memory.limit_in_bytes": UNLIMITED,
            "mem/job/step/memory.usage_in_bytes": 100,
            "mem/job/step/memory.stat": "hierarchical_memory_limit 1000",
            "mem/job/step/memory.oom_control": "oom_kill_disable 0\noom_kill 3",
            "cpu/job/cpu.cfs_quota_us": 50000,
            "cpu/job/cpu.cfs_period_us": 100000,
            "cpu/job/cpu.stat": "throttled_time 2500000000",
        },
        (600, 1000, 3, 50, 2.5),
    ),
    "v1 in a container, limited from outside": (
        "4:memory:/pod/abc",
        {"mem": ("/pod/abc", "cgroup", "rw,memory")},
        {
            "mem/memory.limit_in_bytes": UNLIMITED,
            "mem/memory.usage_in_bytes": 100,
            "mem/memory.stat": "hierarchical_memory_limit 1000",
        },
        (100, 1000, None, None, None),
    ),
    "v1's root, which is the host": (
        "4:memory:/\n2:cpu,cpuacct:/",
        V1,
        {"mem/release_agent": "", "mem/memory.usage_in_bytes": 100, "cpu/cpu.cfs_quota_us": -1},
        (None,) * 5,
    ),
    "outside our namespace": ("0::/../other", V2, {"v2/memory.current": 70}, (None,) * 5),
}


@pytest.mark.parametrize("name", TREES)
def test_figures(proc, name):
    *tree, expected = TREES[name]
    add_cgroups(proc, *tree)
    sample = Monitor(ROOT_PID).sample()
    assert tuple(value for key, value in sample.items() if key.startswith("cgroup")) == expected


def test_memory_warns_once_ahead_of_the_limit_and_not_for_page_cache(proc, caplog):
    monitor, counts = Monitor(ROOT_PID), []
    for cache in (500, 100, 500, 0):
        files = {"current": 999, "max": 1000, "stat": f"active_file {cache}"}
        add_cgroups(proc, "0::/", V2, {f"v2/memory.{name}": files[name] for name in files})
        (proc / "meminfo").write_text(f"MemTotal: 1000 kB\nMemAvailable: {cache} kB\n")
        monitor.sample()
        counts.append(len(caplog.messages))
    assert counts == [0, 2, 2, 2]
    assert "cgroup uses 899 B of its 1000 B" in caplog.text
    assert "machine uses 900 KiB of its 1000 KiB" in caplog.text
