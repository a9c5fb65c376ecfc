"""Something was left behind."""

import re
from collections.abc import Iterator

from loaderproof.checkers.case import Case
from loaderproof.checkers.patterns import generalise
from loaderproof.model.events import Exit, Leak
from loaderproof.model.verdict import Finding, Outcome


def _stem(leftover: str) -> str:
    """Of its topmost file or folder, without the eight random characters of Python's tempfile."""
    top = re.sub(r"^(\$TMPDIR/[^/]*|/dev/shm/[^/]*).*", r"\1", leftover)
    return generalise(re.sub(r"[a-z0-9_]{8}(?=(\.\w+)?$)", "*", top))


def _is_usual(leak: Leak, case: Case) -> bool:
    usual = [other for run in case.usual for other in run.of(Leak)]
    stems = {_stem(item) for other in usual for item in other.items}
    most = max((len(other.items) for other in usual if other.kind == leak.kind), default=0)
    return bool(usual) and (len(leak.items) <= most or stems.issuperset(map(_stem, leak.items)))


def _comes_with_any_error(leak: Leak, case: Case) -> bool:
    """torch's workers leave their sockets then, which would fail each script that raises."""
    is_about_storage = case.terms.has_own_loop and case.history.faulty_file
    return bool(is_about_storage) and all(item.startswith("$TMPDIR/pymp-") for item in leak.items)


def check(case: Case) -> Iterator[Finding]:
    in_run = case.history.before(Exit).of(Leak)
    for leak in case.history.of(Leak):
        if _is_usual(leak, case) or _comes_with_any_error(leak, case):
            continue
        detail = when = "after the loop" if leak in in_run else "after the trainer ended"
        if leak.kind in ("temp files", "shared memory"):
            first = generalise(min(leak.items, default=""))
            detail = f"({'/'.join(first.split('/')[: 3 if '/dev/shm/' in first else 2])})"
        summary = f"{leak.kind}: {leak.count} left {when}"
        yield Finding(Outcome.LEAK, summary, leak.items, leak.kind, detail=detail)
