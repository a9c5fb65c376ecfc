"""The messages between trainer and worker, and their framing on a stream socket."""

import array
import collections
import errno
import io
import mmap
import os
import pickle
import socket
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from loaderproof.linux import memfd

MAX_DESCRIPTORS = 16  # in one message

_HEADER = struct.Struct("=QB")  # bytes that follow, descriptors that came along
_CHUNK = 1 << 18
_ANCILLARY = socket.CMSG_SPACE(MAX_DESCRIPTORS * array.array("i").itemsize)
# Plain ints: combining the enum members costs more than the system call.
_NOSIGNAL = int(socket.MSG_NOSIGNAL)
_DONTWAIT = int(socket.MSG_DONTWAIT)
_CLOEXEC = int(socket.MSG_CMSG_CLOEXEC)
_TRUNCATED = int(socket.MSG_CTRUNC)


BATCH, ERROR, END = range(3)  # what a parcel holds; at a stream's end, nothing
RESUMED, TRY_AGAIN, GIVE_UP = range(3)


class Start(NamedTuple):
    """A worker's first message. A spawned worker's second is its job."""

    iterable: bool
    use_slabs: bool
    is_replacement: bool
    checkpoint: dict[str, bytes]  # all the changes in its predecessors' results
    epoch: int
    attempt: int  # at resuming


class Ready(NamedTuple):
    """A replacement's first answer."""

    verdict: int
    note: str  # for the user


class Request(NamedTuple):
    """All that it takes to make a batch, and to make it again."""

    indices: bytes  # see freeze
    epoch: int = 0
    seed: int | None = None  # a DataPipe's, from its second epoch on
    spares: bytes | None = None  # other indices, from which substitutes may be taken
    condemned: tuple[int, ...] = ()  # positions whose samples kept killing workers


class Order(NamedTuple):
    """A request, and the slabs that the trainer has finished with."""

    number: int
    request: tuple[Any, ...]
    reusable: list[int]
    retired: list[int]


class Answer(NamedTuple):
    kind: int
    parcel: bytes | tuple[int, int]
    changes: dict[str, bytes]  # to the checkpoint
    replaced: list[tuple[Any, Any, str]]


class Result(NamedTuple):
    """The answer to the oldest unanswered order, and what became of the slabs."""

    kind: int
    parcel: bytes | tuple[int, int]
    changes: dict[str, bytes]
    replaced: list[tuple[Any, Any, str]]
    new_slabs: list[int]  # one for each descriptor
    lent_slabs: list[int]
    dropped_slabs: list[int]


class SlabRefusedError(OSError):
    """A slab could not be received or mapped, so the stream can't be followed any further."""


def _thaw_tensor(values: Any, dtype: torch.dtype, shape: tuple[int, ...]) -> torch.Tensor:
    return torch.tensor(values, dtype=dtype, device="cpu").reshape(shape)


class _IndexPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value) is torch.Tensor:  # often one element of a permutation of the whole dataset
            return _thaw_tensor, (value.tolist(), value.dtype, tuple(value.shape))
        return NotImplemented


def freeze(indices: Any) -> bytes:
    """A pickle of what the sampler yielded, which it may go on to change before a replay."""
    file = io.BytesIO()
    _IndexPickler(file, pickle.HIGHEST_PROTOCOL).dump(indices)
    return file.getvalue()


def _frame(message: tuple[Any, ...], descriptors: int = 0) -> bytes:
    body = pickle.dumps(tuple(message), pickle.HIGHEST_PROTOCOL)
    return _HEADER.pack(len(body), descriptors) + body


class Channel:
    """One end of a worker's socket. The worker blocks on it; the trainer never does."""

    def __init__(self, end: socket.socket) -> None:
        self.socket = end
        self.hung_up = False
        self.unsent: collections.deque[memoryview] = collections.deque()
        self._unread = bytearray()
        self._chunk = memoryview(bytearray(_CHUNK))
        self._mappings: collections.deque[mmap.mmap] = collections.deque()

    def send(self, message: tuple[Any, ...], descriptors: Sequence[int] = ()) -> None:
        rest = memoryview(_frame(message, len(descriptors)))
        if descriptors:
            rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors))
            rest = rest[self.socket.sendmsg([rest], [rights], _NOSIGNAL) :]
        if rest:
            self.socket.sendall(rest, _NOSIGNAL)

    def post(self, message: tuple[Any, ...]) -> None:
        """Send what the socket takes now, and leave the rest to ``flush``."""
        self.unsent.append(memoryview(_frame(message)))
        self.flush()

    def post_pickle(self, body: bytes) -> None:
        """As ``post``, without a copy."""
        self.unsent += map(memoryview, (_HEADER.pack(len(body), 0), body))
        self.flush()

    def flush(self) -> None:
        unsent = self.unsent
        try:
            while unsent:
                sent = self.socket.send(unsent[0], _NOSIGNAL | _DONTWAIT)
                if sent < len(unsent[0]):
                    unsent[0] = unsent[0][sent:]
                else:
                    unsent.popleft()
        except BlockingIOError:
            pass
        except ConnectionError:
            self.unsent.clear()  # reading will find the hang-up

    def read(self, *, block: bool) -> bool:
        """Take in one chunk. False if there was none."""
        flags = _CLOEXEC if block else _CLOEXEC | _DONTWAIT
        try:
            size, ancillary, flags, _ = self.socket.recvmsg_into([self._chunk], _ANCILLARY, flags)
        except BlockingIOError:
            return False
        except ConnectionError:
            size, ancillary, flags = 0, [], 0
        for _, _, rights in ancillary:
            self._map(array.array("i", rights))
        if flags & _TRUNCATED:
            raise SlabRefusedError(errno.EMFILE, os.strerror(errno.EMFILE))
        self._unread += self._chunk[:size]
        self.hung_up = size == 0
        return size > 0

    def _map(self, descriptors: Sequence[int]) -> None:
        try:
            self._mappings.extend(map(memfd.map_file, descriptors))
        except OSError as error:
            raise SlabRefusedError(error.errno, error.strerror) from error
        finally:
            for fd in descriptors:
                os.close(fd)

    def take(self) -> tuple[tuple[Any, ...], list[mmap.mmap]] | None:
        """The next whole message that has been read, with the slabs that it brought."""
        if len(self._unread) < _HEADER.size:
            return None
        size, descriptors = _HEADER.unpack_from(self._unread)
        end = _HEADER.size + size
        if len(self._unread) < end:
            return None
        body = self._unread[_HEADER.size : end]
        del self._unread[:end]
        return pickle.loads(body), [self._mappings.popleft() for _ in range(descriptors)]

    def receive(self) -> tuple[Any, ...]:
        while (taken := self.take()) is None:
            if not self.read(block=True):
                raise EOFError
        return taken[0]
