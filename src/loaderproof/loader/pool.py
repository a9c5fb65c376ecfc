"""The worker processes, as the trainer sees them: starting, hearing from, and ending them."""

import contextlib
import dataclasses
import itertools
import logging
import os
import select
import signal
import socket
import time
from collections.abc import Iterator
from typing import Any

from loaderproof.linux import lifeline
from loaderproof.loader import compat, diagnose, interrupts, slabs, sockets, unpacking, wire
from loaderproof.loader.template import Template

log = logging.getLogger("loaderproof")

# Long enough for a scheduler that stops or resumes a job one process at a time.
_STOPPED_SECONDS = 2.0


@dataclasses.dataclass(slots=True)
class Arrival:
    """A worker's result, with leases on its slabs."""

    result: wire.Result
    leases: dict[int, slabs.Lease]
    copy: bool

    @property
    def random_changes(self) -> dict[str, bytes]:
        return self.result.random_changes

    def open(self) -> Any:
        content = unpacking.unpack(self.result.parcel, self.leases, copy=self.copy)
        if self.result.failed:
            raise compat.unwrap_exception(content)
        return content


@dataclasses.dataclass(eq=False)
class Worker:
    id: int
    token: int
    template: Template
    channel: wire.Channel
    line: socket.socket
    borrower: slabs.Borrower = dataclasses.field(default_factory=slabs.Borrower)

    @property
    def pid(self) -> int | None:
        return self.template.pids.get(self.token)

    @property
    def label(self) -> str:
        return f"DataLoader worker {self.id}" + (f" (pid {self.pid})" if self.pid else "")

    @property
    def is_gone(self) -> bool:
        # A subprocess of the dataset's may hold the socket open, so the template's word counts too.
        return self.channel.hung_up or self.token in self.template.fates

    def arrivals(self) -> Iterator[Arrival]:
        """The results that can be had without waiting."""
        while self.channel.read(block=False):
            while taken := self.channel.take():
                result = wire.Result(*taken[0])
                leases = self.borrower.accept(result, taken[1])
                yield Arrival(result, leases, self.borrower.holds_too_many)
            if not self.is_gone:
                return


class Pool:
    def __init__(self, job: compat.Job) -> None:
        self.workers: dict[int, Worker] = {}
        self.use_slabs = True
        self._job = job
        self._whereabouts = diagnose.Whereabouts(job.workers)
        self._template: Template | None = None
        self._tokens = itertools.count()
        self._poller = select.poll()
        self._by_fd: dict[int, Worker] = {}
        self._stopped_for: dict[int, float] = {}
        # Given up while a worker starts, so that it can with the descriptor table full.
        self._spare_descriptors: tuple[socket.socket, ...] = ()

    def start(self, worker_id: int, checkpoint: dict[str, bytes]) -> Worker:
        with interrupts.postponed(), contextlib.ExitStack() as always:
            sockets.close(*self._spare_descriptors)
            always.callback(self._reserve_descriptors)
            template = self._live_template()
            with contextlib.ExitStack() as on_failure:
                near, far = [], []
                for _ in range(2):
                    ours, theirs = sockets.pair()
                    on_failure.callback(sockets.close, ours)
                    always.callback(sockets.close, theirs)
                    near.append(ours)
                    far.append(theirs)
                worker = Worker(
                    worker_id, next(self._tokens), template, wire.Channel(near[0]), near[1]
                )
                self._whereabouts.of(worker_id)[0] = diagnose.STARTING
                template.launch(worker.token, worker_id, *far)
                on_failure.pop_all()
            self.workers[worker_id] = self._by_fd[near[0].fileno()] = worker
            self._post(worker, wire.Start(checkpoint, self.use_slabs), always_watch=True)
        return worker

    def _reserve_descriptors(self) -> None:
        with contextlib.suppress(OSError):
            self._spare_descriptors = sockets.pair()

    def _live_template(self) -> Template:
        if self._template:
            self._hear_from_template()
        if self._template is None or not self._template.alive:
            self._template = Template(self._job, self._whereabouts)
            self._poller.register(self._template.control, select.POLLIN)
        return self._template

    def _hear_from_template(self) -> None:
        template = self._template
        assert template is not None
        template.read_news()
        if not template.alive and template.control.fileno() >= 0:
            with interrupts.postponed():
                self._poller.unregister(template.control)
                log.warning(
                    "The DataLoader's template process (pid %d) %s. The workers carry on, but a "
                    "replacement would now start from the trainer's present state.",
                    template.pid,
                    template.close() or "died",
                )

    def order(self, worker: Worker, number: int, indices: bytes) -> None:
        self._post(worker, wire.Order(number, indices, *worker.borrower.give_back()))

    def _post(self, worker: Worker, message: tuple[Any, ...], always_watch: bool = False) -> None:
        worker.channel.post(message)
        if always_watch or worker.channel.unsent:
            self._watch(worker)

    def _watch(self, worker: Worker) -> None:
        events = select.POLLIN | (select.POLLOUT if worker.channel.unsent else 0)
        self._poller.register(worker.channel.socket, events)

    def wait(self, seconds: float) -> list[tuple[int, int]]:
        """Changes nothing, so it can be interrupted freely."""
        return self._poller.poll(seconds * 1000)

    def with_news(self, events: list[tuple[int, int]]) -> list[Worker]:
        """The workers that have sent something or died, going by what ``wait`` returned."""
        workers = {}
        for fd, event in events:
            worker = self._by_fd.get(fd)
            if worker is None:
                self._hear_from_template()
                workers.update({w.id: w for w in self.workers.values() if w.is_gone})
                continue
            if event & select.POLLOUT:
                worker.channel.flush()
                self._watch(worker)
            workers[worker.id] = worker
        return list(workers.values())

    def remove(self, worker: Worker) -> diagnose.Death:
        """Kill a worker if it still lives, and say how and where it ended."""
        with interrupts.postponed():
            lifeline.cut(worker.line)
            cause = worker.template.await_fate(worker.token)
            self._poller.unregister(worker.channel.socket)
            del self.workers[worker.id], self._by_fd[worker.channel.socket.fileno()]
            sockets.close(worker.channel.socket, worker.line)
            worker.borrower.release()
            self._hear_from_template()
        task, position = self._whereabouts.of(worker.id)
        return diagnose.Death(cause, task, position)

    def resume_stopped(self, awaited: list[int], waited: float) -> None:
        """Continue the processes that the trainer has been waiting on while they were stopped."""
        suspects = {}
        for worker in filter(None, map(self.workers.get, awaited)):
            # An intact lifeline shows that the pid has not passed to another process.
            if worker.pid and lifeline.is_intact(worker.line):
                suspects[worker.pid] = worker.label
            elif worker.template.alive and not worker.pid:
                pid = worker.template.pid
                suspects[pid] = f"The DataLoader's template process (pid {pid})"
        before, self._stopped_for = self._stopped_for, {}
        for pid, label in suspects.items():
            stopped = diagnose.is_stopped(pid)
            if stopped is False:
                continue
            self._stopped_for[pid] = before.get(pid, 0) + waited
            if self._stopped_for[pid] >= _STOPPED_SECONDS:
                del self._stopped_for[pid]
                with contextlib.suppress(OSError):  # without /proc this is a harmless guess
                    os.kill(pid, signal.SIGCONT)
                if stopped:
                    log.warning("%s was stopped by a signal. Resuming it.", label)

    def dismiss(self) -> None:
        """Hang up, so that each worker exits once it is not inside a batch. Any thread may."""
        for worker in list(self.workers.values()):
            with contextlib.suppress(OSError):
                worker.channel.socket.shutdown(socket.SHUT_RDWR)

    def await_exits(self, deadline: float) -> None:
        for worker in list(self.workers.values()):
            if worker.line.fileno() >= 0:
                sockets.wait_readable([worker.line], min(deadline - time.monotonic(), 86400))

    def destroy(self) -> None:
        """Kill whatever is left, reap it, and close every descriptor."""
        with interrupts.postponed():
            for worker in self.workers.values():
                lifeline.cut(worker.line)
            if self._template:
                self._template.close()
            for worker in self.workers.values():
                sockets.close(worker.channel.socket, worker.line)
            sockets.close(*self._spare_descriptors)
            self.forget()

    def forget(self) -> None:
        for worker in self.workers.values():
            worker.borrower.release()
        self.workers.clear()
        self._by_fd.clear()
