"""A diagnosis as lines of text. All that a job could have chosen in them is escaped."""

import itertools

from loaderproof.messages import duration, one_line
from loaderproof.why.diagnosis import Diagnosis, Line, Party

_HEADINGS = {"stuck": "Stuck", "progress": "Making progress", "unknown": "Can't tell"}
_RELATIONS = {"file-lock": "holds it", "pipe": "has the other end", "socket": "has the other end"}


def _name(party: Party) -> str:
    if party.role == "trainer":
        name = "the trainer" if party.rank is None else f"rank {party.rank}"
    elif party.role == "worker":
        name = "a worker" if party.worker is None else f"worker {party.worker}"
    else:
        name = f"'{party.program}'"
    if party.thread not in (None, party.pid):
        return f"thread {party.thread} of {name}"
    return f"{name} (pid {party.pid})"


def _where(line: Line) -> str:
    return f"in {line.function} ({line.file}:{line.line})"


def _sentence(party: Party, waiter: Party | None = None, *, is_timed: bool = False) -> list[str]:
    is_counterpart = waiter and waiter.pid != party.pid and not waiter.phase.endswith("batch")
    relation = _RELATIONS.get(waiter.cause) if waiter and is_counterpart else None
    text = f"{relation}, and {party.text}" if relation else party.text
    so_far = f" ({duration(party.seconds)} so far)" if is_timed and party.seconds else ""
    files = [f"  It has open: {', '.join(party.open_files)}"] if party.open_files else []
    return [f"{_name(party)} {text}{so_far}.", *(f"  {_where(f)}" for f in party.frames), *files]


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def _chain(diagnosis: Diagnosis) -> list[str]:
    lines = []
    for waiter, party in itertools.pairwise([None, *diagnosis.chain]):
        assert party
        is_in_loader = party.phase == "waiting for a batch" and party is not diagnosis.chain[-1]
        is_guess = party.phase == "unknown" and party.role == "trainer" and len(diagnosis.chain) > 1
        is_timed = not (is_in_loader or is_guess) and diagnosis.verdict != "progress"
        is_brief = is_in_loader or party.cause == "loading"
        lines += _sentence(party, waiter, is_timed=is_timed)[: 1 if is_brief else None]
    return lines


def _ranks(diagnosis: Diagnosis) -> list[str]:
    first, waiting = diagnosis.chain[0], diagnosis.in_collective
    if not waiting or first.cause == "collective":
        return [line for party in waiting for line in _sentence(party, is_timed=True)]
    names = ", ".join(f"pid {p.pid}" if p.rank is None else str(p.rank) for p in waiting)
    subject = f"rank {names} waits" if len(waiting) == 1 else f"ranks {names} wait"
    return [f"{subject} in a collective for {_name(first)}."]


def _time(diagnosis: Diagnosis) -> list[str]:
    if (share := diagnosis.waiting_share) is None:
        return []
    looks = f"{diagnosis.looks} looks in {duration(diagnosis.watched_seconds)}"
    lines = [f"The trainer waits for data about {share:.0%} of the time ({looks})."]
    lines += ["Those that load spend their time:"] * bool(diagnosis.worker_time)
    for part in diagnosis.worker_time:
        lines.append(
            f"  {part.share:4.0%} {part.activity} {_where(part.frame) if part.frame else ''}"
        )
    return [line.rstrip() for line in lines]


def _facts(diagnosis: Diagnosis) -> list[str]:
    return [*_ranks(diagnosis), *_chain(diagnosis)]


def _joined(lines: list[str]) -> str:
    return "\n".join(_capital(one_line(line)) for line in lines)


def cause_of_hang(diagnosis: Diagnosis) -> str:
    """For a caller that has its own verdict, and will end the job."""
    return _joined(_facts(diagnosis))


def tell(diagnosis: Diagnosis) -> str:
    first, *lines = _facts(diagnosis)
    if diagnosis.verdict == "progress":
        lines += _time(diagnosis)
    elif limit := diagnosis.overdue_after:
        lines.append(f"It may only be slow. After {duration(limit)} of this it counts as stuck.")
    elif diagnosis.verdict == "unknown":
        lines.append(f"No batch was seen in {duration(diagnosis.watched_seconds)}; it may be slow.")
    lines += [f"Try: {diagnosis.advice}"] * bool(diagnosis.advice) + list(diagnosis.unreadable)
    return _joined([f"{_HEADINGS[diagnosis.verdict]}: {first}", *lines])
