"""The training loop that a loader is put through."""

import collections
import functools
import gc
import multiprocessing
import os
import random
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
import torch

from loaderproof.faults.resuming import Resume, Resuming
from loaderproof.harness.probe import habits, quick_import, samples
from loaderproof.harness.probe.digest import digest_of
from loaderproof.harness.probe.link import Link
from loaderproof.model import events
from loaderproof.model.schedule import Schedule
from loaderproof.model.workload import HABITS, MAX_BATCH_SIZE, Workload

T = TypeVar("T")

_RECENT = 6  # more than a loader that rotates a few buffers has
_kept_until_exit: list[object] = []


def _in_thread(work: Callable[[], T]) -> T:
    """Run ``work`` in a thread that has ended by the time this returns."""
    # Not an executor: a process that is forked from one's thread fails at exit, in Python itself.
    results: list[T] = []
    errors: list[Exception] = []

    def run() -> None:
        try:
            results.append(work())
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=run)
    thread.start()
    thread.join()
    if errors:
        raise errors.pop()
    return results.pop()


def _habits_of(workload: Workload, link: Link) -> habits.Habits:
    if workload.dataset.habits:
        os.mkdir(link.spec.effects_folder)
    setting = habits.Setting(
        link.spec.effects_folder,
        link.spec.trial.subject,
        workload.settings.start_method,
        workload.samples,
        os.getpid(),
        workload.dataset.workers_ignore_term,
        link.tell,
    )
    return habits.Habits(
        *(habits.BY_NAME[name](setting) for name in HABITS if name in workload.dataset.habits)
    )


class Training:
    def __init__(self, subject: Any, schedule: Schedule, link: Link) -> None:
        self._subject = subject
        self._workload = workload = schedule.workload
        self._seed = link.spec.trial.seed
        self._link = link
        self._resumes = Resume() in schedule.actions
        self._loader: Any = None
        self._received = 0
        self._progress = threading.Condition()
        self._kept: collections.deque[tuple[list[int], Any]] = collections.deque()
        self._interrupt_reported = False
        # Before the warm-up, so that what they hold is never taken for the subject's leak.
        self._habits = _habits_of(workload, link)
        torch.multiprocessing.set_sharing_strategy(workload.settings.sharing)
        if sys.version_info >= (3, 14) and not multiprocessing.get_start_method(allow_none=True):
            multiprocessing.set_start_method("fork")  # so that a scenario means the same everywhere
        if workload.settings.start_method != "fork":
            quick_import.ask_of_children()
        if workload.settings.start_method == "forkserver":  # or each worker would import torch
            multiprocessing.set_forkserver_preload([samples.__name__])
        self._sweep = samples.line_sweep(workload, link)
        if workload.trainer.idle_thread:
            threading.Thread(target=threading.Event().wait, daemon=True).start()

    def _build(self, workload: Workload, *, faulty: bool) -> Any:
        active = self._habits if faulty else habits.Habits()
        dataset = samples.Samples(workload, self._link, active, faulty=faulty)
        default = torch.utils.data.default_collate
        collate = active.collating(
            samples.collate_by_hand if workload.settings.custom_collate else default
        )
        # Only what differs from the default, so that a loader that lacks an option can still run.
        options = {
            "shuffle": workload.dataset.random and not workload.dataset.iterable,
            "multiprocessing_context": workload.settings.start_method != "fork"
            and workload.settings.start_method,
            "collate_fn": collate is not default and collate,
            "timeout": workload.settings.timeout,
            "prefetch_factor": workload.settings.prefetch,
            "persistent_workers": workload.settings.persistent,
        }
        return self._subject(
            samples.Dealt(dataset, workload.settings.batch_size)
            if workload.dataset.iterable
            else dataset,
            batch_size=workload.settings.batch_size,
            num_workers=workload.settings.workers,
            worker_init_fn=dataset.init_worker,
            **{name: value for name, value in options.items() if value},
        )

    def warm_up(self) -> None:
        """One short epoch, so that what a loader sets up once is not taken for a leak."""
        workload = self._workload
        try:
            if workload.trainer.consumer == "main":
                self._short_epoch()
            else:
                _in_thread(self._short_epoch)  # on the main thread it could install signal handlers
        except (TypeError, NotImplementedError) as error:
            if workload.dataset.iterable or workload.settings.start_method != "fork":
                self._link.tell(events.Absent(f"it does not take this kind of workload: {error!r}"))
            raise

    def _short_epoch(self) -> None:
        workload = self._workload.changed(batches=2 * self._workload.settings.workers)
        for count, _ in enumerate(self._build(workload, faulty=False)):
            if count > 2 * workload.dataset.batches:
                break

    def run(self) -> None:
        random.seed(self._seed)
        np.random.seed(self._seed % 2**32)
        torch.manual_seed(self._seed)
        if self._link.stops_at("fork"):
            # Python code in such a hook is what logging and threading have, too.
            os.register_at_fork(after_in_parent=lambda: self._link.reach("fork"))
        self._sweep.begin()
        if self._workload.trainer.consumer == "thread":
            _in_thread(self._epochs)
        elif self._workload.trainer.consumer == "prefetch":
            threading.Thread(target=self._epochs, daemon=True).start()
            for count in range(1, self._workload.dataset.batches):
                with self._progress:
                    self._progress.wait_for(lambda: self._received >= count)  # noqa: B023
                self._step(count)
        else:
            self._epochs()
        self._check_kept(leaving=0)

    def _epochs(self) -> None:
        workload = self._workload
        for epoch in range(workload.trainer.epochs):
            if self._loader is None or workload.trainer.recreate:
                build = functools.partial(self._build, workload, faulty=True)
                self._loader = Resuming(build, self._link.tell) if self._resumes else build()
            self._habits.begin_epoch(epoch)
            try:
                self._epoch(
                    workload.trainer.break_after
                    if epoch == 0 or workload.trainer.recreate
                    else None
                )
            except KeyboardInterrupt:
                if not workload.trainer.catches_interrupt:
                    raise
                self.report_interrupt()
                self._interrupt_reported = False
            if workload.trainer.keep == "epoch":
                self._check_kept(leaving=0)
                gc.collect()
                self._link.reach("dropped")

    def _epoch(self, break_after: int | None) -> None:
        workload, link = self._workload, self._link
        link.tell(events.EpochBegan())
        batches: Iterator[Any] | None = None
        try:
            handover = workload.trainer.consumer == "handover"
            self._sweep.phase = "start-up"
            link.reach("epoch")
            batches = _in_thread(lambda: iter(self._loader)) if handover else iter(self._loader)
            assert batches is not None
            for _ in range(break_after or 2 * workload.dataset.batches):
                try:
                    self._sweep.phase = "next"
                    batch = next(batches)
                except StopIteration:
                    link.tell(events.EpochEnded())
                    return
                self._consume(batch)
            if workload.trainer.exit_with_iterator:
                _kept_until_exit.extend((self._loader, batches))
            link.reach("teardown")
        except KeyboardInterrupt:
            self.report_interrupt()
            raise
        finally:
            self._sweep.phase = "teardown"
            if link.stops_at("epoch"):
                sys.setprofile(None)  # which a fault may have set for this epoch
            batches = None  # as a for loop drops its iterator, however it is left

    def _consume(self, batch: Any) -> None:
        try:
            indices = samples.indices_of(batch)
            data = (
                batch["data"].numpy()
                if self._workload.trainer.keep == "numpy-views"
                else batch["data"]
            )
            damaged = samples.damaged(indices, data, self._workload)
            self._link.tell(
                events.Batch(tuple(indices[: MAX_BATCH_SIZE + 1]), samples.digest_draws(batch))
            )
            self._check_habits(batch)
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            self._link.tell(events.BadData(f"not a collated batch ({error!r})"))
        else:
            if damaged:
                self._link.tell(events.BadData(f"samples {damaged} arrived damaged"))
            else:
                self._kept.append((indices, data))
        if self._workload.trainer.keep == "recent":
            self._check_kept(leaving=_RECENT)
        with self._progress:
            self._received += 1
            self._progress.notify()
        if self._workload.trainer.consumer != "prefetch":
            self._step(self._received)

    def _check_habits(self, batch: Any) -> None:
        if self._habits.parts and self._habits.parts.isdisjoint(batch):
            self._link.tell(events.Absent("it does not call the collate function"))
            return
        if "hidden" in batch:
            self._link.tell(events.HiddenState(digest_of(batch["hidden"])))
        for habit in self._habits.all:
            if complaint := habit.wrong_values(batch):
                self._link.tell(events.BadData(f"{complaint} ({habit.name})"))
            elif complaint := habit.wrong_layout(batch):
                self._link.tell(events.BadLayout(complaint))

    def _step(self, count: int) -> None:
        self._link.reach("step", count)
        if self._link.stops_at("checkpoint", count):
            self._link.tell(events.Saving())
            self._link.reach("checkpoint", count)
            self._link.tell(events.Saved())

    def _check_kept(self, leaving: int) -> None:
        while len(self._kept) > leaving:
            if damaged := samples.damaged(*self._kept.popleft(), self._workload):
                self._link.tell(
                    events.BadData(f"samples {damaged} changed after delivery", "overwritten")
                )

    def report_interrupt(self) -> None:
        """Once for each KeyboardInterrupt, by the innermost of the frames that it passes."""
        if not self._interrupt_reported:
            self._interrupt_reported = True
            self._link.tell(events.Interrupted())

    def let_go(self) -> None:
        self._kept.clear()
        self._loader = None
        self._sweep.end()
        for habit in self._habits.all:
            habit.close()
