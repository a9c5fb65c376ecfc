"""A storm of one signal, sent from a thread of the keeper's."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable

from loaderproof.harness.stage import Stage
from loaderproof.linux.procfs import Stat

REQUIRED_RATE = 2000
_AIMED_RATE = 5000
_REQUIRED_COUNT = 200
_ROUND_SECONDS = 0.01  # how soon a new process is in the storm
_MAX_BURST = 500


class Storm:
    """``find`` gives the processes to hit; None stands for the trainer's whole group."""

    def __init__(self, stage: Stage, number: int, find: Callable[[], list[Stat]] | None) -> None:
        self.sent = 0  # rounds of one signal to each target
        self._seconds = 0.0  # in which there was a target
        self._stage = stage
        self._number = number
        self._find = find
        self._calm = threading.Event()

    @property
    def rate(self) -> float:
        return self.sent / self._seconds if self._seconds else 0

    @property
    def was_strong_enough(self) -> bool:
        return self.sent >= _REQUIRED_COUNT and self.rate >= REQUIRED_RATE

    def start(self, on_first_hit: Callable[[], None]) -> None:
        self._thread = threading.Thread(target=self._rage, args=(on_first_hit,), daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._calm.set()
        self._thread.join()

    def _rage(self, on_first_hit: Callable[[], None]) -> None:
        tree, announced = self._stage.tree, False
        while not self._calm.is_set():
            began = time.monotonic()
            with contextlib.ExitStack() as handles:
                senders: list[Callable[[int], bool]] = [tree.send_to_group]
                if self._find:
                    senders = [handles.enter_context(tree.open(s)).send for s in self._find()]
                if not senders:
                    self._calm.wait(_ROUND_SECONDS / 4)
                    continue
                if not announced:
                    announced = True
                    on_first_hit()
                self._round([functools.partial(send, self._number) for send in senders], began)
            self._seconds += time.monotonic() - began

    def _round(self, senders: list[Callable[[], bool]], began: float) -> None:
        until = time.monotonic() + _ROUND_SECONDS
        while True:
            # What a busy machine kept us from sending is made up in a burst.
            due = (self._seconds + time.monotonic() - began) * _AIMED_RATE - self.sent
            for _ in range(min(int(due), _MAX_BURST)):
                if not sum(send() for send in senders):
                    return
                self.sent += 1
            if time.monotonic() >= until:
                return
            time.sleep(1 / _AIMED_RATE)
