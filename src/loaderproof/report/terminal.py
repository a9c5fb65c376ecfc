"""The scorecard and the catalogue, on a terminal or in a log."""

import collections
import contextlib
import textwrap
import threading
from collections.abc import Callable, Iterator, Sequence

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.text import Text

from loaderproof.model.schedule import Scenario
from loaderproof.model.verdict import Failure, Outcome, Requirement, Result
from loaderproof.report import failure

_HEARTBEAT_SECONDS = 20
_STYLES = {
    Outcome.RECOVERED: "green",
    Outcome.CLEAN_ERROR: "yellow",
    Outcome.UNKNOWN: "magenta",
    Outcome.NOT_APPLICABLE: "dim",
}


def _console(*, stderr: bool = False) -> Console:
    # Nothing is wrapped or cut, so that names and commands can be copied whole.
    return Console(stderr=stderr, highlight=False, markup=False, emoji=False, soft_wrap=True)


def _print_table(console: Console, rows: Sequence[Sequence[Text]]) -> None:
    widths = [max(len(cell) for cell in column) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = [cell + " " * (width - len(cell)) for cell, width in zip(row, widths, strict=True)]
        line = Text("  ").join(cells)
        line.rstrip()
        console.print(line)


def print_catalogue(scenarios: Sequence[Scenario]) -> None:
    _print_table(_console(), [(Text(s.name, "bold"), Text(s.summary)) for s in scenarios])


def _cell(result: Result) -> Text:
    text = result.outcome.value
    if result.outcome.is_unsafe and (kind := result.worst.findings[0].kind):
        text += ": " + failure.printable(kind[:24])
    outcomes = {finding.outcome for finding in result.worst.findings}
    if result.outcome in (Outcome.LEAK, Outcome.NOISE) and Outcome.CLEAN_ERROR in outcomes:
        text = f"error, then {text}"
    if result.hits < len(result.trials):
        text += f" ({result.hits} of {len(result.trials)})"
    return Text(text, _STYLES.get(result.outcome, "red"))


@contextlib.contextmanager
def progress(total: int) -> Iterator[Callable[[Result], None]]:
    """A bar on a terminal; elsewhere a line for each result. Both go to stderr."""
    console = _console(stderr=True)
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), "{task.description}")
    bar = Progress(*columns, console=console, transient=True)
    task = bar.add_task("", total=total)

    def advance(result: Result) -> None:
        bar.update(task, advance=1, description=result.scenario.name)
        if not console.is_terminal:
            count = f"[{int(bar.tasks[0].completed)}/{total}]"
            console.print(f"{count} {result.subject.name} {result.scenario.name}:", _cell(result))

    with bar if console.is_terminal else contextlib.nullcontext():
        yield advance


@contextlib.contextmanager
def heartbeat(describe: Callable[[], str]) -> Iterator[None]:
    """Says on stderr how a long search is getting on."""
    over = threading.Event()

    def beat() -> None:
        while not over.wait(_HEARTBEAT_SECONDS):
            _console(stderr=True).print(describe(), style="dim")

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        over.set()


def print_rows(rows: Sequence[Sequence[str]]) -> None:
    _print_table(_console(), [[Text(failure.printable(cell)) for cell in row] for row in rows])


def print_failure(title: str, result: Result, requirement: Requirement, notes: list[str]) -> None:
    console = _console()
    console.print(failure.printable(title), style="red")
    story = failure.explain(result, result.failures(requirement)[0], requirement)
    console.print(textwrap.indent("\n".join([story, *notes]), "  "))
    console.print()


def print_details(results: Sequence[Result], requirement: Requirement) -> None:
    for result in results:
        if failed := result.failures(requirement):
            rate = f" in {len(failed)} of {len(result.trials)} trials" * (len(result.trials) > 1)
            title = f"FAILED {result.scenario.name}: {result.subject.name}{rate}"
            print_failure(title, result, requirement, [])


def _totals(results: Sequence[Result]) -> list[str]:
    counts = collections.Counter(result.outcome for result in results)
    judged = len(results) - counts[Outcome.NOT_APPLICABLE]
    safe = counts[Outcome.RECOVERED] + counts[Outcome.CLEAN_ERROR]
    possible = [
        result.outcome
        for result in results
        if result.scenario.recoverable and result.outcome is not Outcome.NOT_APPLICABLE
    ]
    return [f"{safe} of {judged}", f"{possible.count(Outcome.RECOVERED)} of {len(possible)}"]


def print_scorecard(results: Sequence[Result]) -> None:
    console = _console()
    subjects = dict.fromkeys(result.subject for result in results)
    scenarios = dict.fromkeys(result.scenario for result in results)
    cells = {(result.scenario.name, result.subject): result for result in results}
    for kind in ("loader", "monitor", "command"):
        columns = [subject for subject in subjects if subject.kind == kind]
        names = [scenario.name for scenario in scenarios if scenario.kind == kind]
        if not columns or not names:
            continue
        titles = ("as it is", "hardened") if kind == "command" else [s.name for s in columns]
        rows = [[Text(title, "bold") for title in ("scenario", *titles[: len(columns)])]]
        rows += [[Text(name), *(_cell(cells[name, s]) for s in columns)] for name in names]
        totals = [_totals([cells[name, subject] for name in names]) for subject in columns]
        for total in zip(("safe", "recovered, where possible"), *totals, strict=True):
            rows.append([Text(cell, "bold") for cell in total])
        _print_table(console, rows)
        console.print()
    for result in results:
        if result.outcome in (Outcome.UNKNOWN, Outcome.NOT_APPLICABLE):
            reason = failure.printable(result.worst.findings[0].summary)
            console.print(_cell(result), f"{result.scenario.name}, {result.subject.name}: {reason}")


def print_conclusion(text: str, held: bool) -> None:
    _console().print(failure.printable(text), style="bold green" if held else "bold red")


def print_comparison(saved: Failure, result: Result) -> None:
    console = _console()
    before = Result(saved.subject, saved.scenario, (saved.trial,))
    console.print("saved:", _cell(before))
    console.print("now:  ", _cell(result))
    if result.outcome in (Outcome.UNKNOWN, Outcome.NOT_APPLICABLE):
        console.print(failure.printable(result.worst.findings[0].summary))
