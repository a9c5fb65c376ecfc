"""A script's lines for the dataset's habits, and for the symptoms that only habits show."""

import dataclasses

from loaderproof.checkers import data, habit
from loaderproof.model.schedule import Action, Schedule, Step
from loaderproof.model.verdict import Outcome
from loaderproof.model.workload import HABITS
from loaderproof.report.reproducer import carrying
from loaderproof.report.reproducer.judge import Symptom, fail_if
from loaderproof.report.reproducer.source import InexpressibleError, Source, block, lines

_LEAD_SECONDS = 0.5  # for which a script waits in place of "until a sample is stuck"
_SETTLE_SECONDS = 5
_RELEASE, _RELEASE_STUCK = Action("release"), Action("release", "stuck samples")

_DAMAGE_LEFT = """
    def damage_left(kind):
        time.sleep(1)  # for the workers to finish
        found = damage_in(effects, lambda pid: os.path.exists(f"/proc/{pid}/cwd"))
        print(*(items := [text for other, _, text in found if other == kind]), sep="\\n")
        return items"""

# Outside TMPDIR, where the folder would count as a leak and a fault could remove it.
_FOLDER = """
    if __name__ == "__main__":
        effects = tempfile.mkdtemp()
        atexit.register(lambda me=os.getpid(): os.getpid() == me and shutil.rmtree(effects))"""


def with_timed_holds(schedule: Schedule) -> Schedule:
    """A sample that a later step releases, after a pause, becomes one that sleeps for that long."""
    releasing = [s for s in schedule.steps if {_RELEASE, _RELEASE_STUCK} <= set(s.actions)]
    if not releasing:
        return schedule
    seconds = sum(action.amount for action in releasing[0].actions if action.verb == "pause")
    sleep = Action("pause", amount=_LEAD_SECONDS + seconds)

    def timed(step: Step) -> Step:
        if step == releasing[0]:
            actions = tuple(action for action in step.actions if action.verb != "pause")
        else:
            actions = tuple(sleep if action.verb == "hold" else action for action in step.actions)
        return dataclasses.replace(step, actions=actions)

    return dataclasses.replace(schedule, steps=tuple(map(timed, schedule.steps)))


def _damage(source: Source) -> Symptom:
    finding = source.finding
    seen = [
        event for event in source.failure.trial.history.of("damage") if event.text == finding.kind
    ]
    if len(seen) > 1 + len(finding.evidence):
        raise InexpressibleError(
            "its faults do damage of the same kind, as a script can't tell; use 'replay'"
        )
    return Symptom("the dataset's work was cut short", f"ended and damage_left({finding.kind!r})")


def symptom_of(source: Source) -> Symptom | None:
    """None if it is one that a workload without habits could show as well."""
    finding, history, habits = (
        source.finding,
        source.failure.trial.history,
        source.workload.dataset.habits,
    )
    if finding.outcome is Outcome.DAMAGE:
        return _damage(source)
    if finding.outcome is Outcome.UNLIKE_TORCH and finding.kind == "layout":
        return Symptom("an array is not laid out as under torch", data="layout")
    if finding.outcome is Outcome.UNLIKE_TORCH and finding.kind == "error":
        message = habit.message_raised(history)
        return Symptom("the error has lost its message", f"ended and {message!r} not in log")
    if finding.kind == "changed" and history.of("hidden-state") and not data.has_warned(history):
        silence = f"{Symptom.test} and not re.search({data.DOUBT.pattern!r}, log)"
        return Symptom("the data has changed, and nothing says so", silence, data="changed")
    if finding.kind == "shared memory" and _weight_limit(source):
        return Symptom("the memory of dropped batches is still held")
    if finding.kind in ("processes", "zombies") and {"command", "nested-loader"} & set(habits):
        raise InexpressibleError(
            "a script can't tell the dataset's processes from the loader's; use 'replay'"
        )
    return None


def _classes(source: Source) -> list[str]:
    return [
        name.title().replace("-", "") for name in HABITS if name in source.workload.dataset.habits
    ]


def definitions(source: Source, symptom: Symptom) -> list[str]:
    """The script's own. It also has the source carry the classes."""
    if not source.workload.dataset.habits:
        return []
    inspects = "damage_left" in symptom.test
    source.carried = carrying.source_of(
        ["Setting", "Habits", *_classes(source), *["damage_in"] * inspects]
    )
    return [*[*lines(_DAMAGE_LEFT), ""] * inspects, *lines(_FOLDER), ""]


def setup(source: Source) -> list[str]:
    workload = source.workload
    if not workload.dataset.habits:
        return []
    fields = (
        f"{source.failure.subject.name!r}, {workload.settings.start_method!r}, {workload.samples}"
    )
    return [
        "global habits",
        f"setting = Setting(effects, {fields}, os.getpid(), {workload.dataset.workers_ignore_term})",
        f"habits = Habits({', '.join(f'{name}(setting)' for name in _classes(source))})",
    ]


def batch_checks(source: Source, kind: str) -> list[str]:
    method = {"corrupt": "wrong_values", "layout": "wrong_layout"}.get(kind)
    if not (method and source.workload.dataset.habits):
        return []
    return block(
        "for habit in habits.all:", fail_if(f"complaint := habit.{method}(batch)", "complaint")
    )


def _weight_limit(source: Source) -> int:
    actions = (action for step in source.schedule.steps for action in step.actions)
    return next((int(action.amount) for action in actions if action.verb == "weigh"), 0)


def after_epoch(source: Source) -> list[str]:
    if source.workload.trainer.keep != "epoch":
        return []
    code = ["kept.clear()", "gc.collect()"]
    if limit := _weight_limit(source):
        code.append(f"time.sleep({_SETTLE_SECONDS})")
        code += fail_if(f"(held := mapped_bytes()) > {limit}", 'held >> 20, "MiB are still held"')
    return code
