"""A run as Markdown, short enough for a comment on a pull request."""

from loaderproof.model.ruling import Ruling, Run, Standing
from loaderproof.report import brief, failure, markup, scorecard
from loaderproof.report.markup import capped, code, escaped, fenced

_MAX_CHARACTERS = 60_000  # GitHub takes 65,536
_MAX_CELL, _MAX_STORY = 160, 4_000
_HEADLINES = {
    Standing.HELD: "✅ loaderproof passed",
    Standing.FAILED: "❌ loaderproof failed",
    Standing.UNJUDGED: "⚠️ loaderproof could not judge everything",
}


def _cell(text: str) -> str:
    return code(capped(text, _MAX_CELL))


def _folded(title: str, body: str) -> str:
    return (
        f"<details><summary>{escaped(capped(title, _MAX_CELL))}</summary>\n\n{body}\n\n</details>"
    )


def _scorecard(table: scorecard.Table) -> str:
    rows = [
        [_cell(name), *(_cell(scorecard.label(ruling.result)) for ruling in rulings)]
        for name, rulings in table.rows.items()
    ]
    rows += [[f"**{name}**", *totals] for name, totals in table.totals.items()]
    return markup.table(["Scenario", *map(_cell, table.titles)], rows)


def _story(ruling: Ruling) -> str:
    title = f"{ruling.standing.value}: {ruling.result.scenario.name}"
    return _folded(title, fenced(capped(failure.explain(ruling), _MAX_STORY)))


def render(run: Run) -> str:
    news = [[r.standing.value, _cell(r.result.scenario.name), _cell(r.note)] for r in run.news]
    wanted = [
        f"## {_HEADLINES[run.standing]}",
        code(capped(run.conclusion, 4 * _MAX_CELL)),
        *(code(capped(text, 4 * _MAX_CELL)) for text in (brief.next_step(run), *run.notes) if text),
        *([markup.table(["", "Scenario", "What happened"], news)] if news else []),
        _folded("Scorecard", "\n\n".join(map(_scorecard, scorecard.tables(run.rulings)))),
        *(_story(ruling) for ruling in run.news if ruling.failed),
    ]
    parts, size = [], 0
    for part in wanted:
        if size + len(part) <= _MAX_CHARACTERS:
            parts.append(part)
            size += len(part) + 2
    if len(parts) < len(wanted):
        parts.append(f"{len(wanted) - len(parts)} more sections are in report.html.")
    return "\n\n".join(parts) + "\n"
