"""A run as one HTML page, which has no script and loads nothing."""

from pathlib import Path
from typing import TYPE_CHECKING

from loaderproof.model.ruling import Ruling, Run
from loaderproof.model.verdict import Outcome, Trial
from loaderproof.report import brief, failure, harm, lanes, scorecard, stacks
from loaderproof.report.markup import capped

if TYPE_CHECKING:
    import jinja2

_MAX_TRIALS = 10  # of one scenario
_TONES = {
    Outcome.RECOVERED: "good",
    Outcome.CLEAN_ERROR: "fair",
    Outcome.SLOW: "fair",
    Outcome.UNKNOWN: "unsure",
    Outcome.NOT_APPLICABLE: "plain",
}


def _trials(ruling: Ruling) -> list[Trial]:
    """Those that failed come first."""
    failed = {id(trial.history) for trial in ruling.failed}
    others = [trial for trial in ruling.result.trials if id(trial.history) not in failed]
    return [*ruling.failed, *others][:_MAX_TRIALS]


def templates(*folders: Path) -> "jinja2.Environment":
    """Ours, and those in ``folders``, which may extend base.html and import story.html."""
    import jinja2  # only now, or every command would wait for it

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([Path(__file__).parent, *folders]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["capped"] = capped
    environment.globals.update(
        tone=lambda outcome: _TONES.get(outcome, "bad"),
        label=scorecard.label,
        chart=lanes.chart,
        remarks=failure.remarks,
        by_harm=harm.in_order,
        headline=harm.headline,
        tidied=stacks.tidied,
        timeline=failure.timeline,
        replay=failure.replay_command,
    )
    return environment


def render(run: Run) -> str:
    numbers = {id(ruling): number for number, ruling in enumerate(run.rulings)}
    template = templates().get_template("page.html")
    return template.render(
        run=run,
        groups=brief.groups(run.rulings),
        next_step=brief.next_step(run),
        glossary=scorecard.glossary(run.rulings),
        tables=scorecard.tables(run.rulings),
        anchor=lambda ruling: f"case-{numbers[id(ruling)]}",
        trials=_trials,
    )
