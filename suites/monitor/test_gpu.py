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
        "DeviceGetUtilizationRates": lambda n: Record(gpu=sum(u for _, u in devices[n].values())),
    }.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", call)
    return devices


def lost(*_):
    raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)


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


@pytest.mark.parametrize("name", ["HandleByIndex", "ComputeRunningProcesses", "blocks"])
def test_bad_device_costs_only_its_own_figures(devices, monkeypatch, caplog, name):
    freed = threading.Event()
    fail, name = (freed.wait, "HandleByIndex") if name == "blocks" else (lost, name)
    sound = getattr(pynvml, f"nvmlDeviceGet{name}")
    monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", lambda n: fail() if n == 1 else sound(n))
    monitor = Monitor(ROOT_PID)
    sample = monitor.sample()
    freed.set()
    assert (on_gpus(sample), sample["gpus_unreadable"]) == ((100, 30), 1)
    assert list(map(on_gpus, monitor.processes())) == [(100, 30), (None, None)]
    assert "1 of the GPUs can't be read" in caplog.text


@pytest.mark.parametrize(("use", "expected"), [(30, None), (0, 0)])
def test_no_sample_is_zero_only_on_an_idle_device(devices, monkeypatch, use, expected):
    def not_found(*_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)

    devices[:] = [{ROOT_PID: (100, use)}]
    monkeypatch.setattr(pynvml, "nvmlDeviceGetProcessUtilization", not_found)
    assert on_gpus(Monitor(ROOT_PID).sample()) == (100, expected)


def test_worker_with_no_gpu_does_not_turn_an_unknown_size_into_zero(devices):
    devices[:] = [{ROOT_PID: (None, 30)}]
    assert on_gpus(Monitor(ROOT_PID).sample()) == (None, 30)
