"""nvidia-ml-py, with a stand-in for its calls into the driver."""

import threading
from types import SimpleNamespace as Record

import pynvml
import pytest

from fixtures.checks import wait_until
from fixtures.proctrees import ROOT_PID, add_process
from loaderproof import Monitor

CHILD, STRANGER, UNSEEN = ROOT_PID + 1, ROOT_PID + 2, ROOT_PID + 3


@pytest.fixture
def devices(proc, monkeypatch):
    """For each device, the memory and the percent of each pid."""
    add_process(proc, CHILD)
    add_process(proc, STRANGER, parent=1)
    devices = [{ROOT_PID: (100, 30), STRANGER: (7, 60)}, {ROOT_PID: (10, 5), CHILD: (1, 40)}, {}]

    def utilisation(device, since):
        if not devices[device]:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        sample = pynvml.c_nvmlProcessUtilizationSample_t
        return [sample(pid=pid, smUtil=use) for pid, (_, use) in devices[device].items()] * 2

    def users(device):
        return [Record(pid=pid, usedGpuMemory=size) for pid, (size, _) in devices[device].items()]

    for name, call in {
        "Init": lambda: None,
        "DeviceGetCount": devices.__len__,
        "DeviceGetHandleByIndex": int,
        "DeviceGetComputeRunningProcesses": users,
        "DeviceGetProcessUtilization": utilisation,
    }.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", call)
    return devices


def on_gpus(figures):
    return figures["gpu_memory_bytes"], figures["gpu_percent"]


def test_only_the_trees_processes_count(devices):
    monitor = Monitor(ROOT_PID)
    assert on_gpus(monitor.sample()) == (111, 75)
    assert list(map(on_gpus, monitor.processes())) == [(110, 35), (1, 40)]


@pytest.mark.parametrize(("user", "expected"), [(STRANGER, (0, 0)), (UNSEEN, (None, None))])
def test_pid_from_another_namespace_could_be_ours(devices, user, expected):
    devices[:] = [{user: (7, 60)}]
    assert on_gpus(Monitor(ROOT_PID).sample()) == expected


def test_error_or_hang_costs_only_the_gpus_figures_until_it_passes(devices, monkeypatch):
    def lost(*_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)

    monitor, freed = Monitor(ROOT_PID), threading.Event()
    for name, call, expected in (
        ("nvmlDeviceGetProcessUtilization", lost, (111, None)),
        ("nvmlDeviceGetCount", lost, (None, None)),
        ("nvmlDeviceGetCount", freed.wait, (None, None)),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(pynvml, name, call)
            sample = monitor.sample()
        assert (on_gpus(sample), sample["rss_bytes"]) == (expected, 8192)
    freed.set()
    wait_until(lambda: on_gpus(monitor.sample()) == (111, 75))
