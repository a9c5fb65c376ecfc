"""Runs programs under both loaders, and turns each new difference into a small, confirmed one."""

import collections
import dataclasses
import itertools
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from loaderproof import checkers
from loaderproof.checkers import difference
from loaderproof.checkers.case import Case
from loaderproof.harness.runner import Runner
from loaderproof.harness.subjects.loader import TORCH
from loaderproof.model import observation
from loaderproof.model.history import History
from loaderproof.model.program import Program
from loaderproof.model.schedule import Scenario, Schedule, Subject
from loaderproof.model.verdict import Failure, Finding, Trial
from loaderproof.model.workload import Workload
from loaderproof.search.diff import shrinking

_PROGRAMS_PER_TRIAL = 25  # starting and ending a trial costs as much as several programs
_SHRINK_SECONDS = 90
_TRIES_PER_HIT = 4  # a race has to show in about one run of so many
_MAX_PURSUITS = 4  # of one signature
_NUMBERS = {"sample", "samples", "workers", "seed", "error_at", "prefetch", "epochs"}


@dataclasses.dataclass(frozen=True)
class Verdict:
    """On one run of one program under each loader."""

    program: Program
    signatures: tuple[str, ...]  # of the ways in which it fared worse, the worst first
    tolerated: frozenset[str]
    is_judged: bool  # it finished under torch


@dataclasses.dataclass
class Tally:
    """Each counts programs."""

    programs: int = 0
    judged: int = 0
    failed: int = 0
    signatures: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    unconfirmed: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    tolerated: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)


def scenario_of(programs: Sequence[Program], name: str = "diff/programs") -> Scenario:
    schedule = Schedule(Workload(), programs=tuple(programs))
    summary = "Compared with torch on " + "; ".join(map(str, programs))
    return Scenario(name, summary, schedule, listed=False)


def _traits(program: Program) -> set[object]:
    """A program that has all the traits of a smallest one probably differs for the same reason."""
    fields = {pair for pair in program.unusual().items() if pair[0] not in _NUMBERS}
    return {*fields, *(item.kind for item in program.sample.walk() if item.kind != "tensor")}


def _signatures(findings: Sequence[Finding]) -> dict[str, Finding]:
    ordered = sorted(findings, key=lambda finding: finding.outcome.rank)
    return {f.signature: f for f in ordered if f.outcome.is_unsafe}


class Comparer:
    def __init__(
        self,
        runner: Runner,
        subject: Subject,
        hits: int,
        on_find: Callable[[Failure, list[str]], None],
    ) -> None:
        """A difference is confirmed once it has shown in ``hits`` more trials."""
        self.tally = Tally()
        self._runner = runner
        self._subject = subject
        self._hits = hits
        self._on_find = on_find
        self._smallest: dict[str, list[Program]] = collections.defaultdict(list)  # by signature
        self._pursuits: collections.Counter[str] = collections.Counter()
        self._drawing = threading.Lock()
        self._counting = threading.Lock()

    def run(self, programs: Iterator[Program], jobs: int) -> None:
        def search() -> None:
            while True:
                with self._drawing:
                    group = list(itertools.islice(programs, _PROGRAMS_PER_TRIAL))
                if not group:
                    return
                for verdict in self.examine(group):
                    with self._counting:  # so that no difference is pursued twice at once
                        self._count(verdict)

        self._runner.in_order([search] * jobs, jobs)

    def examine(self, programs: Sequence[Program]) -> Iterator[Verdict]:
        """In order. A trial that goes wrong as a whole is split until one program is to blame."""
        scenario = scenario_of(programs)
        control = self._runner.observe(TORCH, scenario.schedule)
        history = self._runner.observe(self._subject, scenario.schedule)
        failures = difference.worse_failures(scenario, history, [control])
        finished = min(len(set(observation.finished(run))) for run in (history, control))
        if len(programs) > 1 and (failures or finished < len(programs)):
            middle = len(programs) // 2
            cuts = (finished, finished + 1) if finished < len(programs) else (middle,)
            for start, end in itertools.pairwise((0, *cuts, len(programs))):
                if start < end:
                    yield from self.examine(programs[start:end])
            return
        records, expected = observation.records(history), observation.records(control)
        judged = set(observation.finished(control))
        for n, program in enumerate(programs):
            compared = difference.compare(program, records.get(n, {}), [expected.get(n, {})])
            signatures = _signatures([*compared.findings, *failures])
            yield Verdict(program, tuple(signatures), compared.tolerated, n in judged)

    def _count(self, verdict: Verdict) -> None:
        program, tally = verdict.program, self.tally
        confirmed = [
            name
            for name in verdict.signatures
            if self._is_known(name, program) or self._pursue(name, program)
        ]
        tally.programs += 1
        tally.judged += verdict.is_judged or bool(confirmed)
        tally.failed += bool(confirmed)
        tally.signatures.update(confirmed)
        tally.unconfirmed.update(set(verdict.signatures).difference(confirmed))
        tally.tolerated.update(verdict.tolerated)

    def _is_known(self, name: str, program: Program) -> bool:
        smallest = self._smallest[name]
        if smallest and self._pursuits[name] >= _MAX_PURSUITS:
            return True
        return any(_traits(known) <= _traits(program) for known in smallest)

    def _pursue(self, name: str, program: Program) -> bool:
        """Whether the difference is real. It is reported unless it shrinks to a known one."""
        if not self._confirm(name, program, hits=1):
            return False
        deadline = time.monotonic() + _SHRINK_SECONDS

        def first_showing(candidates: Sequence[Program]) -> Program | None:
            verdicts = self.examine(candidates) if time.monotonic() < deadline else ()
            return next((v.program for v in verdicts if name in v.signatures), None)

        smallest = shrinking.shrink(program, first_showing)
        self._pursuits[name] += 1
        if smallest in self._smallest[name]:
            return True
        for candidate in dict.fromkeys([smallest, program]):  # shrinking can make a race too rare
            if failure := self._confirm(name, candidate, self._hits):
                for other in _signatures(failure.trial.findings):
                    self._smallest[other].append(candidate)
                self._on_find(failure, [f"confirmed: {failure.hits} of {failure.trials}"])
                return True
        return False

    def _confirm(self, name: str, program: Program, hits: int) -> Failure | None:
        """The program runs alone, and twice under torch for each time under the subject.

        So if the subject has only a race of torch's own, each hit is a third as likely to come
        before torch shows that race too.
        """
        words = "-".join(re.findall(r"[A-Za-z]+", name)).lower()
        scenario = scenario_of([program], f"diff/{words}-{len(self._smallest[name]) + 1}")
        schedule = scenario.schedule
        controls: list[History] = []
        showing: list[History] = []
        for tries in itertools.count(1):
            controls += [self._runner.observe(TORCH, schedule) for _ in range(2)]
            runs = [*showing, self._runner.observe(self._subject, schedule)]
            judged = [(run, checkers.judge(Case(scenario, run, controls))) for run in runs]
            showing = [run for run, findings in judged if name in _signatures(findings)]
            if len(showing) >= hits:
                break
            if tries >= _TRIES_PER_HIT * (len(showing) + 1):
                return None
        history, findings = judged[runs.index(showing[0])]
        trial = Trial(0, history, findings).led_by(_signatures(findings)[name])
        return Failure(self._subject, scenario, "safety", len(showing), tries, trial)
