"""Looks at a job's processes for a while, and tells their roles."""

import concurrent.futures
import random
import time
from collections.abc import Iterable

from loaderproof.linux.procfs import ProcFS, Stat
from loaderproof.why import places, processes
from loaderproof.why.places import Phase
from loaderproof.why.watched import Process, Thread

_ROUND_SECONDS = 0.1  # on average; a fixed pace could fall into step with the training loop
_OTHERS_IN_A_ROUND = 2
_SEEN_SHARE = 0.5  # of the watch
_READERS = 16  # so that we get a share of a machine that the workers fill


class Watch:
    def __init__(self, proc: ProcFS, root: Stat, trainer: int | None = None) -> None:
        """``trainer`` is for a caller that knows which process that is."""
        self.proc, self.root, self._known_trainer = proc, root, trainer
        self.members: dict[int, Process] = {}
        self.seconds = 0.0
        self._outsiders: dict[int, Process] = {}
        self._random = random.Random()

    def of_role(self, role: str) -> list[Process]:
        return [process for process in self.members.values() if process.role == role]

    def workers_of(self, trainer: Process) -> list[Process]:
        return [worker for worker in self.of_role("worker") if worker.trainer is trainer]

    def children_of(self, parent: Process) -> list[Process]:
        return [child for child in self.members.values() if child.stat.parent == parent.pid]

    def has_seen_enough_of(self, thread: Thread) -> bool:
        return thread.span >= _SEEN_SHARE * self.seconds

    def process(self, pid: int) -> Process | None:
        """One that is not of the job, such as a lock's holder, is watched from now on."""
        known = self.members.get(pid) or self._outsiders.get(pid)
        if known is None and (stat := self.proc.stat(pid)):
            known = self._outsiders[pid] = Process(self.proc, stat)
            known.look()
        return known

    def _refresh(self) -> list[Process]:
        """Gives the processes that are new."""
        before, self.members = self.members, {}
        for stat in processes.family(self.proc, self.root):
            known = before.get(stat.pid)
            if known and (known.stat.identity, known.stat.is_fork) == (stat.identity, stat.is_fork):
                known.stat = stat
            else:
                known = Process(self.proc, stat)
            self.members[stat.pid] = known
        return [process for pid, process in self.members.items() if process is not before.get(pid)]

    def _above(self, process: Process) -> list[Process]:
        parent = self.members.get(process.stat.parent)
        return [parent, *self._above(parent)] if parent else []

    def _is_helper(self, process: Process) -> bool:
        """Our template, a fork server or a resource tracker."""
        if process.pid == self._known_trainer or process.stat.parent not in self.members:
            return False
        if process.main and process.main.places:
            return process.main.place.phase is Phase.SERVING
        # Without frames: a trainer that forks workers itself has a thread for each of them.
        children = self.children_of(process)
        has_forked = any(c.stat.is_fork and c.stat.name == processes.WORKER_NAME for c in children)
        return has_forked and process.stat.threads == 1

    def _assign_roles(self) -> None:
        everyone = list(self.members.values())
        for process in everyone:
            above = self._above(process)
            is_worker = process.worker is not None or process.stat.name == processes.WORKER_NAME
            process.role = "helper" if self._is_helper(process) else "other"
            if is_worker and not any(parent.role == "worker" for parent in above):
                process.role = "worker"
                process.trainer = next((p for p in above if p.role != "helper"), None)
                if process.trainer:
                    process.trainer.has_workers = True
        rest = [
            process
            for process in self.of_role("other")
            if process.threads and not any(p.role == "worker" for p in self._above(process))
        ]
        for trainer in self._trainers_among(rest):
            trainer.role = "trainer"

    def _trainers_among(self, rest: list[Process]) -> list[Process]:
        loading = [p for p in rest if p.has_workers or p.in_phase(*places.FOR_DATA)]
        programs = [
            p for p in rest if p.program.is_python and p.stat.name != processes.TORCHRUN_NAME
        ]
        # What a rank starts has the rank's environment.
        ranks = [
            process
            for process in programs
            if process.is_rank
            and not any(
                above in programs
                and above.is_rank
                and process.program.rank is not None
                and above.program.rank == process.program.rank
                for above in self._above(process)
            )
        ]
        known = [p for p in rest if p.pid == self._known_trainer]
        others = [p for p in programs if p.program.has_torch] or programs
        return list(dict.fromkeys([*known, *loading, *ranks])) or others[:1]

    def _look_at(self, chosen: Iterable[Process]) -> None:
        with concurrent.futures.ThreadPoolExecutor(_READERS) as readers:
            list(readers.map(Process.look, set(chosen)))
        self._assign_roles()

    def look_at_all(self) -> None:
        self._refresh()
        self._look_at([*self.members.values(), *self._outsiders.values()])

    def look_at_some(self, suspects: Iterable[Process]) -> None:
        """Reading frames costs the machine about 10 ms for each process, so the rest take turns."""
        new = self._refresh()
        workers = [worker for worker in self.of_role("worker") if worker.main]
        workers.sort(key=lambda worker: worker.main.looks[-1].time if worker.main else 0)
        self._look_at([*new, *self.of_role("trainer"), *suspects, *workers[:_OTHERS_IN_A_ROUND]])

    def pause(self) -> None:
        time.sleep(self._random.uniform(0, 2 * _ROUND_SECONDS))
