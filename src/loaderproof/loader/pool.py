"""The worker processes, as the trainer sees them: starting, hearing from, and ending them."""

import contextlib
import dataclasses
import select
import socket
import time
from collections.abc import Iterator, Sequence
from typing import Any

from loaderproof.linux import lifeline, sockets
from loaderproof.loader import diagnose, interrupts, slabs, unpacking, wire
from loaderproof.loader.job import Job
from loaderproof.loader.launching import Child, Launcher
from loaderproof.loader.noticeboard import CAN_DUMP, POSITION, STARTING, TASK, Noticeboard
from loaderproof.loader.spawner import Spawner
from loaderproof.loader.stats import Replacement, log
from loaderproof.loader.template import Template
from loaderproof.loader.waiting import Poller


class Arrival:
    """A worker's answer, with leases on its slabs."""

    def __init__(self, answer: wire.Answer, leases: dict[int, slabs.Lease], copy: bool) -> None:
        kind, self._parcel, self.changes, replaced = answer
        self.replaced: Sequence[Replacement] = replaced if kind == wire.BATCH else ()
        self.is_void = self.ends_stream = kind == wire.END
        self._kind, self._leases, self._copy = kind, leases, copy

    def open(self) -> Any:
        content = unpacking.unpack(self._parcel, self._leases, self._copy)
        if self._kind == wire.ERROR:
            raise content.rebuild()
        return content


@dataclasses.dataclass(eq=False)
class Worker:
    id: int
    launcher: Launcher
    child: Child
    channel: wire.Channel
    line: socket.socket
    borrower: slabs.Borrower

    @property
    def checked_pid(self) -> int | None:
        """An intact lifeline shows that the pid has not passed to another process."""
        return self.child.pid if lifeline.is_intact(self.line) else None

    @property
    def label(self) -> str:
        pid = self.child.pid
        return f"DataLoader worker {self.id}" + (f" (pid {pid})" if pid else "")

    @property
    def is_gone(self) -> bool:
        # A subprocess of the dataset's may hold the socket open, so the launcher's word counts too.
        return self.channel.hung_up or self.child.has_ended

    def close(self) -> None:
        self.channel.drop_descriptors()
        sockets.close(self.channel.socket, self.line)
        self.borrower.release()

    def arrivals(self) -> Iterator[Arrival | wire.Ready]:
        """The messages that can be had without waiting."""
        channel, borrower = self.channel, self.borrower
        while channel.read():
            while taken := channel.take():
                (answer, news), mappings = taken
                if answer is None:
                    yield news
                elif news:
                    yield Arrival(answer, borrower.accept(news, mappings), borrower.holds_too_many)
                else:
                    yield Arrival(answer, {}, False)
            if not self.is_gone:
                return


class Pool:
    def __init__(self, job: Job, start_context: Any) -> None:
        self.workers: dict[int, Worker] = {}
        self.latest: dict[int, Worker] = {}  # for each id, living or not
        self.use_slabs = True
        self.returns = slabs.Returns()
        self.forks: bool = start_context.get_start_method() == "fork"
        self._job = job
        self._start_context = start_context
        self._oom = diagnose.OomWatch()
        self._launcher: Launcher | None = None
        self._retired: list[Launcher] = []
        self._poller = Poller()
        self._by_fd: dict[int, Worker] = {}
        # Given up while a worker starts, so that it can with the descriptor table full.
        self._spare_descriptors: tuple[socket.socket, ...] = ()
        with interrupts.postponed():
            self._board = Noticeboard.create(job.workers)

    def start(self, worker_id: int, start: wire.Start) -> Worker:
        if self._launcher is None and not self.forks:
            self._launcher = Spawner(self._job, self._board, self._start_context)
        prepared = self._launcher and self._launcher.prepare_job()
        with interrupts.postponed(), contextlib.ExitStack() as always:
            sockets.close(*self._spare_descriptors)
            always.callback(self._reserve_descriptors)
            launcher = self._live_launcher()
            with contextlib.ExitStack() as on_failure:
                near, far = [], []
                for _ in range(2):
                    ours, theirs = sockets.pair()
                    on_failure.callback(sockets.close, ours)
                    always.callback(sockets.close, theirs)
                    near.append(ours)
                    far.append(theirs)
                whereabouts = self._board.of(worker_id)
                whereabouts[TASK], whereabouts[CAN_DUMP] = STARTING, False
                child, job = launcher.launch(worker_id, (far[0], far[1]), prepared)
                on_failure.pop_all()
            channel, borrower = wire.Channel(near[0]), slabs.Borrower(self.returns)
            worker = Worker(worker_id, launcher, child, channel, near[1], borrower)
            self.workers[worker_id] = self.latest[worker_id] = worker
            self._by_fd[near[0].fileno()] = worker
            worker.channel.post(start)
            if job:
                worker.channel.post_pickle(job)
            self._watch(worker)
        return worker

    def _reserve_descriptors(self) -> None:
        with contextlib.suppress(OSError):
            self._spare_descriptors = sockets.pair()

    def _live_launcher(self) -> Launcher:
        self._hear_from_launcher()
        if self._launcher is None or not self._launcher.alive:
            self._launcher = template = Template(self._job, self._board)
            self._poller.register(template.control, select.POLLIN)
        return self._launcher

    def _hear_from_launcher(self) -> None:
        launcher = self._launcher
        if launcher:
            launcher.read_news()
        if isinstance(launcher, Template) and not launcher.alive and launcher.control.fileno() >= 0:
            with interrupts.postponed():
                self._poller.unregister(launcher.control)
                log.warning(
                    "The DataLoader's template process (pid %d) %s. The workers carry on, but a "
                    "replacement would now start from the trainer's present state.",
                    launcher.pid,
                    launcher.close() or "died",
                )

    def retire_template_of(self, worker: Worker) -> None:
        """Fork no more workers from it. Those that it has carry on."""
        template = self._launcher
        if template is worker.launcher and isinstance(template, Template) and template.alive:
            with interrupts.postponed():
                self._poller.unregister(template.control)
                self._retired.append(template)
                self._launcher = None

    def order(self, worker: Worker, number: int, request: wire.Request) -> None:
        worker.channel.post((number, *request))
        if worker.channel.unsent:
            self._watch(worker)

    def _watch(self, worker: Worker) -> None:
        events = select.POLLIN | (select.POLLOUT if worker.channel.unsent else 0)
        self._poller.register(worker.channel.socket, events)

    def wait(self, seconds: float) -> list[tuple[int, int]]:
        """Changes nothing, so it can be interrupted freely."""
        return self._poller.wait(seconds) if seconds else self._poller.ready()

    def with_news(self, events: list[tuple[int, int]]) -> list[Worker]:
        """The workers that have sent something or died, going by what ``wait`` returned."""
        workers = {}
        for fd, event in events:
            worker = self._by_fd.get(fd)
            if worker is None:
                workers.update({w.id: w for w in self.departed()})
                continue
            if event & select.POLLOUT:
                worker.channel.flush()
                self._watch(worker)
            workers[worker.id] = worker
        return list(workers.values())

    def departed(self) -> list[Worker]:
        self._hear_from_launcher()
        return [worker for worker in self.workers.values() if worker.is_gone]

    def whereabouts(self, worker: Worker) -> memoryview:
        return self._board.of(worker.id)

    def stack_of(self, worker: Worker) -> str:
        pid = worker.checked_pid
        return self._board.stack_of(worker.id, pid) if pid else ""

    def remove(self, worker: Worker) -> diagnose.Death:
        """Kill a worker if it still lives, and say how and where it ended."""
        with interrupts.postponed():
            lifeline.cut(worker.line)
            worker.launcher.await_end(worker.child)
            self._poller.unregister(worker.channel.socket)
            del self.workers[worker.id], self._by_fd[worker.channel.socket.fileno()]
            worker.close()
            self._hear_from_launcher()
            needed = {other.launcher for other in self.workers.values()}
            for template in set(self._retired) - needed:
                template.close()
                self._retired.remove(template)
        code, whereabouts = worker.child.exitcode, self.whereabouts(worker)
        cause = worker.child.failure or "died of an unknown cause"
        if code is not None:
            cause = self._oom.describe_exit(code)
        return diagnose.Death(cause, whereabouts[TASK], whereabouts[POSITION], code)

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
            for launcher in filter(None, [self._launcher, *self._retired]):
                launcher.close()
            self._board.close()
            for worker in self.workers.values():
                worker.close()
            sockets.close(*self._spare_descriptors)
            self.forget()

    def forget(self) -> None:
        for worker in self.workers.values():
            worker.borrower.release()
        self.returns.clear()
        self.workers.clear()
        self._by_fd.clear()
