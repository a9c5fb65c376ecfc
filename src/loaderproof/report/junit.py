"""A run as JUnit XML: a suite for each subject that has a say, and a case for each scenario."""

import collections
import dataclasses
from collections.abc import Sequence
from xml.etree import ElementTree

from loaderproof.model.ruling import Ruling, Run, Standing, nothing_compared
from loaderproof.report import failure
from loaderproof.report.markup import capped

_MAX_MESSAGE, _MAX_STORY = 300, 16_000
_TAGS = {
    Standing.FAILED: "failure",
    Standing.UNJUDGED: "error",
    Standing.NOT_APPLICABLE: "skipped",
    Standing.KNOWN: "skipped",
    Standing.WORSE: "skipped",
    Standing.UNCONFIRMED: "skipped",
    Standing.UNLISTED: "skipped",
}


def _tag(ruling: Ruling) -> str | None:
    """What did not hold is never a pass, even if it fails nothing."""
    return _TAGS.get(ruling.standing, "skipped" if ruling.failed else None)


def _counts(rulings: Sequence[Ruling]) -> dict[str, str]:
    tags = collections.Counter(map(_tag, rulings))
    counts = {"failures": tags["failure"], "errors": tags["error"], "skipped": tags["skipped"]}
    return {name: str(count) for name, count in {"tests": len(rulings), **counts}.items()}


def _case(ruling: Ruling, suite: str) -> ElementTree.Element:
    result = ruling.result
    seconds = sum(trial.history.seconds for trial in result.trials)
    name = capped(result.scenario.name, _MAX_MESSAGE)
    case = ElementTree.Element("testcase", classname=suite, name=name, time=f"{seconds:.3f}")
    message = capped(f"{ruling.standing.value}: {ruling.note}", _MAX_MESSAGE)
    if tag := _tag(ruling):
        story = failure.explain(ruling) if ruling.failed else ruling.note
        ElementTree.SubElement(case, tag, message=message).text = capped(story, _MAX_STORY)
    elif ruling.note:
        ElementTree.SubElement(case, "system-out").text = message
    return case


def _as_counted(ruling: Ruling, uncompared: Sequence[str]) -> Ruling:
    """A suite of nothing but skipped cases would read as green."""
    name = ruling.result.subject.name
    if name not in uncompared:
        return ruling
    return dataclasses.replace(ruling, standing=Standing.UNJUDGED, note=nothing_compared(name))


def render(run: Run) -> str:
    uncompared = run.uncompared
    counted = [_as_counted(ruling, uncompared) for ruling in run.counted]
    root = ElementTree.Element("testsuites", _counts(counted), name="loaderproof")
    for subject in dict.fromkeys(ruling.result.subject for ruling in counted):
        rulings = [ruling for ruling in counted if ruling.result.subject == subject]
        name = capped(subject.name, _MAX_MESSAGE)
        suite = ElementTree.SubElement(root, "testsuite", _counts(rulings), name=name)
        suite.extend([_case(ruling, name) for ruling in rulings])
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'
