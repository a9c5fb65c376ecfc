"""Each process's use of NVIDIA GPUs, through nvidia-ml-py if that is installed."""

import collections
import contextlib
import importlib
import statistics
import time
from collections.abc import Collection
from typing import Any

from loaderproof.linux.procfs import ProcFS
from loaderproof.monitor.process import Figures

_RETRY_SECONDS = 30.0


class Gpus:
    def __init__(self, proc: ProcFS) -> None:
        self._proc = proc
        self._nvml: Any = None
        self._next_try = 0.0
        self._since = time.time()

    def _devices(self) -> list[Any]:
        if self._nvml is None:
            if time.monotonic() < self._next_try:
                return []
            self._next_try = time.monotonic() + _RETRY_SECONDS
            nvml = importlib.import_module("pynvml")
            nvml.nvmlInit()
            self._nvml = nvml
        count = self._nvml.nvmlDeviceGetCount()
        return [self._nvml.nvmlDeviceGetHandleByIndex(index) for index in range(count)]

    def _use(self, device: Any, since: float) -> dict[int, float]:
        percents = collections.defaultdict(list)
        with contextlib.suppress(self._nvml.NVMLError_NotFound):  # nothing has run since then
            for sample in self._nvml.nvmlDeviceGetProcessUtilization(device, int(since * 1e6)):
                percents[sample.pid].append(sample.smUtil)
        return {pid: statistics.fmean(values) for pid, values in percents.items()}

    def read(self, pids: Collection[int]) -> dict[int, Figures]:
        """Summed over the devices. Raises whatever NVML does."""
        devices, nvml = self._devices(), self._nvml
        users = [u for d in devices for u in nvml.nvmlDeviceGetComputeRunningProcesses(d)]
        if not devices:
            return {}
        # In a container NVML may give the host's pids, and then any of them could be ours.
        is_ours = any(user.pid in pids for user in users)
        if not is_ours and any(self._proc.stat(user.pid) is None for user in users):
            return {}
        figures: dict[int, Figures] = {pid: {} for pid in pids}
        for pid in pids:
            sizes = [user.usedGpuMemory for user in users if user.pid == pid]
            if None not in sizes:
                figures[pid]["gpu_memory_bytes"] = sum(sizes)
        since, self._since = self._since, time.time()
        with contextlib.suppress(nvml.NVMLError):  # as under MIG
            uses = [self._use(device, since) for device in devices]
            for pid in pids:
                figures[pid]["gpu_percent"] = sum(use.get(pid, 0.0) for use in uses)
        return figures
