"""What can happen in a trial.

A ``text`` is for people to read. No checker depends on our wording of one. A class's name is its
type in stored files, so renaming one needs a migration.
"""

from dataclasses import dataclass
from typing import Literal

from loaderproof.model import plain

# What the trainer is waited for: to import the subject, to do anything at all, to get past the
# loader, to exit, or to tidy up.
Goal = Literal["import", "progress", "done", "exit", "tidy"]


@dataclass(frozen=True, kw_only=True)
class Event:
    pid: int = 0
    time: float = 0  # seconds since the trial began


@dataclass(frozen=True)
class Note(Event):
    text: str = ""


plain.store_with_type(Event)

# From inside the trial.


class Ready(Event):
    """The subject is imported."""


@dataclass(frozen=True)
class WorkerStarted(Event):
    """This process fetches samples."""

    number: int | None = None  # its id, if its loader gives it one
    is_torchs: bool = False  # it runs the loop of torch's own workers


@dataclass(frozen=True)
class ThreadLeft(Event):
    """A thread of Python's that has begun during the loop, and still runs as that ends."""

    thread: int
    name: str
    stack: str


@dataclass(frozen=True)
class OwnChild(Event):
    child: int  # a process of the workload's own, and not of the subject's


@dataclass(frozen=True)
class EpochBegan(Event):
    handles_interrupt: bool = False  # the program has its own handler for SIGINT
    batches: int = 0  # in this epoch of a command's, if that is known


@dataclass(frozen=True)
class Batch(Event):
    indices: tuple[int, ...] = ()  # of its samples, unless the dataset is a command's own
    digest: str = ""  # of all in it that the indices don't determine
    stream: str = ""  # which of a command's iterators gave it


@dataclass(frozen=True)
class HiddenState(Event):
    digest: str  # of what, in the last batch, depends on state that no loader can see


@dataclass(frozen=True)
class EpochEnded(Event):
    stream: str = ""


@dataclass(frozen=True)
class BadData(Note):
    kind: Literal["corrupt", "overwritten"] = "corrupt"


class BadLayout(Note):
    """The values are right, but not laid out as torch's loader does."""


class Reading(Event):
    """The monitor has returned."""


class Saving(Event):
    """The trainer begins to write a checkpoint."""


class Saved(Event):
    """It has finished."""


class Log(Note):
    """What the subject has said through logging or warnings."""


@dataclass(frozen=True)
class Error(Note):
    exception: str = ""  # the name of its type
    traceback: str = ""


class Interrupted(Event):
    """KeyboardInterrupt has reached the trainer."""


class Done(Event):
    """The loop is over."""


class Exiting(Event):
    """The interpreter begins to exit."""


@dataclass(frozen=True)
class Sites(Event):
    visits: dict[str, int]  # for each place at which a sweep could inject


@dataclass(frozen=True)
class Seen(Event):
    program: int  # its position in the schedule
    moment: str
    facts: tuple[str, ...]  # see ``model.observation``


@dataclass(frozen=True)
class Update(Event):
    """A step of an optimizer's. Each string is a digest."""

    rank: str
    samples: tuple[str, ...]  # each row of what the model was given for it
    data: str  # all that the model was given
    weights_before: str
    optimizer_before: str
    generators: str
    weights: str  # with the model's buffers


@dataclass(frozen=True)
class Checkpoint(Event):
    """The program has written binary files into its folder since its last step."""

    size: int  # of the largest


# About faults.


@dataclass(frozen=True)
class Access(Event):
    """One of the first uses that a program makes of its data, in a run with no fault."""

    source: str  # the file, folder or server that the user has named
    how: Literal["read", "write", "connect"]
    file: str = ""
    offset: int = 0


@dataclass(frozen=True)
class FileLeft(Event):
    """What there is in the end of a file that was written to."""

    file: str
    size: int


@dataclass(frozen=True)
class Fault(Note):
    victims: tuple[int, ...] = ()
    signal: str = ""  # if it is a single signal
    target: str = ""  # of that signal
    message: str = ""  # if it is an error of the dataset's, which must reach the trainer
    is_in_write: bool = False  # it has cut a checkpoint short
    file: str = ""  # or the URL, if it is a fault of storage


class Hit(Event):
    """The last fault was the schedule's pinpoint, or one that lay in wait for a system call."""


@dataclass(frozen=True)
class Released(Event):
    workers: tuple[int, ...]  # whose samples were stuck, and now go on


@dataclass(frozen=True)
class Missed(Note):  # a fault did not land
    traceback: str = ""


class Unavailable(Note):
    """This machine does not allow the fault."""


class Absent(Note):
    """The subject lacks the fault's target."""


@dataclass(frozen=True)
class Expected(Event):
    goal: Goal
    seconds: float  # from now, after which the trainer is late


# From the keeper.


class Restarted(Event):
    """The program is started again, in the folder that its last run has left."""


@dataclass(frozen=True)
class Late(Note):  # something came right, but not promptly
    goal: Goal = "progress"
    idle: float = 0


@dataclass(frozen=True)
class Stall(Note):
    """A wait on which the keeper gave up. ``checkers.hang`` decides whether it is a hang."""

    goal: Goal = "progress"
    idle: float = 0  # the seconds of it in which no thread of the trial wanted a core
    wall: float = 0
    prompt: float = 0  # the idle seconds that would not even have been slow
    allowance: float = 0  # the busy seconds that work can explain, from the measured floor
    workers: int = 0
    retries: int = 0  # of one failing sample, since the last batch
    stacks: tuple[str, ...] = ()  # one for each process
    cause: str = ""  # as ``loaderproof why --json`` would name it
    why: str = ""  # and its words


@dataclass(frozen=True)
class Leak(Event):
    kind: str
    count: int
    items: tuple[str, ...] = ()  # the first few


@dataclass(frozen=True)
class Damage(Note):  # a habit's unfinished work
    kind: str = ""
    owner: int = 0


class Limit(Note):
    """The trial was ended at a limit of the harness's."""


@dataclass(frozen=True)
class Cut(Event):
    size: int  # the bytes of stderr that were scanned and not kept


@dataclass(frozen=True)
class Exit(Event):
    status: int  # the trainer's, negative for a signal
