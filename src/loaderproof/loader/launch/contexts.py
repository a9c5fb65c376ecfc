"""Which multiprocessing contexts the engine can start workers for."""

import multiprocessing
import sys
from multiprocessing import context
from typing import Any

import torch.multiprocessing
from torch.utils.data import DataLoader

# A Process subclass that overrides one of these may be a thread, or report another process's pid.
_STARTING = ("start", "_Popen", "pid", "ident", "sentinel", "exitcode")


def context_of(loader: DataLoader[Any]) -> Any:
    return (loader.multiprocessing_context or multiprocessing).get_context()


def uses_our_fork_server(start_context: Any) -> bool:
    """Not in a frozen program, which can start no helpers but multiprocessing's own."""
    return start_context.Process is context.ForkServerProcess and not getattr(sys, "frozen", False)


def _starts_as_usual(kind: Any) -> bool:
    return kind is context.ForkProcess or (
        isinstance(kind, type)
        and any(
            issubclass(kind, base) and all(getattr(kind, n) is getattr(base, n) for n in _STARTING)
            for base in (context.SpawnProcess, context.ForkServerProcess)
        )
    )


def obstacle(loader: DataLoader[Any]) -> str | None:
    """Why the loader's context has to be left to torch, if it has."""
    start_context = context_of(loader)
    name = f"{type(start_context).__module__}.{type(start_context).__qualname__}"
    process = torch.multiprocessing.Process  # what torch uses if it is given no context
    if loader.multiprocessing_context is None and process is not context.Process:
        return "torch.multiprocessing.Process has been replaced"
    if not _starts_as_usual(start_context.Process):
        return f"its context, {name}, starts workers in a way of its own"
    if type(start_context).Queue is not context.BaseContext.Queue:
        return f"its context, {name}, has queues of its own"
    return None
