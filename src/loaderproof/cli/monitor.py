"""``loaderproof monitor``."""

import argparse
import contextlib
import importlib.util
import signal
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from loaderproof.cli import usage
from loaderproof.cli.usage import Status, UsageError
from loaderproof.linux.pidfd import ProcessHandle
from loaderproof.linux.procfs import ProcFS
from loaderproof.linux.relay import Relay
from loaderproof.messages import counted
from loaderproof.monitor import log, tables, telling
from loaderproof.monitor.api import MAX_INTERVAL, MIN_INTERVAL, Monitor, Sample
from loaderproof.monitor.fields import Reading
from loaderproof.monitor.runs import Run, Runs
from loaderproof.report import files
from loaderproof.report.footer import Footer
from loaderproof.report.markup import printable

_FRAME_LINES = 4  # of the live table, apart from its processes
_MOST_PROCESSES = 10
_MOST_COMPLAINTS = 3
_POLL_SECONDS = 0.1


def _interval(text: str) -> float:
    with contextlib.suppress(ValueError):
        if MIN_INTERVAL <= float(text) <= MAX_INTERVAL:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not {MIN_INTERVAL} to {MAX_INTERVAL} seconds")


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "monitor",
        help="show what a command or a process uses",
        usage="%(prog)s [options] (-- COMMAND [ARGUMENT]... | --pid PID | --read LOG)",
        epilog="With a command, the exit status is the command's.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--pid", type=usage.positive, help="watch this process until it ends, or until Ctrl+C")
    add("--read", type=Path, metavar="LOG", help="sum up each run in a log")
    add("--interval", type=_interval, default=1.0, metavar="SECONDS", help="(default 1)")
    add("--log", type=Path, metavar="FILE", help="append every sample, as JSON Lines")
    add("--plot", type=Path, metavar="FILE", help="draw the log at the end, as .png or .svg")
    add("--quiet", action="store_true", help="show no live table")
    add("--verbose", action="store_true", help="add every field to the summary")
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    parser.set_defaults(run=run)


def _check_outputs(arguments: argparse.Namespace) -> None:
    """Now, and not after hours of training."""
    if plot := arguments.plot:
        if plot.suffix.lower() not in (".png", ".svg"):
            raise UsageError(f"--plot takes a .png or .svg file, not {plot}")
        if plot.resolve() in [path.resolve() for path in (arguments.log, arguments.read) if path]:
            raise UsageError("--plot would overwrite the log")
        if not importlib.util.find_spec("matplotlib"):
            raise UsageError("--plot needs matplotlib: pip install matplotlib")
        with usage.writing_to(plot, "--plot"):
            files.prepare(plot.parent)
    if arguments.log:
        with usage.writing_to(arguments.log, "--log"):
            log.open_to_append(arguments.log).close()


def _readings(path: Path, runs: Runs) -> Iterator[tuple[Run, Reading]]:
    damage: list[str] = []
    count = 0
    try:
        for reading in log.read(path):
            if isinstance(reading, str):
                damage, count = [*damage, reading][:_MOST_COMPLAINTS], count + 1
            else:
                yield runs.add(reading), reading
    except log.LogError as error:
        raise UsageError(f"{path} {error}") from error
    if not runs.all:
        cause = damage[0] if damage else "it is empty"
        raise UsageError(f"{path} holds no sample of loaderproof's monitor: {cause}")
    if damage:
        causes = "; ".join([*damage, *["…"] * (count > len(damage))])
        print(printable(f"{path}: left out {counted(count, 'line')}: {causes}"), file=sys.stderr)


def _go_through(path: Path, plot: Path | None) -> list[Run]:
    readings = _readings(path, runs := Runs())
    if plot:
        from loaderproof.monitor.plot import draw

        picture = draw(readings, plot.suffix[1:].lower())
        with usage.writing_to(plot, "--plot"):
            files.write_bytes(plot, picture)
    for _ in readings:
        pass
    return runs.all


def _summary(runs: Sequence[Run], *, verbose: bool) -> str:
    parts = [f"The log holds {len(runs)} runs."] if len(runs) > 1 else []
    for run in runs:
        parts.append("\n".join(telling.tell(run)))
        parts += ["\n".join(tables.of_summary(run.summary.figures()))] if verbose else []
    return "\n\n".join(parts)


@contextlib.contextmanager
def _watching(pid: int, arguments: argparse.Namespace, footer: Footer) -> Iterator[None]:
    def show(totals: Sample) -> None:
        if footer.is_possible:
            most = max(min(footer.room - _FRAME_LINES, _MOST_PROCESSES), 1)
            footer.show(["", *tables.of_sample(totals, monitor.processes(), most)])
        elif arguments.pid:  # a command's own output is left as it is
            lines = tables.of_sample(totals, monitor.processes(), _MOST_PROCESSES)
            print(*lines, "", sep="\n", file=sys.stderr)

    with tempfile.TemporaryDirectory() if arguments.plot else contextlib.nullcontext() as scratch:
        path = arguments.log or (Path(scratch, "log") if scratch else None)
        callbacks = [] if arguments.quiet else [show]
        monitor = Monitor(
            pid, interval=arguments.interval, log=path, callbacks=callbacks, skip_unknown=True
        )
        try:
            with monitor:
                yield
        finally:
            footer.clear()
        if monitor._run:
            print(_summary([monitor._run], verbose=arguments.verbose), file=sys.stderr)
        if arguments.plot and path:
            _go_through(path, arguments.plot)


def _watch_command(command: list[str], arguments: argparse.Namespace) -> int:
    try:
        relay = Relay(command)
    except OSError as error:
        return usage.explain_not_run(command[0], error)
    footer = Footer(2)
    try:
        with _watching(relay.pid, arguments, footer):
            relay.wait(footer.clear)
    except Exception as error:  # the command goes on, and its status stands
        with contextlib.suppress(OSError):
            print(f"loaderproof: {error}", file=sys.stderr)
        relay.wait(footer.clear)
    return relay.end_alike()


def _watch_pid(arguments: argparse.Namespace) -> Status:
    proc = ProcFS()
    stat = proc.stat(arguments.pid)
    if stat is None or stat.is_zombie:
        raise UsageError(f"there is no process {arguments.pid}, or /proc does not show it")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        contextlib.closing(ProcessHandle(proc, stat)) as process,
        _watching(arguments.pid, arguments, Footer(2)),
        contextlib.suppress(KeyboardInterrupt),
    ):
        while not process.has_ended():
            time.sleep(_POLL_SECONDS)
    return Status.HELD


def run(arguments: argparse.Namespace) -> int:
    command = usage.words_of(arguments.command)
    if sum(map(bool, (command, arguments.pid, arguments.read))) != 1:
        raise UsageError("give one of '-- COMMAND', '--pid PID' and '--read LOG'")
    if arguments.read and arguments.log:
        raise UsageError("--log can't be used with --read")
    _check_outputs(arguments)
    if arguments.read:
        print(_summary(_go_through(arguments.read, arguments.plot), verbose=arguments.verbose))
        return Status.HELD
    return _watch_command(command, arguments) if command else _watch_pid(arguments)
