"""Keeps the exceptions that signal handlers raise, above all Ctrl+C, from getting lost.

Python prints and discards an exception that is raised in an at-fork hook or a finaliser. What does
not prevent that:

- Blocking the signal. Another thread takes it, and the handler still runs in the main thread.
- ``try`` in ``__del__``. A pending signal is handled on entry to the function, before the ``try``.
- Sending the signal again from the finaliser. It is handled at once, still inside the finaliser.

So around a fork we postpone the handlers, and we finalise in a suspended generator, which resumes
inside its ``try``, and throws again from C once its last bytecode has run.
"""

import contextlib
import ctypes
import functools
import os
import signal
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from types import FrameType
from typing import Any

from loaderproof.linux import signals

_displaced: dict[int, tuple[Any, bytes]] = {}


def _restore_handlers() -> None:
    for number, (handler, action) in list(_displaced.items()):
        signal.signal(number, handler)
        signals.restore_action(number, action)
        del _displaced[number]


os.register_at_fork(after_in_child=_restore_handlers)


@contextlib.contextmanager
def postponed() -> Iterator[None]:
    """Run Python's signal handlers after the block, which must be short, instead of inside it."""
    if _displaced or threading.current_thread() is not threading.main_thread():
        yield
        return
    arrived: dict[int, FrameType | None] = {}
    handlers = signals.python_handlers()
    if signal.SIGINT in handlers:  # it goes last, so that a Ctrl+C can't cut the restoring short
        handlers[signal.SIGINT] = handlers.pop(signal.SIGINT)
    try:
        for number, handler in handlers.items():
            _displaced[number] = (handler, signals.save_action(number))
            signal.signal(number, arrived.__setitem__)
        yield
    finally:
        # The stack runs every callback, even if an earlier one raises.
        with contextlib.ExitStack() as pending:
            try:
                _restore_handlers()
            finally:
                _restore_handlers()  # again, if a restored handler raised
                while arrived:
                    number, frame = arrived.popitem()
                    pending.callback(handlers[number], number, frame)


def _raise_when_dropped(error: BaseException) -> object:
    kind, args = type(error), error.args
    if args:  # only a class can be thrown from outside, so bind the arguments to one
        init = kind.__init__
        kind = type(kind.__name__, (kind,), {"__init__": lambda self: init(self, *args)})
    throw = functools.partial(
        ctypes.pythonapi.PyThreadState_SetAsyncExc,
        ctypes.c_ulong(threading.get_ident()),
        ctypes.py_object(kind),
    )
    return type("Rethrow", (), {"__del__": staticmethod(throw)})()


def _finalise(action: Callable[[], None]) -> Generator[None, None, object]:
    is_finalizing = sys.is_finalizing  # by then the module's globals may be gone
    try:
        try:
            yield
        except GeneratorExit:
            if not is_finalizing():
                action()
    except BaseException as error:
        with contextlib.suppress(KeyboardInterrupt):  # a second one, which cuts the action short
            action()
        return _raise_when_dropped(error)  # the interpreter drops it, after this frame has ended
    return None


def on_release(action: Callable[[], None]) -> object:
    """An object that calls ``action``, which must be idempotent, when it is dropped.

    If a signal handler raises meanwhile, the code that dropped the object gets the exception.
    Once the atexit hooks have run it does nothing.
    """
    guard = _finalise(action)
    next(guard)
    return guard
