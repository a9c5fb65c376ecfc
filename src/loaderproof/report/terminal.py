"""The scorecard and the catalogue, on a terminal or in a log."""

import contextlib
import textwrap
import threading
from collections.abc import Callable, Iterator, Sequence

from rich.console import Console
from rich.markup import escape
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.text import Text

from loaderproof.messages import one_line
from loaderproof.model.baseline import symptom_of
from loaderproof.model.ruling import Ruling, Run, Standing
from loaderproof.model.schedule import Scenario
from loaderproof.model.verdict import Failure, Outcome, Result
from loaderproof.report import brief, failure, harm, scorecard
from loaderproof.report.markup import printable

_HEARTBEAT_SECONDS = 20
_MAX_ROWS, _MAX_TOLD, _MAX_REASONS = 20, 4, 4  # without --verbose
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
        bar.update(task, advance=1, description=escape(one_line(result.scenario.name)))
        if not console.is_terminal:
            count = f"[{int(bar.tasks[0].completed)}/{total}]"
            case = one_line(f"{result.subject.name} {result.scenario.name}")
            console.print(f"{count} {case}:", _cell(result))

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


def _print_block(title: str, lines: Sequence[str]) -> None:
    console = _console()
    console.print(one_line(title), style="red")
    console.print(textwrap.indent(printable("\n".join(lines)), "  "))


def print_failure(title: str, ruling: Ruling, notes: Sequence[str] = (), *, verbose: bool) -> None:
    """One that a search has found."""
    lead = ruling.shown.findings[0]
    meaning = f"The job {harm.meaning(symptom_of(lead))}."
    short = [f"{ruling.result.scenario.summary}.", meaning, *brief.tell(ruling, lead)]
    _print_block(title, [*([failure.explain(ruling)] if verbose else short), *notes])
    print()


def print_evidence(rulings: Sequence[Ruling]) -> None:
    for group in brief.groups(rulings):
        for ruling in group.rulings:
            result = ruling.result
            title = f"{ruling.standing.name} {result.scenario.name}: {result.subject.name}"
            print_failure(title, ruling, verbose=True)


def print_failures(rulings: Sequence[Ruling]) -> None:
    """Those that fail in the same way are told of once."""
    groups = brief.groups(rulings)
    has_several = len({group.example.result.subject for group in groups}) > 1
    for number, group in enumerate(groups):
        lines = group.lines(names_subject=has_several)
        _print_block(group.title, lines if number < _MAX_TOLD else lines[:1])
    for first in (group.example for group in groups[:1] if group.example.result.scenario.listed):
        print(f"replay: {failure.replay_command(first.result, first.shown, first.requirement)}")
    if groups:
        print()


def _row(name: str, rulings: Sequence[Ruling]) -> list[Text]:
    cells = (_cell(r.result) + " (inherited)" * r.is_inherited for r in rulings)
    return [Text(one_line(name)), *cells]


def print_scorecard(rulings: Sequence[Ruling], *, verbose: bool) -> None:
    console, shown = _console(), []
    for table in scorecard.tables(rulings):
        rows = [[Text(title, "bold") for title in ("scenario", *table.titles)]]
        if verbose or len(table.rows) <= _MAX_ROWS or len(table.titles) > 1:
            rows += [_row(name, row) for name, row in table.rows.items()]
            shown += [ruling for row in table.rows.values() for ruling in row]
        else:
            rows += [list(map(Text, (n, *row))) for n, row in scorecard.by_family(table).items()]
        rows += [[Text(c, "bold") for c in (name, *row)] for name, row in table.totals.items()]
        _print_table(console, rows)
        console.print()
    told = {harm.word_of(group.name) for group in brief.groups(rulings)}
    notes = [f"{w}: {text}" for w, text in scorecard.glossary(shown).items() if w not in told]
    notes = [note for note in notes if not note.startswith(("unknown", "not applicable"))]
    notes += _reasons(rulings, Outcome.UNKNOWN, verbose)
    notes += _reasons(shown, Outcome.NOT_APPLICABLE, verbose)
    if notes:
        console.print(printable("\n".join(notes)), end="\n\n", style="dim")


def _reasons(rulings: Sequence[Ruling], outcome: Outcome, verbose: bool) -> list[str]:
    names: dict[str, dict[str, None]] = {}
    for result in (ruling.result for ruling in rulings if ruling.result.outcome is outcome):
        names.setdefault(result.worst.findings[0].summary, {})[result.scenario.name] = None
    lines = []
    for reason, (first, *rest) in names.items():
        more = f", {', '.join(rest)}" if verbose else f" and {len(rest)} more"
        lines.append(f"{outcome.value} in {first}{more if rest else ''}: {reason}")
    if verbose or len(lines) <= _MAX_REASONS:
        return lines
    return [*lines[:_MAX_REASONS], f"{outcome.value} for {len(lines) - _MAX_REASONS} more reasons"]


def print_news(run: Run) -> None:
    """What differs from the baseline."""
    print_rows([(r.standing.value, r.result.scenario.name, r.note) for r in run.news])
    if any(ruling.standing in (Standing.BETTER, Standing.UNLISTED) for ruling in run.news):
        print("'loaderproof check --update-baseline' records what is better or new.")


def print_conclusion(text: str, held: bool) -> None:
    _console().print(printable(text), style="bold green" if held else "bold red")


def print_advice(*lines: str) -> None:
    for line in filter(None, lines):
        _console().print(printable(line))


def print_comparison(saved: Failure, result: Result) -> None:
    console = _console()
    before = Result(saved.subject, saved.scenario, (saved.trial,))
    console.print("saved:", _cell(before))
    console.print("now:  ", _cell(result))
    if result.outcome in (Outcome.UNKNOWN, Outcome.NOT_APPLICABLE):
        console.print(printable(result.worst.findings[0].summary))
