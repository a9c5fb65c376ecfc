"""Sends messages, and the descriptors of new slabs, over a worker's socket."""

import array
import collections
import errno
import itertools
import mmap
import os
import pickle
import select
import socket
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from loaderproof.linux import memfd
from loaderproof.loader import interrupts
from loaderproof.loader.transport.messages import Order, Orders, Report
from loaderproof.loader.transport.poller import Poller

MAX_DESCRIPTORS = 16  # in one message

_HEADER = struct.Struct("=QB")  # bytes that follow, descriptors that came along
_HEADER_BYTES = _HEADER.size
_CHUNK = 1 << 16
_IDLE_SECONDS = 1.0
_ANCILLARY = socket.CMSG_SPACE(MAX_DESCRIPTORS * array.array("i").itemsize)
# Plain ints: combining the enum members costs more than the system call.
_NOSIGNAL = int(socket.MSG_NOSIGNAL)
_SEND_NOW = _NOSIGNAL | int(socket.MSG_DONTWAIT)
_RECEIVE_NOW = int(socket.MSG_CMSG_CLOEXEC | socket.MSG_DONTWAIT)
_ONE_READ = [(_CHUNK, _ANCILLARY, _RECEIVE_NOW)]
_TRUNCATED = int(socket.MSG_CTRUNC)


class SlabRefusedError(OSError):
    """A slab could not be received or mapped, so the stream can't be followed any further."""


class Channel:
    """One end of a worker's socket. The worker blocks on it; the trainer never does."""

    def __init__(self, end: socket.socket) -> None:
        self.socket = end
        self.hung_up = False
        self.unsent: collections.deque[memoryview] = collections.deque()
        self._received: list[tuple[bytes, list[Any], int, Any]] = []
        self.unread = bytearray()
        self._orders: collections.deque[Order] = collections.deque()  # parsed and not yet received
        self._mappings: list[mmap.mmap] = []
        self._poller = Poller()
        self._poller.register(end, select.POLLIN)

    def send(self, message: Report, descriptors: Sequence[int] = ()) -> None:
        body = pickle.dumps(message, 5)
        frame: Any = _HEADER.pack(len(body), len(descriptors)) + body
        if descriptors:
            rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors))
            frame = memoryview(frame)[self.socket.sendmsg([frame], [rights], _NOSIGNAL) :]
        if frame:
            self.socket.sendall(frame, _NOSIGNAL)

    def post(self, message: Order | Orders) -> None:
        """Send what the socket takes now, and leave the rest to ``flush``."""
        body = pickle.dumps(message, 5)
        frame, sent = _HEADER.pack(len(body), 0) + body, 0
        if not self.unsent:
            try:  # noqa: SIM105
                sent = self.socket.send(frame, _SEND_NOW)
            except (BlockingIOError, ConnectionError):
                pass
        if sent < len(frame):
            self.unsent.append(memoryview(frame)[sent:])
            self.flush()

    def post_pickles(self, bodies: Sequence[bytes]) -> None:
        """As ``post``, without copying what may be a whole dataset."""
        for body in bodies:
            self.unsent += map(memoryview, (_HEADER.pack(len(body), 0), body))
        self.flush()

    def flush(self) -> None:
        unsent = self.unsent
        try:
            while unsent:
                sent = self.socket.send(unsent[0], _SEND_NOW)
                if sent < len(unsent[0]):
                    unsent[0] = unsent[0][sent:]
                else:
                    unsent.popleft()
        except BlockingIOError:
            pass
        except ConnectionError:
            self.unsent.clear()  # reading will find the hang-up

    def read(self) -> bool:
        """Take in one chunk. False if there was none."""
        try:
            # C code stores the result. A Ctrl+C before an assignment would leak its descriptors.
            self._received += itertools.starmap(self.socket.recvmsg, _ONE_READ)
        except BlockingIOError:
            return False
        except ConnectionError:
            self._received.append((b"", [], 0, None))
        chunk, ancillary, flags, _ = self._received[-1]
        if ancillary:
            self._map()
        self._received.clear()
        if flags & _TRUNCATED:
            raise SlabRefusedError(errno.EMFILE, os.strerror(errno.EMFILE))
        if not chunk:
            self.hung_up = True
            return False
        self.unread += chunk
        return True

    def _descriptors(self) -> list[int]:
        rights = (data for _, ancillary, _, _ in self._received for _, _, data in ancillary)
        return array.array("i", b"".join(rights)).tolist()

    def _map(self) -> None:
        with interrupts.postponed():
            try:
                self._mappings.extend(map(memfd.map_file, self._descriptors()))
            except OSError as error:
                raise SlabRefusedError(error.errno, error.strerror) from error
            finally:
                self.drop_descriptors()

    def drop_descriptors(self) -> None:
        """Close those received, even by an interrupted read. Postpone signal handlers first."""
        descriptors, self._received = self._descriptors(), []
        for fd in descriptors:
            os.close(fd)

    def take(self) -> tuple[Any, list[mmap.mmap]] | None:
        """The next whole message that has been read, with the slabs that it brought."""
        unread = self.unread
        if len(unread) < _HEADER_BYTES:
            return None
        size, descriptors = _HEADER.unpack_from(unread)
        end = _HEADER_BYTES + size
        if len(unread) < end:
            return None
        body, mappings = unread[_HEADER_BYTES:end], []
        del unread[:end]
        if descriptors:
            mappings, self._mappings = self._mappings[:descriptors], self._mappings[descriptors:]
        return pickle.loads(body), mappings

    def has_more(self) -> bool:
        return bool(self._orders or self.unread) or self.read()

    def peek(self) -> Iterable[Order]:
        """The orders that ``receive`` will give next, as far as they have come."""
        self.read()
        while self.unread and (taken := self.take()):
            self._orders += taken[0] if type(taken[0]) is Orders else taken[:1]
        return self._orders

    def receive(self, when_idle: Callable[[], bool] | None = None) -> Any:
        """``when_idle`` is called for each second of waiting, until it returns False."""
        if self._orders:
            return self._orders.popleft()
        while not self.unread or (taken := self.take()) is None:
            while when_idle and not self._poller.wait(_IDLE_SECONDS):
                when_idle = when_idle if when_idle() else None
            if not when_idle:
                self._poller.wait(None)
            if not self.read() and self.hung_up:
                raise EOFError
        if type(taken[0]) is Orders:
            self._orders += taken[0]
            return self._orders.popleft()
        return taken[0]
