"""The threads on which a worker fetches samples, and the event loop for those that are async."""

import asyncio
import inspect
import os
import queue
import threading
from collections.abc import Awaitable, Callable
from typing import Any

import torch

from loaderproof.loader.transport.status_page import DISMISSED, THREAD, Dismissed

NAME = "loaderproof-fetch"


class Call:
    """One ``get(key)``, which a thread makes."""

    result: Any = None
    error: BaseException | None = None
    thread = 0  # the kernel's id, once it has begun
    is_cancelled = False

    def __init__(self, get: Callable[[Any], Any], key: Any) -> None:
        self.get, self.key = get, key
        self.pending = threading.Lock()
        self.pending.acquire()

    def wait(self, seconds: float = -1) -> bool:
        if is_done := self.pending.acquire(timeout=seconds):
            self.pending.release()
        return is_done


async def _awaited(awaitable: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    try:
        return await awaitable, None
    except BaseException as error:  # a SystemExit would end the loop, and all its samples
        return None, error


class Threads:
    """Not an executor: we must know which thread has a call, to ask that one for its stack."""

    def __init__(self, most: int, status: memoryview) -> None:
        self._most, self._status = most, status
        self._calls: queue.SimpleQueue[Call | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._awaited: Call | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._loop_lock = threading.Lock()
        self._is_closed, self._pid = False, os.getpid()
        # Each thread has its own, and a forked worker has those of the trainer.
        self._modes = torch.is_inference_mode_enabled(), torch.is_grad_enabled()

    def submit(self, get: Callable[[Any], Any], key: Any) -> Call:
        if len(self._threads) < self._most:
            thread = threading.Thread(target=self._serve, name=NAME, daemon=True)
            thread.start()
            self._threads.append(thread)
        self._calls.put(call := Call(get, key))
        return call

    def result(self, call: Call) -> Any:
        self._awaited = call
        self._status[THREAD] = call.thread
        call.wait()
        self._awaited, self._status[THREAD] = None, 0
        if call.error is not None:
            raise call.error
        return call.result

    def _serve(self) -> None:
        is_inference, has_grad = self._modes
        with torch.inference_mode(is_inference), torch.set_grad_enabled(has_grad):
            while self._make(self._calls.get()):
                pass

    def _make(self, call: Call | None) -> bool:
        if call is None:
            return False
        call.thread = threading.get_native_id()
        if call is self._awaited:
            self._status[THREAD] = call.thread
        try:
            if call.is_cancelled or self._is_closed or self._status[DISMISSED]:
                raise Dismissed
            call.result = call.get(call.key)
            if inspect.isawaitable(call.result):
                running = asyncio.run_coroutine_threadsafe(_awaited(call.result), self._own_loop())
                call.result, call.error = running.result()
        except BaseException as error:
            if os.getpid() != self._pid:  # the sys.exit() of a process that the sample forked
                code = error.code or 0 if isinstance(error, SystemExit) else 1
                os._exit(code if isinstance(code, int) else 1)
            call.error = error
        call.pending.release()
        return True

    def _own_loop(self) -> asyncio.AbstractEventLoop:
        """One for all samples, so that they can share a session."""
        with self._loop_lock:
            if self._loop is None:
                loop = asyncio.new_event_loop()
                threading.Thread(target=self._run_loop, args=(loop,), daemon=True).start()
                self._loop = loop
            return self._loop

    def _run_loop(self, loop: asyncio.AbstractEventLoop) -> None:
        is_inference, has_grad = self._modes
        with torch.inference_mode(is_inference), torch.set_grad_enabled(has_grad):
            loop.run_forever()

    def close(self) -> None:
        """Wait for the samples that have begun. A clean exit must mean that no lock is held."""
        self._is_closed = True
        for _ in self._threads:
            self._calls.put(None)
        for thread in self._threads:
            thread.join()
