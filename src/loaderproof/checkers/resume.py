"""A training that is ended and started again makes the steps that an unbroken one makes.

It may begin at any step that it had reached, since redoing those after its checkpoint is right.
"""

import collections
from collections.abc import Iterator, Sequence

from loaderproof.checkers.abort import LAST_WORDS
from loaderproof.checkers.case import Case
from loaderproof.model.events import EpochBegan, Fault, Stall, Update
from loaderproof.model.history import History
from loaderproof.model.verdict import Finding, Outcome

RESTART_LINE = "\n[started again]\n"  # in stderr, between two runs


def _by_rank(history: History) -> dict[str, list[Update]]:
    found = collections.defaultdict(list)
    for update in history.of(Update):
        found[update.rank].append(update)
    return found


def _agreeing(ours: Sequence[Update], theirs: Sequence[Update]) -> int:
    """For how many steps the two have the same result.

    The inputs only explain a difference. They may include a validation's, which trains nothing.
    """
    pairs = enumerate(zip(ours, theirs, strict=False))
    differing = (n for n, (a, b) in pairs if a.weights != b.weights)
    return next(differing, min(len(ours), len(theirs)))


def first_difference(one: History, other: History) -> str | None:
    """Between two unbroken runs."""
    others = _by_rank(other)
    for rank, ours in _by_rank(one).items():
        theirs = others[rank]
        if (at := _agreeing(ours, theirs)) < min(len(ours), len(theirs)):
            what = "the data" if ours[at].data != theirs[at].data else "the weights"
            return f"at step {at + 1}, in {what}"
        if len(ours) != len(theirs):
            return f"one makes {len(ours)} steps, and one {len(theirs)}"
    return None


def _samples(updates: Sequence[Update]) -> collections.Counter[str]:
    return collections.Counter(sample for update in updates for sample in update.samples)


def epoch_edges(history: History, pid: int) -> list[int]:
    """After how many steps of that process a new epoch began."""
    steps, edges = 0, set()
    for event in (each for each in history.events if each.pid == pid):
        steps += isinstance(event, Update)
        if isinstance(event, EpochBegan):
            edges.add(steps)
    return sorted(edges - {0, steps})


def _other_data(
    ours: Sequence[Update], expected: Sequence[Update], start: int, ends: tuple[int, int]
) -> tuple[str, str]:
    """``ours`` stands in place of ``expected[start:]``.

    It must have every sample up to the first of ``ends``, and may have those up to the second.
    """
    got, known = _samples(ours), _samples(expected)
    if foreign := sum(count for sample, count in got.items() if sample not in known):
        advice = "their random transforms differ, or they are other samples"
        return "changed", f"{foreign} samples are none that the unbroken run had: {advice}"
    needed, allowed = (_samples(expected[start:end]) for end in ends)
    extra, missing = (got - allowed).total(), (needed - got).total()
    if extra:
        skipped = f", and {missing} were skipped" if missing else ""
        return "repeated", f"{extra} samples were trained on again{skipped}"
    if missing:
        return "lost", f"{missing} samples were skipped"
    if [s for u in ours for s in u.samples] == [s for u in expected[start:] for s in u.samples][
        : got.total()
    ]:
        return "changed", "the samples are the same, but their targets or other inputs are not"
    return "reordered", "the same samples come in another order"


def _other_state(ours: Update, expected: Update) -> tuple[str, str]:
    if ours.weights_before != expected.weights_before:
        return "model", "the data is the same, but the model's weights were not restored"
    if ours.optimizer_before != expected.optimizer_before:
        return (
            "optimizer",
            "the data is the same, but the optimizer's state or learning rate is not",
        )
    if ours.generators != expected.generators:
        return (
            "generator",
            "the data is the same, but torch's random generator is not, as dropout needs",
        )
    causes = "a buffer, a loss scale, accumulated gradients, or Python's or NumPy's generator"
    return (
        "model",
        f"the data, weights and optimizer are the same, but the result is not: look for {causes}",
    )


def _start_of(ours: Sequence[Update], expected: Sequence[Update], reached: int) -> int:
    """How many steps lie behind the checkpoint that a run has resumed from."""

    def likeness(start: int) -> tuple[object, ...]:
        same_weights = ours[0].weights_before == expected[start].weights_before
        same_data = ours[0].data == expected[start].data
        # A model that was never loaded has its first weights, but goes on with later data.
        return (
            _agreeing(ours, expected[start:]),
            same_weights and ours[0].weights_before != expected[0].weights_before,
            same_data,
            same_weights,
            start,
        )

    return max(range(min(reached + 1, len(expected))), key=likeness)


def _judge_rank(case: Case, rank: str, expected: list[Update]) -> Iterator[Finding]:
    runs, reached = case.history.runs(), 0
    where = f" of rank {rank}" if rank else ""
    for number, run in enumerate(runs):
        ours, is_whole = _by_rank(run)[rank], run.status == 0 and not run.has(Fault)
        start = _start_of(ours, expected, reached) if ours else reached
        same = _agreeing(ours, expected[start:])
        at = start + same
        if same == len(ours) and (at == len(expected) or not is_whole):
            is_torn = any(fault.is_in_write for fault in runs[number - 1].of(Fault))
            if number and ours and start == 0 and not is_torn:
                advice = "if resuming needs other arguments, give them with --again"
                yield Finding(Outcome.UNKNOWN, f"it began anew, and used no checkpoint; {advice}")
            reached = at
            continue
        if number == 0:
            yield Finding(Outcome.UNKNOWN, f"step {at + 1}{where} differs before any fault")
            return
        if same == len(ours):
            kind, text = "lost", f"it ends after {at} of {len(expected)} steps, and skips the rest"
        elif at < len(expected) and ours[same].data == expected[at].data:
            kind, text = _other_state(ours[same], expected[at])
        else:
            # A run that was cut short is held only to the epochs that it went through.
            edges = [0, *epoch_edges(case.controls[0], expected[0].pid), len(expected)]
            stop = len(expected) if is_whole else min(start + len(ours), len(expected))
            ends = max(e for e in edges if e <= stop), min(e for e in edges if e >= stop)
            kind, text = _other_data(ours[same:], expected, at, ends)
        evidence = (
            f"It was ended after step {reached} of {len(expected)}, and resumed after {start}.",
            f"It then made {len(ours)} steps.",
        )
        yield Finding(
            Outcome.WRONG_DATA, f"{kind}: from step {at + 1}{where} on, {text}", evidence, kind
        )
        return


def check(case: Case) -> Iterator[Finding]:
    runs = case.history.runs()
    if len(runs) < 2:
        return
    for rank, expected in sorted(_by_rank(case.controls[0]).items()):
        if found := list(_judge_rank(case, rank, expected)):
            yield from found
            break
    last = runs[-1]
    if last.status and not last.has(Fault, Stall):
        words = LAST_WORDS.findall(case.history.stderr.rpartition(RESTART_LINE)[2])
        errors = [
            text for text, name in words if not name.endswith("ChildFailedError")
        ]  # torchrun's
        cause = errors[-1][:300] if errors else f"status {last.status}"
        if last.has(Update):
            yield Finding(Outcome.ABORT, f"it resumed, and then failed: {cause}", kind="exit")
        else:
            yield Finding(
                Outcome.DAMAGE, f"checkpoint: it would not load: {cause}", kind="checkpoint"
            )
