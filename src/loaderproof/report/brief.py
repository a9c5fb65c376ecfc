"""Failures on one screen: what happened, how much it matters, where, and what to do next."""

import dataclasses
import shlex
from collections.abc import Sequence

from loaderproof.messages import counted
from loaderproof.model import events
from loaderproof.model.baseline import symptom_of
from loaderproof.model.ruling import Ruling, Run, Standing
from loaderproof.model.verdict import Finding, Outcome, Trial
from loaderproof.report import failure, harm, quoting, stacks
from loaderproof.report.markup import capped

_MAX_LINE, _MAX_NAMES, _MAX_ITEMS, _MAX_DETAILS = 220, 3, 2, 3
_INHERITED = "torch's own DataLoader fails in the same way"


def _what(finding: Finding, trial: Trial) -> list[str]:
    history, summary = trial.history, finding.summary.removeprefix(f"{finding.kind}: ")
    if finding.outcome is Outcome.HANG and (why := history.of(events.Stall)[0:1]) and why[0].why:
        return stacks.without_harness(why[0].why).splitlines()
    if finding.outcome in (Outcome.ABORT, Outcome.CLEAN_ERROR):
        if history.has(events.EpochBegan):
            count = len(history.before(events.Error).of(events.Batch))
            summary = f"after {counted(count, 'batch', 'batches')}: {summary}"
    elif finding.outcome is Outcome.LEAK and finding.evidence:
        items = [item.partition("\n")[0] for item in finding.evidence]
        summary += f": {', '.join([*items[:_MAX_ITEMS], *['…'] * (len(items) > _MAX_ITEMS)])}"
    # Such as the step at which a training was resumed. A stack or a traceback has many lines.
    details = [piece.strip() for piece in finding.evidence if "\n" not in piece.strip()]
    details = [] if finding.outcome is Outcome.LEAK else details[:_MAX_DETAILS]
    return [summary, *(f"  {line}" for line in details if line)]


def _where(finding: Finding, trial: Trial) -> str:
    is_raised = finding.outcome in (Outcome.ABORT, Outcome.CLEAN_ERROR, Outcome.NOISE)
    return stacks.users_frame(*[trial.history.stderr] * is_raised, *finding.evidence)


def lead_of(ruling: Ruling) -> Finding:
    """Against a baseline it is what has got worse, and otherwise what does the most harm."""
    trial = ruling.shown
    return trial.findings[0] if ruling.is_by_baseline else harm.ranked(trial)[0]


def tell(ruling: Ruling, lead: Finding) -> list[str]:
    """One failure, in a few lines."""
    trial = ruling.shown
    lines = [*failure.remarks(ruling.result.scenario, trial), *_what(lead, trial)]
    if (frame := _where(lead, trial)) and not any(frame in line for line in lines):
        lines.append(f"your code is {frame}")
    others = [name for f in harm.ranked(trial) if (name := symptom_of(f)) != symptom_of(lead)]
    if others:
        is_only_reason = not lead.outcome.is_unsafe and ruling.requirement == "safety"
        lines.append(f"{'it fails because of' if is_only_reason else 'also'} {', '.join(others)}")
    return [capped(line, _MAX_LINE) for line in lines]


def _names(rulings: Sequence[Ruling]) -> str:
    names = [ruling.result.scenario.name for ruling in rulings]
    more = len(names) - _MAX_NAMES
    return ", ".join(names[:_MAX_NAMES]) + (f" and {more} more" if more > 0 else "")


@dataclasses.dataclass
class Group:
    """The scenarios in which one subject fails in one way."""

    name: str
    rulings: list[Ruling]

    @property
    def title(self) -> str:
        first = self.rulings[0]
        place = f" in {counted(len(self.rulings), 'scenario')}"
        return f"{first.standing.name} {self.name}{place}: the job {harm.meaning(self.name)}"

    @property
    def example(self) -> Ruling:
        """One of its own if there is any, since that is what its maintainer can mend."""
        return min(self.rulings, key=lambda ruling: ruling.is_inherited)

    def lines(self, *, names_subject: bool) -> list[str]:
        first = self.example
        rest = [ruling for ruling in self.rulings if ruling is not first]
        result, count = first.result, len(first.result.trials)
        rate = f", in {len(first.failed)} of {count} trials" if count > 1 else ""
        subject = f", {result.subject.name}" if names_subject else ""
        lines = [capped(f"{result.scenario.name}{subject}{rate}: {result.scenario.summary}.", 400)]
        lines += [f"  {line}" for line in tell(first, lead_of(first))]
        lines += [f"  Inherited: {_INHERITED}."] * first.is_inherited
        for is_inherited in (False, True):
            if alike := [ruling for ruling in rest if ruling.is_inherited == is_inherited]:
                opening = "Inherited from torch in" if is_inherited else "Likewise in"
                lines.append(capped(f"{opening} {_names(alike)}", _MAX_LINE))
        return lines


def groups(rulings: Sequence[Ruling]) -> list[Group]:
    """The most harmful first."""
    found: dict[object, Group] = {}
    for ruling in rulings:
        if ruling.standing in (Standing.FAILED, Standing.UNCONFIRMED) and ruling.failed:
            name = symptom_of(lead_of(ruling))
            key = ruling.standing, ruling.result.subject, name
            found.setdefault(key, Group(name, [])).rulings.append(ruling)
    return sorted(
        found.values(),
        key=lambda group: (group.rulings[0].standing is not Standing.FAILED, harm.rank(group.name)),
    )


def _of_hardening(run: Run, failed: list[Ruling]) -> str:
    hardened = {r.result.scenario: r.result for r in run.rulings if r.standing is Standing.COMPARED}
    if not hardened:
        return "Add --harden to see which of these loaderproof's loader would fix."
    left = [
        ruling
        for ruling in failed
        if hardened[ruling.result.scenario].outcome not in (Outcome.RECOVERED, Outcome.SLOW)
    ]
    text = f"Hardening fixes {len(failed) - len(left)} of {len(failed)}"
    if len(left) == len(failed):
        return f"{text}."
    # Its interpreter, "-m" and "loaderproof" come first.
    words = shlex.split(next(iter(hardened.values())).subject.name)[3:]
    rest = f" It does not fix {_names(left)}." if left else ""
    return f"{text}: start it as `loaderproof {quoting.join(words)}`.{rest}"


def next_step(run: Run) -> str:
    """What a reader should do now. Empty if there is nothing."""
    failed = [ruling for ruling in run.rulings if ruling.standing is Standing.FAILED]
    if not failed:
        is_unsure = run.standing is Standing.UNJUDGED and not run.uncompared
        return "'loaderproof doctor' says which faults this machine allows." if is_unsure else ""
    kind, inherited = failed[0].result.subject.kind, sum(r.is_inherited for r in failed)
    if kind == "command":
        return _of_hardening(run, failed)
    if kind == "training":
        return (
            "Save what it names with the checkpoint. For the data and its random draws, "
            "loaderproof.StatefulDataLoader does that."
        )
    text = f"Inherited from torch's DataLoader: {inherited} of {len(failed)}. " if inherited else ""
    if run.baseline:
        return f"{text}Mend what got worse, or accept it with --update-baseline."
    return f"{text}To fail only on what gets worse, add --baseline FILE --update-baseline."
