"""Keeps count of a schedule's steps: which are due at a visit, and which never were."""

import collections
from collections.abc import Iterator, Sequence

from loaderproof.harness.job import TrialJob
from loaderproof.model.action import Step
from loaderproof.model.events import Absent, Done, Event, Missed


class Steps:
    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps = steps
        self._taken: set[Step] = set()
        self._visits: collections.Counter[tuple[str, int | None]] = collections.Counter()
        self.since_last_batch: collections.Counter[Step] = collections.Counter()

    def due_at(self, point: str, index: int | None) -> list[Step]:
        self._visits[point, index] += 1
        due = [
            step for step in self._steps if step.is_due(point, index, self._visits[point, index])
        ]
        self._taken.update(due)
        self.since_last_batch.update(due)
        return due

    def not_taken(self, job: TrialJob) -> Iterator[Event]:
        for step in (each for each in self._steps if each not in self._taken):
            if job.has(Done) and step.point == "fork":
                yield Absent("it starts no process by fork")
            elif job.has(Done) and step.point == "init" and not job.workers:
                yield Absent("it has no worker process")
            else:
                place = step.point if step.index is None else f"{step.point} {step.index}"
                yield Missed(f"no process reached the point '{place}'")
