"""The trainer's life, from importing the subject to the last atexit hook."""

import atexit
import gc
import glob
import itertools
import logging
import os
import pkgutil
import signal
import sys
import tempfile
import threading
import time
import traceback
from types import TracebackType
from typing import Any, Protocol

from loaderproof.adapters.shards import SHARDS
from loaderproof.harness import probe
from loaderproof.harness.probe import link as links
from loaderproof.harness.probe.link import Link
from loaderproof.harness.spec import ProbeSpec, TrialSpec
from loaderproof.linux import privileges
from loaderproof.model import events
from loaderproof.model.workload import Workload

# With a slow stderr: gives a thread that is about to print the time to take the stream's lock.
_EXIT_DAWDLE_SECONDS = 0.02
_MAX_THREADS, _MAX_FRAMES, _MAX_NAME = 8, 24, 200


class Driver(Protocol):
    """Puts one kind of subject to work. It is built as ``Driver(subject, schedule, link)``.

    It may have a static ``check_subject(subject)``, which raises if that is of no use to it.
    """

    def warm_up(self) -> None:
        """With no fault, so that what a subject sets up once is not taken for a leak."""

    def run(self) -> None: ...

    def report_interrupt(self) -> None:
        """Tell the keeper of a KeyboardInterrupt that has left ``run``."""

    def let_go(self) -> None:
        """Drop all that the subject has made."""


class _LogForwarder(logging.Handler):
    """What a subject says through logging or warnings is on the record, and is not noise."""

    def __init__(self, link: Link) -> None:
        super().__init__(logging.WARNING)
        self._link = link

    def emit(self, record: logging.LogRecord) -> None:
        self._link.tell(events.Log(record.getMessage().strip()))


def _load_subject(spec: TrialSpec) -> Any:
    os.chdir(spec.folder)
    sys.path[:] = dict.fromkeys([*spec.import_path, *sys.path[1:]])
    subject = pkgutil.resolve_name(spec.subject)
    if not callable(subject):
        raise TypeError(f"it is a {type(subject).__name__}, which can't be called")
    return subject


def _give_up_root(program: Driver, link: Link) -> bool:
    """Called after the warm-up, since lazy imports may be out of another user's reach."""
    try:
        for folder in (tempfile.gettempdir(), *glob.glob(f"{link.spec.folder}/{SHARDS}")):
            os.chown(folder, privileges.NOBODY, privileges.NOBODY)
        privileges.become_nobody()
        program.warm_up()
    except Exception as error:
        link.tell(
            events.Unavailable(f"the trial can't go from root to an ordinary user: {error!r}")
        )
        return False
    return True


def _watch_exit(link: Link, workload: Workload) -> None:
    def report(kind: type[BaseException], error: BaseException, at: TracebackType | None) -> None:
        if not link.is_trainer:  # a worker's error is output, which the trainer never sees
            sys.__excepthook__(kind, error, at)
        elif not isinstance(error, KeyboardInterrupt):
            link.tell_error(error)

    def first() -> None:
        link.tell(events.Exiting())
        link.reach("exit")

    def last() -> None:
        if workload.trainer.slow_stderr:
            time.sleep(_EXIT_DAWDLE_SECONDS)
        else:
            link.reach("final")

    sys.excepthook = report
    atexit.register(first)
    probe.last_hooks.append(last)


def main(spec: ProbeSpec) -> None:
    link = links.connect(spec)
    link.become_trainer()
    os.environ["REPRO_FOLDER"] = spec.folder  # as in a standalone script
    driver = pkgutil.resolve_name(spec.trial.driver)
    try:
        subject = _load_subject(spec.trial)
        if check := getattr(driver, "check_subject", None):
            check(subject)
    except BaseException as error:
        link.tell_error(error)
        return
    link.tell(events.Ready())
    if spec.trial.schedule is None:
        return
    workload = spec.trial.schedule.workload
    logging.getLogger().addHandler(_LogForwarder(link))
    logging.captureWarnings(True)
    tempfile.gettempdir()  # cached from here on, as in any program that has used it
    for name in workload.trainer.handles:
        signal.signal(signal.Signals[name], lambda *_: None)
    _watch_exit(link, workload)

    program: Driver = driver(subject, spec.trial.schedule, link)
    try:
        _run(program, workload, link)
    except KeyboardInterrupt:
        program.report_interrupt()
        raise


def _stack_of(thread: threading.Thread) -> str:
    """Without the source, since reading files may fail by now."""
    # The dict is not kept: it holds this frame, and the cycle would keep every thread's variables.
    if (innermost := sys._current_frames().get(thread.ident or 0)) is None:
        return ""
    places = itertools.islice(traceback.walk_stack(innermost), _MAX_FRAMES)
    lines = (f'  File "{f.f_code.co_filename}", line {n} in {f.f_code.co_name}' for f, n in places)
    return "\n".join(["Stack (most recent call first):", *lines])


def _tell_of_threads(link: Link, but: set[int | None]) -> None:
    """So that one that turns out to be a leak has a name and a stack."""
    for thread in [t for t in threading.enumerate() if t.native_id not in but][:_MAX_THREADS]:
        if thread.native_id and (stack := _stack_of(thread)):
            link.tell(events.ThreadLeft(thread.native_id, thread.name[:_MAX_NAME], stack))


def _run(program: Driver, workload: Workload, link: Link) -> None:
    standing: set[int | None] = {threading.get_native_id()}
    try:
        try:
            link.reach("ready")
            program.warm_up()
            is_root = os.geteuid() == 0
            if workload.trainer.unprivileged and is_root and not _give_up_root(program, link):
                return
            gc.collect()
            standing.update(thread.native_id for thread in threading.enumerate())
            link.reach("start")
            program.run()
        finally:
            if link.is_trainer:
                link.cleanup.close()
    except Exception as error:
        if not link.is_trainer:
            raise
        link.tell_error(error)
    if not workload.trainer.exit_with_iterator:
        program.let_go()
        gc.collect()
    link.tell(events.Done())
    if not workload.trainer.exit_with_iterator:
        _tell_of_threads(link, but=standing)
        link.reach("done")
