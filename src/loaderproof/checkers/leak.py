"""Something was left behind."""

import re
from collections.abc import Iterator

from loaderproof.checkers.case import Case
from loaderproof.checkers.patterns import generalise
from loaderproof.model.events import Exit, Leak, ThreadLeft
from loaderproof.model.verdict import Finding, Outcome

_TORCHS_OWN = ("$TMPDIR/pymp-", "/dev/shm/torch_")


def _stem(leftover: str) -> str:
    """Of its topmost file or folder, without the eight random characters of Python's tempfile."""
    top = re.sub(r"^(\$TMPDIR/[^/]*|/dev/shm/[^/]*).*", r"\1", leftover)
    return generalise(re.sub(r"[a-z0-9_]{8}(?=(\.\w+)?$)", "*", top))


def _unusual(leak: Leak, case: Case) -> tuple[str, ...]:
    """Its items, less those that a program leaves with no fault too."""
    usual = [other for run in case.usual for other in run.of(Leak)]
    stems = {_stem(item) for other in usual for item in other.items}
    most = max((len(other.items) for other in usual if other.kind == leak.kind), default=0)
    items = [item for item in leak.items if _stem(item) not in stems and len(leak.items) > most]
    if case.terms.has_own_loop and case.history.faulty_file:
        # torch leaves these after any error, which would fail each script that rightly raises.
        return tuple(item for item in items if not item.startswith(_TORCHS_OWN))
    return tuple(items)


def _with_threads(items: tuple[str, ...], case: Case) -> tuple[str, ...]:
    """The kernel knows a thread by its number, and only Python by its name and its stack."""
    known = {f"thread {left.thread}": left for left in case.history.of(ThreadLeft)}
    found = ((item, known.get(item.partition(" (")[0])) for item in items)
    return tuple(f"thread {t.name!r}\n{t.stack}" if t else item for item, t in found)


def check(case: Case) -> Iterator[Finding]:
    in_run = case.history.before(Exit).of(Leak)
    for leak in case.history.of(Leak):
        if not (items := _unusual(leak, case)) and leak.items:
            continue
        detail = when = "after the loop" if leak in in_run else "after the trainer ended"
        if leak.kind in ("temp files", "shared memory"):
            first = generalise(min(items, default=""))
            detail = f"({'/'.join(first.split('/')[: 3 if '/dev/shm/' in first else 2])})"
        summary = f"{leak.kind}: {leak.count - len(leak.items) + len(items)} left {when}"
        yield Finding(Outcome.LEAK, summary, _with_threads(items, case), leak.kind, detail=detail)
