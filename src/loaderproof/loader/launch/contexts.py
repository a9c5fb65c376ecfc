"""Which multiprocessing contexts the engine can start workers for."""

import multiprocessing
import sys
from multiprocessing import context
from typing import Any

import torch.multiprocessing
from torch.utils.data import DataLoader

# A subclass that changes one of these may not be a process at all, or not the one that it names.
_STARTING = ("start", "_Popen", "pid", "ident", "sentinel", "exitcode")


def context_of(loader: DataLoader[Any]) -> Any:
    return (loader.multiprocessing_context or multiprocessing).get_context()


def has_stock_processes(start_context: Any) -> bool:
    kinds = (context.ForkProcess, context.SpawnProcess, context.ForkServerProcess)
    return start_context.Process in kinds


def uses_our_fork_server(start_context: Any) -> bool:
    """A frozen program can start only the helpers that multiprocessing has taught it."""
    return start_context.Process is context.ForkServerProcess and not getattr(sys, "frozen", False)


def _starts_as_usual(kind: Any) -> bool:
    return isinstance(kind, type) and any(
        issubclass(kind, base) and all(getattr(kind, n) is getattr(base, n) for n in _STARTING)
        for base in (context.SpawnProcess, context.ForkServerProcess)
    )


def obstacle(loader: DataLoader[Any]) -> str | None:
    """Why the loader's context has to be left to torch, if it has."""
    start_context = context_of(loader)
    name = f"{type(start_context).__module__}.{type(start_context).__qualname__}"
    process = torch.multiprocessing.Process  # what torch uses if it is given no context
    if loader.multiprocessing_context is None and process is not context.Process:
        return "torch.multiprocessing.Process has been replaced"
    if not (has_stock_processes(start_context) or _starts_as_usual(start_context.Process)):
        return f"its context, {name}, starts workers in a way of its own"
    if type(start_context).Queue is not context.BaseContext.Queue:
        return f"its context, {name}, has queues of its own"
    return None
