"""The odd exceptions that a program raises, and what the trainer can tell of one."""

import errno
import re
import threading
import traceback

import torch

from loaderproof.model.observation import OTHER_ERROR, PLANTED_ERROR, Facts
from loaderproof.model.program import ErrorKind

_MESSAGE = "this record is bad on purpose"
# torch raises a new error, whose message is the traceback of the worker's.
_WRAPPED = re.compile(r"Caught (\w+) in DataLoader worker")
_LAST_ERROR = re.compile(r"(?s).*\n  [^\n]*\n[\w.]+(?:: |$)(.*)")
_MAX_MESSAGE = 300


class CodedError(Exception):
    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


class RecordError(Exception):
    def __init__(self, message: str, *, held: object = None) -> None:
        super().__init__(message)
        self.held = held


def make(kind: ErrorKind) -> Exception:
    match kind:
        case "key":
            return KeyError(_MESSAGE)
        case "os":
            return FileNotFoundError(errno.ENOENT, _MESSAGE, "image.png")
        case "unicode":
            return UnicodeDecodeError("utf-8", b"\xff", 0, 1, _MESSAGE)
        case "two-arguments":
            return CodedError(_MESSAGE, 404)
        case "unpicklable":
            return RecordError(_MESSAGE, held=threading.Lock())
        case "cycle":
            whole = RecordError(_MESSAGE)
            whole.held = [RecordError("a part", held=whole) for _ in range(3)]
            return whole
        case "chained":
            error = RecordError(_MESSAGE)
            error.__cause__ = CodedError("the cause", 1)
            return error
        case "holds-tensor":
            return RecordError(_MESSAGE, held=torch.ones(1 << 15))
        case "huge":
            return ValueError(_MESSAGE + "!" * 300_000)
        case "stop-iteration":
            return StopIteration(_MESSAGE)
    return ValueError(_MESSAGE)


def describe(error: Exception) -> Facts:
    # Or torch's iterator is left in a cycle, and when that is collected waits 5 s for each worker.
    traceback.clear_frames(error.__traceback__)
    name, text = type(error).__name__, str(error).strip()
    wrapped = _WRAPPED.match(text)
    if wrapped and (last := _LAST_ERROR.match(text)):
        text = last[1]
    if _MESSAGE in text:
        text = _MESSAGE
    return {
        "result": PLANTED_ERROR if text == _MESSAGE else OTHER_ERROR,
        "error type": name,
        "raised as": wrapped[1] if wrapped else name,
        "message": re.sub(r"0x[0-9a-f]+", "0x…", text)[:_MAX_MESSAGE],
        "wording": "inside a traceback" if wrapped else "as raised",
    }
