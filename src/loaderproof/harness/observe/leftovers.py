"""Looks for what a subject has left behind, after its loop and again after the trainer."""

from collections.abc import Callable

from loaderproof.harness.job import TrialJob
from loaderproof.harness.observe import census
from loaderproof.model import bounds, events

_MAX_ITEMS = 50
# So many files are a leak even if exit removes them: a long run would fill the disk first.
_PILE = 100


class Leftovers:
    """``linger`` is how long tidying up may take before it is slow."""

    def __init__(self, job: TrialJob, linger: float) -> None:
        self._job = job
        self._tree = job.tree
        self._linger = linger
        self._baseline: census.Census | None = None
        self._standing: set[tuple[int, int]] = set()  # the processes that the warm-up left
        self._recorded: set[str] = set()

    def take_baseline(self, probe_pipe: int | None) -> None:
        self._baseline = census.take(self._tree, self._job.sandbox, probe_pipe)
        self._standing = {stat.identity for stat in self._tree.everyone()}

    def after_loop(self, probe_pipe: int | None) -> None:
        """A few files are left for later, since Python and torch remove many of theirs at exit."""
        if (baseline := self._baseline) is None:
            return

        def look() -> census.Census:
            now = census.take(self._tree, self._job.sandbox, probe_pipe)
            # One that a fault has killed is still one entry of the process table, as before.
            everyone = self._tree.everyone()
            old = {self._tree.describe(s) for s in everyone if s.identity in self._standing}
            now["zombies"] = [zombie for zombie in now["zombies"] if zombie not in old]
            grown = census.growth({**baseline, "zombies": []}, now)
            return {
                kind: items
                for kind, items in grown.items()
                if len(items) >= _PILE or not all(map(census.is_file, items))
            }

        self._wait(look, "the loop")

    def after_trainer(self) -> None:
        def look() -> census.Census:
            now = census.growth({}, census.take(self._tree, self._job.sandbox))
            return {kind: items for kind, items in now.items() if kind not in self._recorded}

        self._wait(look, "the trainer")

    def _could_be_tidied(self, waited: float) -> bool:
        """Past the linger, that takes a process of the subject's or a thread of the trainer's."""
        tree = self._tree
        if waited <= self._linger:
            return bool(tree.everyone())
        threads = tree.threads_of(tree.trainer or 0) if tree.trainer_status is None else []
        return len(threads) > 1 or any(not stat.is_zombie for stat in tree.of_subject())

    def _wait(self, look: Callable[[], census.Census], after: str) -> None:
        job = self._job
        began = job.clock.now
        leaks: census.Census = {}
        last_seen: dict[str, float] = {}  # for each kind, in idle seconds

        def is_settled() -> bool:
            nonlocal leaks
            waited = job.clock.now.idle - began.idle
            is_final = not self._could_be_tidied(waited)  # asked first, so that a look follows it
            leaks = look()
            last_seen.update(dict.fromkeys(leaks, waited))
            return is_final or not leaks

        grace = max(bounds.LEAK_SECONDS - self._linger, 0)
        job.wait_until(is_settled, self._linger, grace)
        for kind, items in leaks.items():
            self._recorded.add(kind)
            job.record(events.Leak(kind, len(items), tuple(items[:_MAX_ITEMS])))
        late = {k: idle for k, idle in last_seen.items() if idle > self._linger and k not in leaks}
        if late:
            waited = max(late.values())
            text = f"{' and '.join(late)} stayed for {waited:.1f} s after {after}"
            job.record(events.Late(f"{text}; {self._linger:g} s is prompt", "tidy", waited))
