"""The worker processes, as the trainer sees them: starts them, reads from them, removes them."""

import contextlib
import dataclasses
import os
import pickle
import select
import signal
import socket
import time
from collections.abc import Iterable, Iterator
from typing import Any

from loaderproof.linux import lifeline, sockets
from loaderproof.loader import interrupts
from loaderproof.loader.job import Job
from loaderproof.loader.launch import contexts, forkserver, killing, tracker
from loaderproof.loader.launch.job_pickle import Pickles
from loaderproof.loader.launch.launcher import Child, Launcher
from loaderproof.loader.launch.spawner import Spawner
from loaderproof.loader.launch.template import Template
from loaderproof.loader.stats import log
from loaderproof.loader.trainer.deaths import Death, OomWatch
from loaderproof.loader.trainer.ledger import Outcome
from loaderproof.loader.transport import messages, slabs, status_page, unpacking
from loaderproof.loader.transport.channel import Channel
from loaderproof.loader.transport.poller import Poller
from loaderproof.loader.transport.status_page import DISMISSED, LISTENS, PAUSES, POSITION, TASK


class Arrival(Outcome):
    """A worker's answer, with leases on its slabs."""

    def __init__(self, answer: messages.Answer, leases: dict[int, slabs.Lease], copy: bool) -> None:
        self._kind, self._parcel, self.changes, self.replaced = answer
        self._leases, self._copy = leases, copy
        if self._kind != messages.BATCH:
            self.replaced = ()
            self.is_void = self.ends_lane = self._kind == messages.END

    @property
    def size(self) -> int:
        return len(self._parcel) + sum(map(len, self._leases.values()))

    def open(self) -> Any:
        content = unpacking.unpack(self._parcel, self._leases, self._copy)
        if self._kind == messages.ERROR:
            raise content.rebuild()
        return content


@dataclasses.dataclass(eq=False)
class Worker:
    id: int
    launcher: Launcher
    child: Child
    channel: Channel
    line: socket.socket
    borrower: slabs.Borrower
    status: memoryview  # its slots on the status page
    dismissed_at: float | None = None

    @property
    def is_running(self) -> bool:
        return lifeline.is_intact(self.line)

    @property
    def task(self) -> int:
        return self.status[TASK]

    @property
    def position(self) -> int:
        return self.status[POSITION]

    @property
    def pauses(self) -> int:
        """Odd while it waits to try a sample again."""
        return self.status[PAUSES]

    @property
    def usual(self) -> float:
        """The seconds that it takes for a batch."""
        return self.status[status_page.USUAL_MICROSECONDS] / 1e6

    @property
    def listens(self) -> bool:
        """Whether it has got far enough to handle our signals."""
        return bool(self.status[LISTENS])

    @property
    def checked_pid(self) -> int | None:
        """An intact lifeline shows that the pid has not passed to another process."""
        return self.child.pid if self.is_running else None

    @property
    def label(self) -> str:
        pid = self.child.pid
        return f"DataLoader worker {self.id}" + (f" (pid {pid})" if pid else "")

    @property
    def is_gone(self) -> bool:
        # A subprocess of the dataset's may hold the socket open, so ask the launcher too.
        return self.channel.hung_up or self.child.has_ended

    def dismiss(self) -> None:
        """Tell it to exit after its present sample. Any thread may call this."""
        self.status[DISMISSED] = True
        self.dismissed_at = self.dismissed_at or time.monotonic()
        with contextlib.suppress(OSError):
            self.channel.socket.shutdown(socket.SHUT_RDWR)

    def _send(self, number: int) -> bool:
        if self.child.pid is None:
            with interrupts.postponed():
                self.launcher.read_news()
        with contextlib.suppress(OSError):
            if pid := self.checked_pid:
                os.kill(pid, number)
                return True
        return False

    def poke(self) -> bool:
        return self.listens and self._send(status_page.POKE_SIGNAL)

    def resume(self) -> None:
        """Send SIGCONT to it or, if it has not started, to the helper that should start it."""
        if not self._send(signal.SIGCONT) and self.launcher.helper:
            self.launcher.helper.resume()

    def close(self) -> None:
        self.channel.drop_descriptors()
        sockets.close(self.channel.socket, self.line)
        self.borrower.release()

    def arrivals(self) -> Iterator[Arrival | messages.Ready | messages.Notice]:
        """The messages that can be had without waiting."""
        channel, borrower = self.channel, self.borrower
        while channel.read():
            while channel.unread and (taken := channel.take()):
                (answer, news), mappings = taken
                if answer is None:
                    yield news
                elif news:
                    yield Arrival(answer, borrower.accept(news, mappings), borrower.holds_too_many)
                else:
                    yield Arrival(answer, {}, False)
            if not self.child.has_ended:  # else read on: no event will come for the rest
                return


class Pool:
    def __init__(self, job: Job, start_context: Any) -> None:
        self.workers: dict[int, Worker] = {}
        self.latest: dict[int, Worker] = {}  # for each id, living or not
        self.use_slabs = True
        self.forks: bool = start_context.get_start_method() == "fork"
        self._job = job
        self._start_context = start_context
        self._pickles = None if self.forks else Pickles(job)
        self._oom = OomWatch()
        self._launcher: Launcher | None = None
        self._retired: list[Launcher] = []
        self._poller = Poller()
        self._by_fd: dict[int, Worker] = {}
        self._spare_descriptors: tuple[socket.socket, ...] = ()
        with interrupts.postponed():
            self._page = status_page.StatusPage.create(job.workers)

    def start(self, worker_id: int, start: messages.Start) -> Worker:
        job = self._pickles and self._pickles.for_next_worker()
        with interrupts.postponed(), self._spare_descriptors_lent():
            launcher = self._live_launcher()
            pickles = [*launcher.preface(), pickle.dumps(start, 5), *([job.data] if job else [])]
            with sockets.lent_pair() as (near, far), sockets.lent_pair() as (line, far_line):
                status = self._page.reset(worker_id)
                child = launcher.launch(worker_id, (far, far_line), list(job.fds) if job else ())
            channel, borrower = Channel(near), slabs.Borrower()
            worker = Worker(worker_id, launcher, child, channel, line, borrower, status)
            self.workers[worker_id] = self.latest[worker_id] = worker
            self._by_fd[near.fileno()] = worker
            channel.post_pickles(pickles)
            self._watch(worker)
        return worker

    @contextlib.contextmanager
    def _spare_descriptors_lent(self) -> Iterator[None]:
        """Free two descriptors for the block, so that a worker can start with the table full."""
        sockets.close(*self._spare_descriptors)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                self._spare_descriptors = sockets.pair()

    def _new_launcher(self) -> Launcher:
        if self.forks:
            return Template(self._job, self._page)
        if contexts.uses_our_fork_server(self._start_context):
            return forkserver.ForkServer(self._page)
        return Spawner(self._page, self._start_context)

    def _live_launcher(self) -> Launcher:
        self._read_launcher()
        if self._launcher is None:
            self._launcher = self._new_launcher()
            if self._launcher.control:
                self._poller.register(self._launcher.control, select.POLLIN)
        return self._launcher

    def _give_up_launcher(self, launcher: Launcher) -> None:
        if launcher.control:
            self._poller.unregister(launcher.control)
        self._launcher = None

    def _read_launcher(self) -> None:
        if (launcher := self._launcher) is None:
            return
        launcher.read_news()
        if (helper := launcher.helper) and not launcher.alive:
            with interrupts.postponed():
                self._give_up_launcher(launcher)
                ending = launcher.close() or "died"
                log.warning(
                    "%s %s. The workers carry on%s.", helper.label, ending, helper.cost_of_loss
                )

    def retire_template_of(self, worker: Worker) -> None:
        """Fork no more workers from it. Those that it has carry on."""
        if self.forks and self._launcher is worker.launcher and worker.launcher.alive:
            with interrupts.postponed():
                self._give_up_launcher(worker.launcher)
                self._retired.append(worker.launcher)

    def not_ready(self) -> list[Worker]:
        """The workers that can't begin yet: their server is importing, or they lack the dataset."""
        return [
            worker
            for worker in self.workers.values()
            if worker.channel.unsent or worker.launcher.is_starting
        ]

    def order(self, worker: Worker, order: messages.Order | messages.Orders) -> None:
        worker.channel.post(order)
        if worker.channel.unsent:
            self._watch(worker)

    def _watch(self, worker: Worker) -> None:
        events = select.POLLIN | (select.POLLOUT if worker.channel.unsent else 0)
        self._poller.register(worker.channel.socket, events)

    def wait(self, seconds: float) -> list[tuple[int, int]]:
        """It changes nothing, so a Ctrl+C in here needs no repair."""
        return self._poller.wait(seconds)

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
        self._read_launcher()
        return [worker for worker in self.workers.values() if worker.is_gone]

    def stack_of(self, worker: Worker) -> str:
        pid = worker.checked_pid
        return self._page.stack_of(worker.id, pid) if pid else ""

    def kill(self, workers: Iterable[Worker]) -> None:
        """Wait for their ends all at once, and leave behind any that can't be killed."""
        living = {w.line: w for w in workers if w.is_running and not w.child.is_left_behind}
        if not living:
            return
        with interrupts.postponed():
            for line, worker in living.items():
                lifeline.cut(line)
                worker.launcher.read_news()  # for its pid
            pids = {line: w.child.pid for line, w in living.items() if w.child.pid}
            for line in killing.kill(pids):
                living[line].child.is_left_behind = True
                tracker.leave_behind()
                killing.warn_of_survivor(living[line].label)

    def remove(self, worker: Worker) -> Death:
        """Kill a worker if it still lives, and say how and where it ended."""
        with interrupts.postponed():
            self.kill([worker])
            worker.launcher.await_end(worker.child)
            self._poller.unregister(worker.channel.socket)
            del self.workers[worker.id], self._by_fd[worker.channel.socket.fileno()]
            worker.close()
            self._read_launcher()
            needed = {other.launcher for other in self.workers.values()}
            for template in set(self._retired) - needed:
                template.close()
                self._retired.remove(template)
        code, unknown = worker.child.exitcode, worker.child.failure or "died of an unknown cause"
        cause = unknown if code is None else self._oom.describe_exit(code)
        is_unclear = worker.status[status_page.CONCURRENT] and worker.task >= 0
        task = status_page.IN_SEVERAL if is_unclear else worker.task
        return Death(cause, task, worker.position, code, worker.child.output)

    def destroy(self) -> None:
        """Kill whatever is left, reap it, and close every descriptor."""
        with interrupts.postponed():
            self.kill(self.workers.values())
            for launcher in filter(None, [self._launcher, *self._retired]):
                launcher.close()
            if not self.forks:
                tracker.reap_if_dead()
            self._page.close()
            self._pickles = None
            for worker in self.workers.values():
                worker.close()
            sockets.close(*self._spare_descriptors)
            self.forget()

    def forget(self) -> None:
        for worker in self.workers.values():
            worker.borrower.release()
        self.workers.clear()
        self._by_fd.clear()
