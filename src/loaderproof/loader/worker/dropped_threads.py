"""Tells whether a forked worker is polling for the work of a thread that the fork dropped.

From outside, that looks like any sample that waits for a file or a server. So the worker looks at
itself, when the trainer asks. It says yes only if no thread could do that work, and the
waiting code holds an event loop or a queue that a dropped thread was serving.
"""

import concurrent.futures
import itertools
import queue
import sys
import threading
import traceback
from collections.abc import Sequence
from types import FrameType
from typing import Any

from loaderproof.loader.transport.status_page import LOADER_FOLDER
from loaderproof.loader.worker import reach, threads


def _is_logging(kind: type) -> bool:
    """A logging queue is reachable from everywhere, but no sample waits for it."""
    return kind.__module__.partition(".")[0] == "logging"


def _is_unserved(inbox: Any, dropped: Sequence[threading.Thread], served: set[int]) -> bool:
    if isinstance(inbox, queue.Queue):  # its own methods take a lock, which may be held
        return id(inbox) in served and bool(inbox.queue)
    if isinstance(inbox, queue.SimpleQueue):
        return id(inbox) in served and not inbox.empty()
    return bool(inbox._ready) and inbox._thread_id in {thread.ident for thread in dropped}


def _waits_for_an_answer(innermost: FrameType, local_values: list[Any]) -> bool:
    if innermost.f_globals is vars(threading):
        return True
    listed = [item for value in local_values if type(value) in (list, tuple) for item in value[:64]]
    futures = (v for v in local_values + listed if issubclass(type(v), concurrent.futures.Future))
    return any(future._state == "PENDING" for future in futures)


def _is_ours(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(LOADER_FOLDER)


def awaits_dropped_thread(interrupted: FrameType, dropped: Sequence[threading.Thread]) -> bool:
    """For a signal handler. With ``fetch_threads``, every sample in hand must wait like that."""
    others = [t for t in threading.enumerate() if t is not threading.current_thread()]
    if not dropped or any(thread.name != threads.NAME for thread in others):
        return False
    frames = sys._current_frames()
    innermost = [interrupted, *(frames[thread.ident or 0] for thread in others)]
    in_samples = list(itertools.filterfalse(_is_ours, innermost))
    return bool(in_samples) and all(_waits_in_vain(frame, dropped) for frame in in_samples)


def _waits_in_vain(innermost: FrameType, dropped: Sequence[threading.Thread]) -> bool:
    stack = (frame for frame, _ in traceback.walk_stack(innermost))
    frames = list(itertools.takewhile(lambda frame: not _is_ours(frame), stack))
    local_values = [value for frame in frames for value in frame.f_locals.values()]
    if not _waits_for_an_answer(innermost, local_values):
        return False
    loops = (sys.modules["asyncio"].BaseEventLoop,) if "asyncio" in sys.modules else ()
    kinds = (queue.Queue, queue.SimpleQueue, *loops)
    served = {id(inbox) for _, inbox in reach.find(kinds, *dropped, avoid=_is_logging)}
    getting = [f.f_locals["self"] for f in frames if f.f_code is queue.Queue.get.__code__]
    named = [value for f in frames for _, value in reach.globals_of(f.f_code, f.f_globals)]
    held = reach.find(kinds, *local_values, *named, avoid=_is_logging)
    return not served.isdisjoint(map(id, getting)) or any(
        _is_unserved(inbox, dropped, served) for _, inbox in held
    )
