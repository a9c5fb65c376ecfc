"""Waits on descriptors, without going to sleep if the waits have been very short.

A socket wakes its reader on the writer's core. With batches that take microseconds, trainer and
workers then queue for one core while another idles. Beside a real training step no wait is that
short, and nothing here spins.
"""

import os
import select
import time

_SHORT_SECONDS = 0.0004
# A yield that takes this long lost the core to other work. A sleeper would have been woken ahead
# of that work, so spinning then pauses, until the loss is only this share of the time.
_LOST_TURN_SECONDS = 0.0015
_MAX_LOST_SHARE = 0.02


class Poller:
    def __init__(self) -> None:
        poll = select.poll()
        self.register, self.unregister, self._poll = poll.register, poll.unregister, poll.poll
        self._short_waits = 0
        self._no_spin_until = 0.0

    def wait(self, seconds: float | None) -> list[tuple[int, int]]:
        if (events := self._poll(0)) or seconds == 0:
            return events
        now = began = time.monotonic()
        if self._short_waits > 1 and now >= self._no_spin_until:
            while not events and now - began < _SHORT_SECONDS:
                os.sched_yield()
                events, now = self._poll(0), time.monotonic()
            if now - began > _LOST_TURN_SECONDS:
                self._no_spin_until = now + min(now - began, 0.1) / _MAX_LOST_SHARE
        if not events:
            events = self._poll(None if seconds is None else seconds * 1000)
            now = time.monotonic()
        if now - began < _SHORT_SECONDS:
            self._short_waits = min(self._short_waits + 1, 8)
        else:
            self._short_waits //= 2
        return events
