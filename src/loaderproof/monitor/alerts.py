"""Warns once of each limit that draws near, and of each total that could mislead."""

import logging

from loaderproof.monitor.fields import Reading
from loaderproof.monitor.units import size

_NEAR = 0.85
_SPACES = {
    "cgroup_memory": "The job's cgroup uses {} of its {} of memory. At the limit the kernel kills "
    "a process.",
    "host_memory": "This machine uses {} of its {} of memory. When that runs out the kernel kills "
    "a process.",
    "dev_shm": "/dev/shm holds {} of its {}. When it is full, torch's DataLoader fails or hangs.",
}
_ONLY_RSS = (
    "PSS can't be read here, so memory_bytes is RSS, which counts a page that processes share "
    "once for each of them."
)
_LEAST_COPIED_BYTES, _LEAST_COPIED_SHARE = 256 << 20, 0.2


def of_copying(copied: float | None, memory: float | None) -> str:
    """Empty unless copies of forked pages are a large part of the memory."""
    if not copied or copied < max(_LEAST_COPIED_BYTES, _LEAST_COPIED_SHARE * (memory or 0)):
        return ""
    return (
        f"{size(copied)} of the growth is no leak: it is copies of pages that the job's processes "
        "shared when they were forked. Reading a Python object writes to its page, so each worker "
        "copies a dataset's large lists and dicts. Keep those in a NumPy array or an Arrow table."
    )


class Alerts:
    def __init__(self) -> None:
        self._given: set[object] = set()

    def once(self, topic: object, message: str, error: BaseException | None = None) -> None:
        if topic not in self._given:
            self._given.add(topic)
            logging.getLogger("loaderproof").warning("%s", message, exc_info=error)

    def look_at(self, reading: Reading) -> None:
        for space, message in _SPACES.items():
            used, limit = (reading.totals.get(f"{space}{part}_bytes") for part in ("", "_limit"))
            if used and limit and used >= _NEAR * limit:
                self.once(space, message.format(size(used), size(limit)))
        totals = reading.totals
        if totals.get("memory_bytes_processes", 0) > 1 and not totals.get("pss_bytes_processes"):
            self.once("rss", _ONLY_RSS)
        if copying := of_copying(totals.get("copied_bytes"), totals.get("memory_bytes")):
            self.once("copying", copying)
        if count := totals.get("gpus_unreadable"):
            self.once("gpus", f"{count} of the GPUs can't be read, and the figures leave them out.")
        for row in reading.per_process:
            if row.get("open_fds", 0) >= _NEAR * row.get("fd_limit", 0) > 0:
                self.once(
                    "descriptors",
                    f"Process {row['pid']} ({row['name']!r}) has {row['open_fds']} of its "
                    f"{row['fd_limit']} descriptors open. 'ulimit -n' raises the limit.",
                )
