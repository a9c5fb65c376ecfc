"""Watches a job, follows each trainer's waits, and makes one diagnosis of it all."""

import collections
import time

from loaderproof.linux.procfs import ProcFS, Stat
from loaderproof.why import access, places, wording
from loaderproof.why.diagnosis import Diagnosis, Line, Party, Share, Verdict
from loaderproof.why.following import Follower
from loaderproof.why.frames import Frame
from loaderproof.why.places import Phase, Place
from loaderproof.why.trails import Cause, Link, Outlook, Trail
from loaderproof.why.watched import Process
from loaderproof.why.watching import Watch

WATCH_SECONDS, PATIENCE_SECONDS = 4.0, 30.0
_MAX_SHARES, _MAX_OPEN_FILES = 4, 5
_VERDICTS: dict[Outlook, Verdict] = {
    Outlook.WORKING: "progress",
    Outlook.OVERDUE: "stuck",
    Outlook.HOPELESS: "stuck",
}


class NoJobError(Exception):
    """There is no trainer to speak of."""


def _trails(watch: Watch, follower: Follower) -> list[Trail]:
    return [follower.follow(trainer.main) for trainer in watch.of_role("trainer") if trainer.main]


def _observe(watch: Watch, seconds: float, patience: float) -> None:
    watch.look_at_all()
    began = time.monotonic()
    while watch.of_role("trainer") and watch.seconds < seconds:
        follower = Follower(watch, patience)
        _trails(watch, follower)
        watch.pause()
        watch.seconds = time.monotonic() - began
        watch.look_at_some(follower.suspects)
    if not all(trainer.has_taken_a_batch for trainer in watch.of_role("trainer")):
        watch.look_at_all()


def _choose(trails: list[Trail]) -> tuple[Trail, list[Link]]:
    """The trail that decides, and the ranks that wait for it in a collective."""
    trainers = {trail: trail.links[0].process for trail in trails}
    if any(trainer.is_rank and trainer.has_taken_a_batch for trainer in trainers.values()):
        # A rank may wait for as long as it likes while the others train.
        trails = [t for t in trails if t.outlook in (Outlook.WORKING, Outlook.HOPELESS)]
    waiting = [trail for trail in trails if trail.links[0].cause is Cause.COLLECTIVE]
    if others := [trail for trail in trails if trail not in waiting]:
        return max(others, key=lambda trail: trail.outlook), [t.links[0] for t in waiting]
    trail = min(waiting, key=lambda trail: trail.outlook)
    ranks = max(trainers[trail].program.world_size or 0 for trail in waiting)
    if ranks != len(waiting):  # the one that they wait for may be at work on another machine
        trail = trail.with_outlook(Outlook.UNSURE)
    return trail, [other.links[0] for other in waiting if other is not trail]


def _line(proc: ProcFS, process: Process, frame: Frame) -> Line:
    folder = (proc.link(f"{process.pid}/cwd") or "").rstrip("/")
    file = frame.file.removeprefix(f"{folder}/") if folder else frame.file
    return Line(frame.function, file, frame.line)


def _open_files(proc: ProcFS, process: Process) -> tuple[str, ...]:
    """The newest first."""
    numbers = sorted((n for n in proc.numbers(f"{process.pid}/fd") or () if n > 2), reverse=True)
    links = (proc.link(f"{process.pid}/fd/{number}") or "" for number in numbers)
    files = [to for to in links if to[:1] == "/" and not to.startswith(("/dev/", "/memfd:"))]
    files = [file for file in files if not file.endswith(" (deleted)")]
    return tuple(dict.fromkeys(files))[:_MAX_OPEN_FILES]


def _party(proc: ProcFS, link: Link, following: Link | None = None) -> Party:
    process, thread = link.process, link.thread
    place = thread.place if thread else Place()
    batch = None if place.is_ours and process.role == "worker" else place.batch
    if following and following.thread and not place.is_ours and place.phase is Phase.WAITING:
        is_awaited = following.process.worker == place.awaited and places.polls_queue(place)
        batch = following.thread.place.batch if is_awaited else None
    frames = () if link.is_repeat else places.telling_frames(place.frames)
    is_unseen = link.cause in (Cause.FILE, Cause.PIPE) and not (thread and thread.block.link)
    return Party(
        pid=process.pid,
        thread=thread.id if thread else None,
        role=process.role,
        program=process.program.title or process.stat.name,
        rank=process.program.rank if process.role == "trainer" else None,
        worker=process.worker if process.role == "worker" else None,
        phase=place.phase.value,
        batch=batch,
        sample=place.sample or None,
        cause=link.cause.value,
        target=link.target or None,
        seconds=round(link.seconds, 1),
        has_gil=bool(thread and thread.has_gil),
        text=wording.doing(link, following, batch),
        frames=tuple(_line(proc, process, frame) for frame in frames),
        open_files=_open_files(proc, process) if is_unseen else (),
    )


def _worker_time(watch: Watch, trainer: Process) -> tuple[Share, ...]:
    """Each worker weighs the same, however often it was looked at."""
    loading = [worker.main for worker in watch.workers_of(trainer) if worker.main]
    threads = [t for t in loading or trainer.threads.values() if t.places]
    shares: dict[tuple[str, Line | None], float] = collections.defaultdict(float)
    for thread in threads:
        looks = [look for look in thread.looks if look.place.phase is not Phase.UNKNOWN]
        for look in looks:
            if loading or look.place.phase is Phase.LOADING:
                frames = places.telling_frames(look.place.frames)
                line = _line(watch.proc, thread.process, frames[-1]) if frames else None
                is_idle = look.place.phase is Phase.IDLE
                activity = "waiting for work" if is_idle else wording.activity(look.block)
                shares[activity, line] += 1 / len(looks)
    ranked = sorted(shares.items(), key=lambda item: -item[1])[:_MAX_SHARES]
    return tuple(Share(round(weight / sum(shares.values()), 2), *key) for key, weight in ranked)


def _conclude(watch: Watch, patience: float, asked: int) -> Diagnosis:
    proc = watch.proc
    if not (trails := _trails(watch, Follower(watch, patience))):
        raise NoJobError(f"process {asked} is not part of a running Python job, or that has ended")
    trail, waiting = _choose(trails)
    trainer, verdict = trail.links[0].process, _VERDICTS.get(trail.outlook, "unknown")
    assert trainer.main
    phases = [place.phase for place in trainer.main.places]
    share = sum(phase in places.FOR_DATA for phase in phases) / len(phases) if phases else None
    links = [*trail.links, None]
    unread = (access.explain(proc, link.process, asked) for link in trail.links)
    return Diagnosis(
        verdict=verdict,
        cause=trail.cause.value,
        watched_seconds=round(watch.seconds, 1),
        chain=tuple(_party(proc, link, links[n + 1]) for n, link in enumerate(trail.links)),
        in_collective=tuple(_party(proc, link) for link in waiting),
        overdue_after=trail.overdue_after or None if verdict == "unknown" else None,
        looks=len(phases),
        waiting_share=None if share is None else round(share, 2),
        worker_time=_worker_time(watch, trainer) if verdict == "progress" else (),
        advice="" if verdict == "progress" else wording.advice(trail),
        unreadable=tuple(filter(None, unread))[:1],
    )


def diagnose(
    proc: ProcFS,
    root: Stat,
    *,
    seconds: float = WATCH_SECONDS,
    patience: float = PATIENCE_SECONDS,
    trainer: int | None = None,
) -> Diagnosis:
    """``root`` is the job's topmost process."""
    watch = Watch(proc, root, trainer)
    _observe(watch, seconds, patience)
    return _conclude(watch, patience, root.pid)
