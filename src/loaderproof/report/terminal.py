"""The scorecard and the catalogue, on a terminal or in a log."""

import contextlib
import textwrap
import threading
from collections.abc import Callable, Iterator, Sequence

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.text import Text

from loaderproof.model.ruling import Ruling, Run, Standing
from loaderproof.model.schedule import Scenario
from loaderproof.model.verdict import Failure, Outcome, Result
from loaderproof.report import failure, scorecard
from loaderproof.report.markup import printable

_HEARTBEAT_SECONDS = 20
_STYLES = {
    Outcome.RECOVERED: "green",
    Outcome.CLEAN_ERROR: "yellow",
    Outcome.SLOW: "yellow",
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
    return Text(scorecard.label(result), _STYLES.get(result.outcome, "red"))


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
    _print_table(_console(), [[Text(printable(cell)) for cell in row] for row in rows])


def print_failure(title: str, ruling: Ruling, notes: Sequence[str] = ()) -> None:
    console = _console()
    console.print(printable(title), style="red")
    console.print(textwrap.indent("\n".join([failure.explain(ruling), *notes]), "  "))
    console.print()


def print_details(rulings: Sequence[Ruling]) -> None:
    for ruling in rulings:
        if ruling.standing in (Standing.FAILED, Standing.UNCONFIRMED):
            result, count = ruling.result, len(ruling.result.trials)
            rate = f" in {len(ruling.failed)} of {count} trials" if count > 1 else ""
            title = f"{ruling.standing.name} {result.scenario.name}: {result.subject.name}{rate}"
            print_failure(title, ruling)


def print_scorecard(rulings: Sequence[Ruling]) -> None:
    console = _console()
    for table in scorecard.tables(rulings):
        rows = [[Text(title, "bold") for title in ("scenario", *table.titles)]]
        rows += [[Text(name), *(_cell(r.result) for r in row)] for name, row in table.rows.items()]
        rows += [[Text(c, "bold") for c in (name, *row)] for name, row in table.totals.items()]
        _print_table(console, rows)
        console.print()
    for result in (ruling.result for ruling in rulings):
        if result.outcome in (Outcome.UNKNOWN, Outcome.NOT_APPLICABLE):
            reason = printable(result.worst.findings[0].summary)
            console.print(_cell(result), f"{result.scenario.name}, {result.subject.name}: {reason}")


def print_news(run: Run) -> None:
    """What differs from the baseline."""
    print_rows([(r.standing.value, r.result.scenario.name, r.note) for r in run.news])
    if any(ruling.standing in (Standing.BETTER, Standing.UNLISTED) for ruling in run.news):
        print("'loaderproof check --update-baseline' records what is better or new.")


def print_conclusion(text: str, held: bool) -> None:
    _console().print(printable(text), style="bold green" if held else "bold red")


def print_comparison(saved: Failure, result: Result) -> None:
    console = _console()
    before = Result(saved.subject, saved.scenario, (saved.trial,))
    console.print("saved:", _cell(before))
    console.print("now:  ", _cell(result))
    if result.outcome in (Outcome.UNKNOWN, Outcome.NOT_APPLICABLE):
        console.print(printable(result.worst.findings[0].summary))
