"""Habits that use threads."""

import asyncio
import concurrent.futures
import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

import torch

from loaderproof.harness.probe.habits.arrays import Stacking, rows_of
from loaderproof.harness.probe.habits.base import PerProcess, Setting
from loaderproof.model.events import Fault


class ThreadPool(PerProcess):
    """Decodes on a pool of threads that each worker starts, and never shuts down."""

    name = "thread-pool"

    @contextlib.contextmanager
    def around_sample(self, index: int, sample: dict[str, Any]) -> Iterator[None]:
        decoded = self.own(lambda: concurrent.futures.ThreadPoolExecutor(2)).submit(str, index)
        yield
        decoded.result()

    def close(self) -> None:
        if pool := self.made.pop(os.getpid(), None):
            pool.shutdown()


class LoopThread(threading.Thread):
    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.loop = asyncio.new_event_loop()
        self.start()

    def run(self) -> None:
        with contextlib.closing(self.loop):
            self.loop.run_forever()

    def ask(self) -> None:
        answered = threading.Event()
        self.loop.call_soon_threadsafe(answered.set)
        while not answered.wait(1):
            pass


class EventLoop(PerProcess):
    """Hands each read to an event loop on a thread of the worker's, and polls for the answer."""

    name = "event-loop"

    @contextlib.contextmanager
    def around_sample(self, index: int, sample: dict[str, Any]) -> Iterator[None]:
        self.own(LoopThread).ask()
        yield

    def close(self) -> None:
        if thread := self.made.pop(os.getpid(), None):
            thread.loop.call_soon_threadsafe(thread.loop.stop)
            thread.join()


class InheritedEventLoop(PerProcess):
    """The same, but the trainer has started the loop. A fork gets it without its thread."""

    name = "inherited-event-loop"

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.own(LoopThread)

    @contextlib.contextmanager
    def around_sample(self, index: int, sample: dict[str, Any]) -> Iterator[None]:
        thread = self.made.get(self.setting.trainer) or self.own(LoopThread)
        if not thread.is_alive():
            text = f"worker {os.getpid()} waits for an event loop whose thread the fork dropped"
            self.setting.tell(Fault(text, (os.getpid(),)))
        thread.ask()
        yield


class ThreadedCollate(Stacking):
    """Calls ``default_collate`` for each field, on a pool of threads."""

    name = "threaded-collate"

    def stack_slowly(self, number: int) -> Any:
        rows = rows_of(number)
        sys.setprofile(lambda *_: time.sleep(1e-5))  # gives way at each call, so that races show
        try:
            return torch.utils.data.default_collate(rows)
        finally:
            sys.setprofile(None)

    def stack(self, first: int) -> list[Any]:
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            return list(pool.map(self.stack_slowly, range(first, first + 4)))
