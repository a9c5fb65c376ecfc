"""A run as one HTML page, which has no script and loads nothing."""

import importlib.resources

from loaderproof.model.ruling import Ruling, Run
from loaderproof.model.verdict import Outcome, Trial
from loaderproof.report import failure, lanes, scorecard
from loaderproof.report.markup import capped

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


def render(run: Run) -> str:
    import jinja2  # only now, or every command would wait for it

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["capped"] = capped
    source = importlib.resources.files(__package__).joinpath("page.html").read_text("utf-8")
    numbers = {id(ruling): number for number, ruling in enumerate(run.rulings)}
    return environment.from_string(source).render(
        run=run,
        tables=scorecard.tables(run.rulings),
        anchor=lambda ruling: f"case-{numbers[id(ruling)]}",
        tone=lambda outcome: _TONES.get(outcome, "bad"),
        label=scorecard.label,
        trials=_trials,
        chart=lanes.chart,
        timeline=failure.timeline,
        replay=failure.replay_command,
    )
