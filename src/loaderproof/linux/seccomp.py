"""Holds chosen system calls of a process and all its descendants, until a supervisor answers.

This is seccomp's user notification. It needs no privilege, and reaches C libraries and commands.
Standalone scripts carry this source.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import platform
import re
import select
import socket
import struct
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from loaderproof.linux.libc import checked, libc

_CALL_NUMBERS = {  # of x86-64
    "read": 0,
    "pread": 17,
    "readv": 19,
    "preadv": 295,
    "preadv2": 327,
    "write": 1,
    "pwrite": 18,
    "writev": 20,
    "pwritev": 296,
    "pwritev2": 328,
    "fallocate": 285,
    "sendfile": 40,
    "splice": 275,
    "copy_file_range": 326,
    "connect": 42,
    "open": 2,
    "creat": 85,
    "openat": 257,
    "openat2": 437,
    "truncate": 76,
    "unlink": 87,
    "unlinkat": 263,
    "rename": 82,
    "renameat": 264,
    "renameat2": 316,
}
_CALL_NAMES = {number: name for name, number in _CALL_NUMBERS.items()}
_SECCOMP, _PIDFD_OPEN, _PIDFD_GETFD = 317, 434, 438
_RECEIVE, _SEND, _IS_VALID, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082102, 0x40082104  # ioctls
_NEW_LISTENER, _ONLY_KILL_INTERRUPTS, _PR_SET_NO_NEW_PRIVS = 8, 32, 38


class Call(NamedTuple):
    ticket: int
    thread: int
    name: str
    arguments: tuple[int, ...]


def _install_filter(names: Iterable[str]) -> int:
    """Returns the descriptor on which the calls arrive."""
    if platform.machine() != "x86_64":
        raise OSError(errno.ENOSYS, "system calls are known for x86-64 only")
    load, jump_if, finish = 0x20, 0x15, 0x06  # instructions of classic BPF
    numbers = [_CALL_NUMBERS[name] for name in names]
    program = [(load, 0, 0, 4), (jump_if, 0, len(numbers) + 1, 0xC000003E), (load, 0, 0, 0)]
    program += [(jump_if, len(numbers) - at, 0, number) for at, number in enumerate(numbers)]
    program += [(finish, 0, 0, 0x7FFF0000), (finish, 0, 0, 0x7FC00000)]  # allow; notify
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *row) for row in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))

    def install() -> int:
        # A held call then ignores handled signals, as one on a dead mount does. Linux 5.19 has it.
        found: int = libc.syscall(_SECCOMP, 1, _NEW_LISTENER | _ONLY_KILL_INTERRUPTS, header)
        is_too_old = found == -1 and ctypes.get_errno() == errno.EINVAL
        return libc.syscall(_SECCOMP, 1, _NEW_LISTENER, header) if is_too_old else found

    if (listener := install()) == -1 and ctypes.get_errno() == errno.EACCES:
        libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        listener = install()
    return checked(listener, "seccomp")


class Trap:
    """Make it before a fork. The child then calls ``enter``, and the parent ``listen``."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = sorted(set(names))
        self.refusal = "no system call is trapped in this trial"
        # Each is asked in turn. True means that it has answered the call, or will.
        self.handlers: list[Callable[[Call], bool]] = []
        self._ends = socket.socketpair()
        self._listener = self.proc = -1

    def enter(self) -> None:
        self._ends[0].close()
        with self._ends[1] as line:
            try:
                if self.names:
                    socket.send_fds(line, [b" "], [listener := _install_filter(self.names)])
                    os.close(listener)
            except OSError as error:
                line.send(str(error.strerror).encode())

    def listen(self) -> None:
        """Afterwards ``refusal`` says why there is no trap, if so. Calls wait for ``serve``."""
        self._ends[1].close()
        with self._ends[0] as line:
            text, descriptors, _, _ = (
                socket.recv_fds(line, 200, 1) if self.names else (b"", [], 0, 0)
            )
        self.refusal = text.decode().strip() if text else self.refusal
        for self._listener in descriptors:
            self.proc = os.open("/proc", os.O_RDONLY)  # which lasts if a fault mounts over it
            with contextlib.suppress(OSError):  # Linux 6.6 can hand the core straight over
                fcntl.ioctl(self._listener, _SET_FLAGS, 1)

    def serve(self, on_error: Callable[[Exception], object]) -> None:
        if not self.refusal:
            threading.Thread(target=self._attend_all, args=(on_error,), daemon=True).start()

    def _attend_all(self, on_error: Callable[[Exception], object]) -> None:
        for call in self._calls():
            try:
                if any(handler(call) for handler in self.handlers):
                    continue
            except OSError:
                pass  # the caller has died, or its arguments are bad and the kernel will say so
            except Exception as error:
                on_error(error)
            self.pass_on(call)

    def _calls(self) -> Iterator[Call]:
        hang_up = select.poll()
        hang_up.register(self._listener, select.POLLHUP)
        while True:
            try:
                fcntl.ioctl(self._listener, _RECEIVE, raw := bytearray(80))
            except (FileNotFoundError, InterruptedError):  # the caller has gone, or everyone has
                if any(events & select.POLLHUP for _, events in hang_up.poll(0)):
                    return
            else:
                ticket, thread, number, *arguments = struct.unpack("QI4xi12x6q", raw)
                yield Call(ticket, thread, _CALL_NAMES[number], tuple(arguments))

    def answer(self, call: Call, result: int, flags: int = 0) -> bool:
        """In the kernel's place. A negative result is an errno. False if the caller has gone."""
        reply = struct.pack("QqiI", call.ticket, max(result, 0), min(result, 0), flags)
        try:
            fcntl.ioctl(self._listener, _SEND, reply)
        except FileNotFoundError:
            return False
        return True

    def pass_on(self, call: Call) -> None:
        self.answer(call, 0, flags=1)

    @contextlib.contextmanager
    def _opened(self, call: Call, name: str, mode: int = os.O_RDONLY) -> Iterator[int]:
        descriptor = os.open(f"{call.thread}/{name}", mode, dir_fd=self.proc)
        try:
            self._confirm(call)
            yield descriptor
        finally:
            os.close(descriptor)

    def _confirm(self, call: Call) -> None:
        """Raises unless the call still waits, which proves that its thread's id is not reused."""
        fcntl.ioctl(self._listener, _IS_VALID, struct.pack("Q", call.ticket))

    def link(self, call: Call, name: str) -> str:
        return os.readlink(f"{call.thread}/{name}", dir_fd=self.proc)

    def field(self, call: Call, name: str, key: str) -> int:
        with self._opened(call, name) as file:
            found = re.search(rf"(?m)^{key}:\s*(\d+)".encode(), os.read(file, 4096))
        return int(found[1]) if found else 0

    def process(self, call: Call) -> int:
        return self.field(call, "status", "Tgid")

    def peek(self, call: Call, address: int, size: int) -> bytes:
        """From the caller's memory. It may be less than was asked for."""
        with self._opened(call, "mem") as memory:
            return os.pread(memory, size, address)

    def poke(self, call: Call, address: int, content: bytes) -> int:
        with self._opened(call, "mem", os.O_WRONLY) as memory:
            return os.pwrite(memory, content, address)

    def borrow(self, call: Call, descriptor: int) -> int:
        """A copy of the caller's descriptor, for the same open file or socket. Close it."""
        process = checked(libc.syscall(_PIDFD_OPEN, self.process(call), 0), "pidfd_open")
        try:
            self._confirm(call)
            return checked(libc.syscall(_PIDFD_GETFD, process, descriptor, 0), "pidfd_getfd")
        finally:
            os.close(process)
