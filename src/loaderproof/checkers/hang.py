"""The trainer stopped making progress for good, or something came right only after a delay."""

import itertools
import re
from collections.abc import Iterator

from loaderproof.checkers.case import Case
from loaderproof.model import bounds
from loaderproof.model.events import Exiting, Late, Stall
from loaderproof.model.verdict import Finding, Outcome

GOALS = {"exit": "exit", "done": "get past the loader"}
_JITTER_SECONDS = 1  # by which a program's usual delay may vary
_FRAME = re.compile(r'File "(.*)", line \d+ in (.*)')
_OURS = r"^<|/loaderproof/(harness/|faults/|model/)"
_NOT_THE_SUBJECTS = re.compile(rf"/python3[.\d]*t?/(?!.*-packages)|{_OURS}")
_SAYS_NOTHING = re.compile(rf"/(threading|selectors)\.py$|{_OURS}")


def _grace(stall: Stall) -> float:
    """The idle seconds from slow to hung."""
    bound = bounds.hang_seconds(stall.workers)
    if stall.goal in GOALS:
        return max(bound - stall.prompt, bounds.PROMPT_SECONDS)
    return bound - bounds.PROMPT_SECONDS if stall.goal == "progress" else 0


def is_hang(stall: Stall) -> bool:
    """The keeper asks this too, to learn when it can stop waiting."""
    is_overdue = bounds.has_passed(
        stall.idle, stall.wall, stall.prompt, _grace(stall), stall.allowance
    )
    return is_overdue or stall.retries > bounds.MAX_RETRIES


def describe(stall: Stall) -> str:
    if stall.retries > bounds.MAX_RETRIES:
        return f"a sample that always fails was tried more than {bounds.MAX_RETRIES} times"
    if stall.goal in GOALS:
        return f"the trainer did not {GOALS[stall.goal]} within {stall.prompt + _grace(stall):g} s"
    return f"no progress for {stall.prompt + _grace(stall):.0f} s"


def _where_stuck(stall: Stall) -> str:
    trainer = next((stack for stack in stall.stacks if stack.startswith("trainer")), "")
    threads = [_FRAME.findall(thread) for thread in re.split(r"(?i)thread 0x", trainer)]
    # The thread that drives the loop shows the probe's frames below the subject's.
    threads.sort(key=lambda frames: "/harness/probe/" not in str(frames))
    # A finaliser of the standard library's can hang with no frame of the subject's around it.
    for passed_over in (_NOT_THE_SUBJECTS, _SAYS_NOTHING):
        for path, function in itertools.chain.from_iterable(threads):
            if not passed_over.search(path):
                return f"in {function}"
    return f"before {stall.goal}"


def check(case: Case) -> Iterator[Finding]:
    for stall in case.history.of(Stall)[:1]:
        at_exit = " at exit" if case.history.of(Exiting) else ""
        if is_hang(stall):
            summary = stall.text + (at_exit if stall.goal == "progress" else "")
            evidence = tuple(filter(None, (stall.why, *stall.stacks)))
            yield Finding(Outcome.HANG, summary, evidence, detail=_where_stuck(stall) + at_exit)
        else:  # it was recorded under a shorter bound
            yield Finding(Outcome.UNKNOWN, f"the wait was given up after {stall.idle:.1f} s")
        return
    usual = [late.idle for run in case.usual for late in run.of(Late)]
    least = max(usual, default=0) + _JITTER_SECONDS if case.usual else 0
    if delays := [late for late in case.history.of(Late) if late.idle > least]:
        longest = max(delays, key=lambda late: late.idle)
        yield Finding(Outcome.SLOW, longest.text, seconds=longest.idle, detail=longest.goal)
