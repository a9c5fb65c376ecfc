"""How long a thread has been asleep, from the scheduler's note of when it last ran."""

import os
import re
import threading
import time

from loaderproof.linux.procfs import ProcFS

_LAST_RUN = re.compile(rb"se\.exec_start *: *([\d.]+)")
_PROCESSOR_FIELD = 39


def _last_run(proc: ProcFS, task: str) -> float:
    found = _LAST_RUN.search(proc.read(f"{task}/sched") or b"")
    return float(found[1]) / 1000 if found else 0


class SleepClock:
    """Each core has a clock of its own, which stands still for interrupts and for stolen time."""

    def __init__(self, proc: ProcFS) -> None:
        self._proc = proc
        self._offsets: dict[int, float] = {}  # from the monotonic clock

    def _read_on(self, processor: int) -> None:
        try:
            os.sched_setaffinity(0, {processor})
        except OSError:  # our cpuset lacks it
            return
        time.sleep(1e-6)  # which brings this thread's own note up to date
        if now := _last_run(self._proc, "thread-self"):
            self._offsets[processor] = now - time.monotonic()

    def seconds_asleep(self, pid: int, thread: int) -> float:
        """0 if the kernel won't say."""
        task = f"{pid}/task/{thread}"
        processor = self._proc.stat_number(f"{task}/stat", _PROCESSOR_FIELD)
        if processor is not None and processor not in self._offsets:
            reader = threading.Thread(target=self._read_on, args=(processor,))
            reader.start()
            reader.join()
        now, then = time.monotonic(), _last_run(self._proc, task)
        has_moved = self._proc.stat_number(f"{task}/stat", _PROCESSOR_FIELD) != processor
        if has_moved or not then or processor not in self._offsets:
            return 0
        return max(now + self._offsets[processor] - then, 0)
