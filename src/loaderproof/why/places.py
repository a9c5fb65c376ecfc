"""What a stack means. All that ``why`` knows of torch's, torchdata's and our own code is here."""

import dataclasses
import enum
import re
from collections.abc import Sequence

from loaderproof.why.frames import Frame


class Phase(enum.Enum):
    OWN_CODE = "own code"
    WAITING = "waiting for a batch"
    CLOSING = "ending its workers"
    IN_LOADER = "in the loader"  # otherwise: in the sampler, or starting workers
    COLLECTIVE = "in a collective"
    BACKWARD = "in backward"  # where DistributedDataParallel waits for the other ranks
    LOADING = "loading"
    IDLE = "waiting for work"
    FEEDING = "sending"  # a thread of multiprocessing's that empties a queue
    SERVING = "serving"  # it only forks workers, or hands descriptors over
    UNKNOWN = "unknown"


FOR_DATA = (Phase.WAITING, Phase.CLOSING, Phase.IN_LOADER, Phase.LOADING)


@dataclasses.dataclass(frozen=True)
class Place:
    phase: Phase = Phase.UNKNOWN
    worker: int | None = None  # the id of the worker whose loop this is
    awaited: int | None = None  # the id of the worker that it waits for
    batch: int | None = None
    sample: str = ""  # the index; a list of them if the dataset takes a whole batch
    turn: int | None = None  # at most so many samples of the batch have been begun
    since: int | None = None  # when our loader began to wait for it, on the monotonic clock
    is_ours: bool = False
    lock_file: str = ""  # which the filelock package polls
    frames: tuple[Frame, ...] = ()  # without variables, and without those from before a fork
    # Hashes, which show that something has changed and not what.
    collected: int = 0
    variables: int = 0

    @property
    def values(self) -> object:
        return self.phase, self.awaited, self.batch, self.since, self.sample, self.lock_file


_THEIR_LOADER = r"(torch/utils/data/dataloader|stateful_dataloader/stateful_dataloader)\.py "
_THEIR_WORKER = re.compile(
    r"(torch/utils/data/_utils|stateful_dataloader)/worker\.py _worker_loop$"
)
_OURS = "loaderproof/loader/"
_OUR_WORKER = re.compile(_OURS + r"worker/main\.py run$")
_FORKED_HERE = re.compile(
    rf"multiprocessing/process\.py _bootstrap$|{_OURS}launch/forking\.py serve$"
)
_FETCH = re.compile(
    rf"torch/utils/data/_utils/fetch\.py fetch$|{_OURS}worker/(fetching|stream_source)\.py _?fetch$"
)
_ONE_SAMPLE = re.compile(
    rf"torch/utils/data/(_utils/fetch|dataset)\.py (fetch|__getitems__|<listcomp>)$"
    rf"|{_OURS}worker/fetching\.py (fetch|_fetch_one)$"
)
_FORK_SERVER = re.compile(r"multiprocessing/forkserver\.py main$")
_ORDER = re.compile(_OURS + r"worker/main\.py _serve_one$")
_OUR_WAIT = re.compile(_OURS + r"trainer/engine\.py _run_until$")
_THEIR_WAIT = re.compile(_THEIR_LOADER + "_next_data$")
_FILELOCK = re.compile(r"/filelock/.*\.py ")
# A frame anywhere in the stack decides, the first of these ahead of the others.
_PHASES = {
    Phase.FEEDING: r"multiprocessing/queues\.py _feed$",
    Phase.SERVING: r"multiprocessing/(resource_sharer\.py _serve|resource_tracker\.py main)$"
    rf"|{_OURS}launch/forking\.py serve$",
    Phase.LOADING: _FETCH.pattern,
    Phase.WAITING: rf"{_THEIR_LOADER}_get_data$|{_OUR_WAIT.pattern}",
    Phase.CLOSING: rf"{_THEIR_LOADER}_shutdown_workers$|{_OURS}trainer/shutdown\.py ",
    Phase.IN_LOADER: rf"{_THEIR_LOADER}|{_OURS}trainer/(iterator|engine)\.py ",
}
_OF_DISTRIBUTED = "distributed_c10d|rendezvous|utils|_functional_collectives"
# Only the innermost frame outside the standard library decides.
_INNERMOST_PHASES = {
    Phase.COLLECTIVE: rf"/torch/(distributed/({_OF_DISTRIBUTED})|nn/parallel/distributed)\.py ",
    Phase.BACKWARD: r"/torch/autograd/\w+\.py (_engine_run_)?backward$",
}
_STANDARD = re.compile(r"/lib(64)?/python\d[.\d]*t?/(?!.*-packages/)|^<frozen ")
_LOADERS = re.compile(rf"/torch/utils/data/|/stateful_dataloader/|/{_OURS}")
_OTHER_LOADERS = re.compile(r"-packages/(torchdata/nodes|grain|spdl|nvidia/dali|ffcv|ray/data)/")
_LIBRARY = re.compile(r"/(site|dist)-packages/")
_MAX_INDEX = 120


def _matches(pattern: str | re.Pattern[str], frame: Frame) -> bool:
    return bool(re.search(pattern, f"{frame.file} {frame.function}"))


def _outermost(pattern: re.Pattern[str], frames: Sequence[Frame]) -> dict[str, str]:
    return next((f.variables for f in reversed(frames) if _matches(pattern, f)), {})


def _number(text: str | None, position: int = 0) -> int | None:
    """An integer, or one of those that a tuple begins with."""
    words = (text or "").strip("()").split(", ")[position:]
    return int(words[0]) if words and words[0].isdecimal() else None


def _of_this_process(frames: Sequence[Frame]) -> Sequence[Frame]:
    """A fork's stack goes on with that of its parent."""
    for depth, frame in enumerate(frames):
        if any(_matches(start, frame) for start in (_THEIR_WORKER, _OUR_WORKER, _FORKED_HERE)):
            return frames[: depth + 1]
    return frames


def _phase(frames: Sequence[Frame], is_worker: bool) -> Phase:
    own = [frame for frame in frames if not _STANDARD.search(frame.file)]
    if is_worker and not any(_matches(_FETCH, frame) for frame in own):
        depth = frames.index(own[0])
        is_torchs = len(own) == 1 and depth and frames[depth - 1].function == "get"
        functions = [frame.function for frame in own]
        is_ours = "receive" in functions and "_serve_one" in functions
        return Phase.IDLE if is_torchs or is_ours else Phase.OWN_CODE
    if any(_matches(_FORK_SERVER, frame) for frame in frames[:2]):  # and it is not importing
        return Phase.SERVING
    for candidates, phases in ((frames, _PHASES), (own[:1], _INNERMOST_PHASES)):
        for phase, pattern in phases.items():
            if any(_matches(pattern, frame) for frame in candidates):
                return phase
    return Phase.OWN_CODE if frames else Phase.UNKNOWN


def _sample(frames: Sequence[Frame]) -> tuple[str, int | None, int]:
    """The index, its turn in the batch, and a hash of the samples that a stream has given."""
    fetch = _outermost(_FETCH, frames)
    indices = fetch.get("possibly_batched_index") or fetch.get("indices", "")
    loops = [frame.variables for frame in reversed(frames) if _matches(_ONE_SAMPLE, frame)]
    index = next((found for v in loops if (found := v.get("idx") or v.get("index"))), indices)
    is_in_sample = any(frame.function in ("__getitem__", "__getitems__") for frame in frames)
    if not is_in_sample or index.lstrip("[").startswith("None"):
        index = ""  # it collates, or this is a stream
    listed = indices[1:-1].split(", ") if indices.startswith("[") else [indices]
    most = None if "..." in listed or not indices else len(listed)
    turn = len(listed) - listed[::-1].index(index) if most and index in listed else most
    index = re.sub(r" at 0x[0-9a-f]+>", ">", index)
    index = index if len(index) <= _MAX_INDEX else index[:_MAX_INDEX] + "..."
    return index, turn, hash(fetch.get("data") or fetch.get("samples"))


def place_of(stack: Sequence[Frame]) -> Place:
    frames = _of_this_process(stack)
    loop = _outermost(_THEIR_WORKER, frames) or _outermost(_OUR_WORKER, frames)
    worker = _number(loop.get("worker_id"))
    # The standard library's own variables change with each turn of a wait.
    own = [frame.variables for frame in frames if not _STANDARD.search(frame.file)]
    lock_files = (f.variables.get("lock_filename") for f in frames if _matches(_FILELOCK, f))
    place = Place(
        _phase(frames, worker is not None),
        worker,
        is_ours=any(_OURS in frame.file for frame in frames),
        lock_file=next(filter(None, lock_files), "").strip('"'),
        frames=tuple(Frame(frame.function, frame.file, frame.line) for frame in frames),
        variables=hash(repr(own)),
    )
    if place.phase is Phase.LOADING:
        sample, turn, collected = _sample(frames)
        order = _number(_outermost(_ORDER, frames).get("order"))
        batch = order if place.is_ours else _number(loop.get("idx"))
        return dataclasses.replace(
            place, batch=batch, sample=sample, turn=turn, collected=collected
        )
    if place.phase is Phase.WAITING and (wait := _outermost(_OUR_WAIT, frames)):
        worker, batch, since = (_number(wait.get("awaited"), n) for n in range(3))
        return dataclasses.replace(place, awaited=worker, batch=batch, since=since)
    awaited = _outermost(_THEIR_WAIT, frames).get("worker_id")
    return dataclasses.replace(place, awaited=_number(awaited))


def telling_frames(frames: Sequence[Frame]) -> tuple[Frame, ...]:
    """The innermost frame of the user's own code, after the library's that it has called."""
    called = [f for f in frames if not (_STANDARD.search(f.file) or _LOADERS.search(f.file))]
    users = [frame for frame in called if not _LIBRARY.search(frame.file)]
    return tuple(dict.fromkeys([*called[:1], *users[:1]]))


def is_in_another_loader(place: Place) -> bool:
    return any(_OTHER_LOADERS.search(frame.file) for frame in place.frames)


def waits_on_threading(frames: Sequence[Frame]) -> bool:
    return bool(frames) and _matches(r"/threading\.py wait$", frames[0])


def has_users_frame(place: Place) -> bool:
    return any(not _LIBRARY.search(frame.file) for frame in telling_frames(place.frames))


def has_begun(place: Place) -> bool:
    """Whether a process of multiprocessing's has reached its target."""
    return any(frame.function == "_bootstrap" for frame in place.frames)


def may_carry_batches(place: Place) -> bool:
    """torch's thread that pins, one that feeds a queue, or one whose frames we lack."""
    pins = any(frame.function == "_pin_memory_loop" for frame in place.frames)
    return pins or place.phase in (Phase.FEEDING, Phase.UNKNOWN)


def polls_queue(place: Place) -> bool:
    """It waits for a queue to have something, and is not receiving or unpickling."""
    functions = [frame.function for frame in place.frames]
    inside = functions[: functions.index("get")] if "get" in functions else ["other"]
    return set(inside) <= {"select", "wait", "_poll", "poll"}
