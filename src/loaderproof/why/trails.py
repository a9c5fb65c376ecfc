"""A trail leads from a thread, through all that it waits for, to the one that holds them up."""

import dataclasses
import enum
from collections.abc import Iterable
from typing import NamedTuple

from loaderproof.why.watched import Process, Thread


class Outlook(enum.IntEnum):
    WORKING = enum.auto()
    MAY_END = enum.auto()  # not seen to work, but there is a sign that it will go on by itself
    UNSURE = enum.auto()
    OVERDUE = enum.auto()  # it could still go on, but has not for too long
    HOPELESS = enum.auto()


class Cause(enum.Enum):
    """The values are part of the JSON."""

    FILE = "file"
    PIPE = "pipe"
    SOCKET = "socket"
    FILE_LOCK = "file-lock"
    SHARED_LOCK = "shared-lock"
    THREAD = "thread"
    CHILD = "child"
    DEADLOCK = "deadlock"
    INHERITED_LOCK = "inherited-lock"
    DROPPED_THREAD = "dropped-thread"
    STOPPED = "stopped"
    DEAD = "dead"
    LOST_BATCH = "lost-batch"
    NOT_EXITING = "not-exiting"
    SPINNING = "spinning"
    SLEEPING = "sleeping"
    POLLING = "polling"
    WORKING = "working"  # on one sample or one step
    LOADING = "loading"  # one batch after another
    COLLECTIVE = "collective"
    UNKNOWN = "unknown"


class Link(NamedTuple):
    process: Process
    thread: Thread | None  # None if the process is dead
    cause: Cause  # of this thread's own wait
    seconds: float = 0  # for which that is known to have lasted
    target: str = ""
    is_repeat: bool = False  # the trail has come back to this thread


@dataclasses.dataclass(frozen=True)
class Trail:
    links: tuple[Link, ...]
    outlook: Outlook
    cause: Cause
    overdue_after: float = 0  # seconds; 0 if no length of time would decide it

    @classmethod
    def at(cls, link: Link, outlook: Outlook, overdue_after: float = 0) -> "Trail":
        if overdue_after and link.seconds >= overdue_after:
            outlook = Outlook.OVERDUE
        return cls((link,), outlook, link.cause, overdue_after)

    def after(self, link: Link) -> "Trail":
        return dataclasses.replace(self, links=(link, *self.links))

    def with_outlook(self, outlook: Outlook) -> "Trail":
        return dataclasses.replace(self, outlook=outlook, overdue_after=0)


def mildest(trails: Iterable[Trail]) -> Trail | None:
    """Of several, any one of which could end a wait."""
    return min(
        trails, key=lambda t: (t.outlook, bool(t.overdue_after), t.links[0].is_repeat), default=None
    )
