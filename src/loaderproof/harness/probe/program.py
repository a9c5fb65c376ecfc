"""The trainer's life, from importing the subject to the last atexit hook."""

import atexit
import contextlib
import gc
import logging
import os
import pkgutil
import signal
import sys
import tempfile
import time
from types import TracebackType
from typing import Any

from loaderproof.harness import probe
from loaderproof.harness.probe import link as links
from loaderproof.harness.probe.diff.driver import Programs
from loaderproof.harness.probe.errands import Errands
from loaderproof.harness.probe.link import Link
from loaderproof.harness.probe.monitoring import Monitoring
from loaderproof.harness.probe.training import Training
from loaderproof.harness.spec import ProbeSpec, TrialSpec
from loaderproof.linux import privileges
from loaderproof.model.workload import Workload

# With a slow stderr: gives a thread that is about to print the time to take the stream's lock.
_EXIT_DAWDLE_SECONDS = 0.02

Driver = Training | Monitoring | Programs


class _LogForwarder(logging.Handler):
    """What a subject says through logging or warnings is on the record, and is not noise."""

    def __init__(self, link: Link) -> None:
        super().__init__(logging.WARNING)
        self._link = link

    def emit(self, record: logging.LogRecord) -> None:
        self._link.emit("log", record.getMessage().strip())


def _load_subject(spec: TrialSpec) -> Any:
    assert spec.subject is not None
    os.chdir(spec.folder)
    sys.path[:] = dict.fromkeys([*spec.import_path, *sys.path[1:]])
    subject = pkgutil.resolve_name(spec.subject.name)
    if not callable(subject):
        raise TypeError(f"it is a {type(subject).__name__}, which can't be called")
    is_monitor_class = spec.subject.kind == "monitor" and isinstance(subject, type)
    if is_monitor_class and not hasattr(subject, "sample"):
        raise TypeError("it is a class without a sample() method")
    return subject


def _give_up_root(program: Driver, link: Link) -> bool:
    """Called after the warm-up, since lazy imports may be out of another user's reach."""
    try:
        os.chown(tempfile.gettempdir(), privileges.NOBODY, privileges.NOBODY)
        privileges.become_nobody()
        program.warm_up()
    except Exception as error:
        link.emit("unavailable", f"the trial can't go from root to an ordinary user: {error!r}")
        return False
    return True


def _watch_exit(link: Link, workload: Workload) -> None:
    def report(kind: type[BaseException], error: BaseException, at: TracebackType | None) -> None:
        if not link.is_trainer:  # a worker's error is output, which the trainer never sees
            sys.__excepthook__(kind, error, at)
        elif not isinstance(error, KeyboardInterrupt):
            link.emit_error(error)

    def first() -> None:
        link.emit("exiting")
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
    try:
        subject = _load_subject(spec.trial)
    except BaseException as error:
        link.emit_error(error)
        return
    link.emit("ready")
    if spec.trial.schedule is None:
        return
    workload = spec.trial.schedule.workload
    logging.getLogger().addHandler(_LogForwarder(link))
    logging.captureWarnings(True)
    tempfile.gettempdir()  # cached from here on, as in any program that has used it
    for name in workload.trainer.handles:
        signal.signal(signal.Signals[name], lambda *_: None)
    _watch_exit(link, workload)

    errands = Errands(link)
    assert spec.trial.subject is not None
    program: Driver
    if programs := spec.trial.schedule.programs:
        program = Programs(subject, programs, link)
    else:
        driver = Training if spec.trial.subject.kind == "loader" else Monitoring
        program = driver(subject, workload, spec.trial.seed, link, errands)
    try:
        _run(program, workload, link, errands)
    except KeyboardInterrupt:
        program.report_interrupt()
        raise


def _run(program: Driver, workload: Workload, link: Link, errands: Errands) -> None:
    try:
        with contextlib.closing(errands):
            errands.run(link.reach("ready"))
            program.warm_up()
            if (
                workload.trainer.unprivileged
                and os.geteuid() == 0
                and not _give_up_root(program, link)
            ):
                return
            gc.collect()
            errands.run(link.reach("start"))
            program.run()
    except Exception as error:
        if not link.is_trainer:
            raise
        link.emit_error(error)
    if not workload.trainer.exit_with_iterator:
        program.let_go()
        gc.collect()
    link.emit("done")
    if not workload.trainer.exit_with_iterator:
        link.reach("done")
