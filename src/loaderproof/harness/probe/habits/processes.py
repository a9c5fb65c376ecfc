"""Habits that start processes of their own.

A signal to the whole job ends those too, and so may a sweep. That is not the loader's doing, so no
habit here minds it.
"""

import contextlib
import multiprocessing
import os
import pkgutil
import signal
import socket
import subprocess
from collections.abc import Iterator
from typing import Any

import torch

from loaderproof.harness.effects import own_file
from loaderproof.harness.probe.habits.arrays import Stacking, rows_of
from loaderproof.harness.probe.habits.base import Habit
from loaderproof.model.events import OwnChild

SURVIVED = 7  # a helper's exit status


def is_chosen(index: int) -> bool:
    """One sample in four starts a process, which keeps trials short."""
    return index % 4 == 1


class Command(Habit):
    """Reads from a command, for some samples and for each stream, and ends it in ``finally``."""

    name = "command"

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        # It ends by itself unless it is told to go on, which is once it is on record.
        words = ["/bin/sh", "-c", "read go && echo data && exec sleep 120"]
        near, far = socket.socketpair()
        line = far.fileno()
        with near, far, subprocess.Popen(words, stdin=line, stdout=line, stderr=line) as command:
            record = own_file(self.setting.folder, "command", command.pid)
            try:
                far.close()
                self.setting.tell(OwnChild(command.pid))
                record.touch()
                with contextlib.suppress(ConnectionError):
                    near.send(b"\n")
                    near.recv(16)
                yield
            finally:
                command.kill()
                record.unlink(missing_ok=True)

    @contextlib.contextmanager
    def around_stream(self) -> Iterator[None]:
        with self.running():
            yield

    @contextlib.contextmanager
    def around_sample(self, index: int, sample: dict[str, Any]) -> Iterator[None]:
        with self.running() if is_chosen(index) else contextlib.nullcontext():
            yield


class Helper(Habit):
    """Forks a helper for some samples, ends it with SIGTERM, and waits for it."""

    name = "helper"

    def fork(self, near: socket.socket, far: socket.socket) -> int:
        parent = os.getpid()
        # Python would print a Ctrl+C that reached the helper inside an at-fork hook.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            if (helper := os.fork()) == 0:
                near.close()
                far.send(b"x")
                os._exit(SURVIVED if far.recv(1) else 0)
        finally:
            if os.getpid() != parent:
                os._exit(0)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return helper

    def end(self, helper: int, near: socket.socket) -> None:
        os.kill(helper, signal.SIGTERM)  # our own child, which has not been waited for
        with contextlib.suppress(ConnectionError):
            near.send(b"x")  # where a real dataset would wait for ever
        status = os.waitstatus_to_exitcode(os.waitpid(helper, 0)[1])
        # The program's own handler is inherited under any loader.
        handles = self.setting.workers_handle_term or self.is_in_trainer()
        if status == SURVIVED and not handles:
            own_file(self.setting.folder, "survivor", helper).touch()

    @contextlib.contextmanager
    def around_sample(self, index: int, sample: dict[str, Any]) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if is_chosen(index):
                near, far = map(stack.enter_context, socket.socketpair())
                stack.callback(self.end, helper := self.fork(near, far), near)
                far.close()
                self.setting.tell(OwnChild(helper))
                near.recv(1)
            yield


class NestedLoader(Stacking):
    """Runs a loader of its own, with a worker, while it collates one batch in four."""

    name = "nested-loader"

    def introduce(self, worker_id: int) -> None:
        self.setting.tell(OwnChild(os.getpid()))

    def stack(self, first: int) -> list[Any]:
        if first % 16 != 4:
            return []
        make, me = pkgutil.resolve_name(self.setting.loader), multiprocessing.current_process()
        rows = [row for number in range(1, 5) for row in rows_of(first + number)]
        options = {} if self.setting.start_method == "fork" else {"multiprocessing_context": "fork"}
        torch.utils.data.default_collate(rows_of(0))  # its memory is free when the worker forks
        was_daemon, me.daemon = me.daemon, False  # a daemon may have no children
        try:
            inner = iter(
                make(rows, batch_size=2, num_workers=1, worker_init_fn=self.introduce, **options)
            )
            outer = torch.utils.data.default_collate(rows_of(first))
            return [outer, *(batch.clone() for batch in inner)]
        finally:
            me.daemon = was_daemon
