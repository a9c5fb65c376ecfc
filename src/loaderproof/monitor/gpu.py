"""Each process's use of NVIDIA GPUs, through nvidia-ml-py if that is installed.

Each device is read on its own, so that one that fails or blocks costs only its own figures.
"""

import collections
import contextlib
import functools
import importlib
import statistics
import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from loaderproof.linux.procfs import ProcFS
from loaderproof.monitor.guard import Guard
from loaderproof.monitor.process import Figures

_RETRY_SECONDS = 30.0

ByPid = Mapping[int, float | None]  # on one device; None for a user whose figure is not known


def _summed(devices: Sequence[ByPid], pids: Collection[int], is_all: bool) -> dict[int, float]:
    """``is_all`` says whether these are all the devices that there are."""
    parts = {pid: [device[pid] for device in devices if pid in device] for pid in pids}
    known = {pid: [part for part in found if part is not None] for pid, found in parts.items()}
    sums = {pid: sum(found) for pid, found in known.items() if found}
    if is_all and known == parts:
        return dict.fromkeys(pids, 0) | sums
    # What could not be read may be all that the job uses, so no zero can be vouched for.
    return {pid: total for pid, total in sums.items() if total}


class Gpus:
    def __init__(self, proc: ProcFS, guard: Guard) -> None:
        self._proc = proc
        self._guard = guard
        self._nvml: Any = None
        self._next_try = 0.0
        self._began = time.time()
        self._since: dict[int, float] = {}  # by device, when its samples were last collected
        self.unreadable: int | None = None  # devices, in the last reading; None without NVML

    def _count(self) -> int:
        if self._nvml is None:
            if time.monotonic() < self._next_try:
                return 0
            self._next_try = time.monotonic() + _RETRY_SECONDS
            nvml = importlib.import_module("pynvml")
            nvml.nvmlInit()
            self._nvml = nvml
        return int(self._nvml.nvmlDeviceGetCount())

    def _percents(self, index: int, device: Any, users: Collection[int]) -> ByPid:
        nvml, now = self._nvml, time.time()
        since = int(self._since.get(index, self._began) * 1e6)
        try:
            samples = nvml.nvmlDeviceGetProcessUtilization(device, since)
        except nvml.NVMLError:
            # "Not found" says only that the driver has no sample, and under MIG it never has one.
            # That is 0 only if the whole device is idle.
            with contextlib.suppress(nvml.NVMLError):
                if nvml.nvmlDeviceGetUtilizationRates(device).gpu == 0:
                    return dict.fromkeys(users, 0.0)
            return dict.fromkeys(users)
        self._since[index] = now
        percents = collections.defaultdict(list)
        for sample in samples:
            percents[sample.pid].append(sample.smUtil)
        return dict.fromkeys(users, 0.0) | {p: statistics.fmean(v) for p, v in percents.items()}

    def _read_device(self, index: int) -> tuple[ByPid, ByPid]:
        device = self._nvml.nvmlDeviceGetHandleByIndex(index)
        sizes: dict[int, float | None] = {}
        for user in self._nvml.nvmlDeviceGetComputeRunningProcesses(device):
            so_far, size = sizes.get(user.pid, 0), user.usedGpuMemory  # twice, on two MIG slices
            sizes[user.pid] = None if so_far is None or size is None else so_far + size
        return sizes, self._percents(index, device, sizes)

    def _could_hide_ours(self, users: Collection[int], pids: Collection[int]) -> bool:
        """In a container NVML may give the host's pids, and then any of them could be ours."""
        is_ours = any(pid in pids for pid in users)
        return not is_ours and any(self._proc.stat(pid) is None for pid in users)

    def read(self, pids: Collection[int]) -> dict[int, Figures]:
        """Summed over the devices that can be read."""
        count = self._guard.run({"gpu count": self._count}).get("gpu count", 0)
        jobs = {("gpu", n): functools.partial(self._read_device, n) for n in range(count)}
        devices = list(self._guard.run(jobs).values())
        self.unreadable = count - len(devices) if count else None
        users = {pid for sizes, _ in devices for pid in sizes}
        look = functools.partial(self._could_hide_ours, users, pids)
        if not devices or self._guard.run({"gpu users": look}).get("gpu users", True):
            return {}
        figures: dict[int, Figures] = collections.defaultdict(dict)
        for column, name in enumerate(("gpu_memory_bytes", "gpu_percent")):
            sums = _summed([device[column] for device in devices], pids, not self.unreadable)
            for pid, total in sums.items():
                figures[pid][name] = total
        return figures
