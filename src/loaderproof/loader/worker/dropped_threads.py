"""Tells whether a forked worker is polling for the work of a thread that the fork dropped.

From outside, that looks like any sample that waits for a file or a server. So the worker looks at
itself, when the trainer asks. It says yes only if it has no other thread, and the waiting code
holds an event loop or a queue that a dropped thread was serving.
"""

import concurrent.futures
import queue
import sys
import threading
import traceback
from collections.abc import Sequence
from types import FrameType
from typing import Any

from loaderproof.loader.transport.status_page import LOADER_FOLDER
from loaderproof.loader.worker import reach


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


def awaits_dropped_thread(innermost: FrameType, dropped: Sequence[threading.Thread]) -> bool:
    if not dropped or threading.active_count() > 1:
        return False
    frames = []
    for frame, _ in traceback.walk_stack(innermost):
        if frame.f_code.co_filename.startswith(LOADER_FOLDER):
            break
        frames.append(frame)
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
