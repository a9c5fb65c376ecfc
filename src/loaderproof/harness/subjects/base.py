"""What the runner needs of a subject. As it stands, it suits one that is imported by name."""

from collections.abc import Callable, Sequence

from loaderproof.checkers.case import Terms
from loaderproof.harness.spec import TrialSpec
from loaderproof.model import events
from loaderproof.model.action import Step
from loaderproof.model.history import History
from loaderproof.model.schedule import Schedule, Subject


class SubjectError(ValueError):
    """The subject can't be judged. ``output`` is the end of its stderr, if that helps."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


class Adapter:
    terms = Terms()
    driver = ""  # MODULE:ATTR of the class that puts the subject to work inside a trial

    def __init__(self, subject: Subject, launch: Callable[[TrialSpec], History]) -> None:
        self.subject = subject
        self.launch = launch
        self.floor: float | None = None

    def spec(self, schedule: Schedule | None, seed: int) -> TrialSpec:
        return TrialSpec(schedule, seed, self.driver, self.subject.name, floor=self.floor or 0)

    def admit(self, schedule: Schedule | None) -> Sequence[str]:
        """Check, once, that it can be judged, and measure its floor. Returns notes for the user."""
        if self.floor is None:
            history = self.launch(self.spec(None, 0))
            if not history.of(events.Ready):
                reasons = [e.text for e in history.of(events.Error, events.Stall, events.Limit)]
                reasons += history.stderr.strip().splitlines()[-1:] or ["the import ended Python"]
                kind, name = self.subject.kind, self.subject.name
                raise SubjectError(f"can't load the {kind} {name}: {reasons[0]}")
            self.floor = history.events[-1].time
        return ()

    def fitted(self, schedule: Schedule) -> Schedule:
        """The schedule as this subject runs it."""
        return schedule

    def runs(self, schedule: Schedule, seed: int) -> list[tuple[Step, ...]]:
        """The steps of each run in a trial, where they really fall. May raise NotLandedError."""
        return [schedule.steps]

    def observe(self, schedule: Schedule, seed: int) -> History:
        """Run one trial."""
        return self.launch(self.spec(schedule, seed))

    def controls(self, schedule: Schedule, seed: int, history: History) -> Sequence[History]:
        """The fault-free runs that the checkers need beside this history."""
        return ()
