"""Stacks and tracebacks, cut down to what tells a reader something."""

import os
import re
from collections.abc import Iterable

_FRAME = re.compile(r'(?m)^(?:\[rank\d+\]:)? *File "(.*)", line (\d+),? in (.*)')
_THREAD = re.compile(r"(?m)^(?:Current thread|Thread|Stack) [^\n]*?\(most recent call first\):\n")
_TRACEBACK = "Traceback (most recent call last)"
_HARNESS = re.compile(r"loaderproof/(harness|faults|model|startup|linux)/|<frozen runpy>")
_DATASET = re.compile(r"harness/probe/samples\.py.*__getitem__")  # which stands for the user's
_LIBRARY = re.compile(r"/lib(64)?/python\d[.\d]*t?/|-packages/|/src/loaderproof/|^<")
_FORKED_HERE = re.compile(r"multiprocessing/process\.py.* in _bootstrap")
_MAX_TRACEBACK = 16  # lines


def _is_harness(line: str) -> bool:
    return bool(_HARNESS.search(line)) and not _DATASET.search(line)


def without_harness(text: str) -> str:
    """Of a text that names a frame on a line, with any lines of its source below."""
    kept, is_hidden = [], False
    for line in text.splitlines():
        if line.startswith(("  File ", "  in ")) or not line.startswith("    "):
            is_hidden = line.startswith("  ") and _is_harness(line)
        kept += [] if is_hidden else [line]
    return "\n".join(kept)


def _own_part(thread: str) -> str:
    """A fork's stack goes on with that of its parent."""
    fork = _FORKED_HERE.search(thread)
    return without_harness(thread[: fork.end()] if fork else thread).rstrip()


def _merged(dumps: Iterable[str]) -> list[str]:
    """Processes that stand at the same places are listed above one copy of their stacks."""
    owners: dict[str, list[str]] = {}
    for dump in dumps:
        heading, *threads = _THREAD.split(dump)
        distinct = dict.fromkeys(filter(None, map(_own_part, reversed(threads))))
        owners.setdefault("\n  and another thread:\n".join(distinct), []).append(heading.strip())
    return ["\n".join([*headings, stack]).rstrip() for stack, headings in owners.items()]


def ending(text: str, most: int = _MAX_TRACEBACK) -> str:
    """The end is where a traceback says what happened."""
    lines = without_harness(text).rstrip().splitlines()
    return "\n".join([f"… {len(lines) - most} earlier lines"] * (len(lines) > most) + lines[-most:])


def tidied(evidence: Iterable[str]) -> list[str]:
    dumps = [piece for piece in evidence if _THREAD.search(piece)]
    others = (piece for piece in evidence if piece not in dumps)
    cut = [ending(p) if _TRACEBACK in p else without_harness(p).rstrip() for p in others]
    return [*filter(None, cut), *_merged(dumps)]


def users_frame(*texts: str) -> str:
    """The innermost frame outside libraries, in the first of the texts that has one."""
    for text in texts:
        frames = _FRAME.findall(text if _THREAD.search(text) else text.rpartition(_TRACEBACK)[2])
        for file, line, function in frames if _THREAD.search(text) else reversed(frames):
            if not (_LIBRARY.search(file) or _HARNESS.search(file)):
                return f"in {function} ({file.removeprefix(os.getcwd() + os.sep)}:{line})"
    return ""
