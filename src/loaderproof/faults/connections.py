"""HTTP responses that break off in mid-body.

A trapped ``connect`` to the named server is led through a relay on the loopback address. The relay
talks to nothing but the address that the program asked for, and passes on every byte up to the cut.
"""

import contextlib
import errno
import functools
import http.server
import os
import re
import select
import socket
import struct
import threading
import urllib.parse
from dataclasses import dataclass
from typing import Literal

from loaderproof.faults.recipe import IN_SAMPLE, Recipe
from loaderproof.faults.trapping import DataFault, Strikes
from loaderproof.linux.seccomp import Call, Trap
from loaderproof.model.action import NotLandedError, Visitor
from loaderproof.model.events import Missed, Unavailable
from loaderproof.model.job import Job

_MOST_BODY_BYTES = 4096  # with more, what is lost could lie beyond the batches that are compared
_TLS_BYTES = 16 * 1024  # past the handshake, where a body can't be told from a header
_MOST_HEADER_BYTES = 1 << 16
_ENDINGS = {"reset": "is reset", "close": "is closed", "stall": "stalls"}


def addresses_of(server: str) -> set[tuple[str, int]]:
    parts = urllib.parse.urlsplit(server)
    try:
        found = socket.getaddrinfo(parts.hostname, parts.port, type=socket.SOCK_STREAM)
    except OSError as error:
        raise NotLandedError(Missed(f"{server} can't be looked up: {error.strerror}")) from error
    return {(str(entry[4][0]), parts.port or 0) for entry in found}


def destination(trap: Trap, call: Call) -> tuple[str, int] | None:
    if call.name != "connect":
        return None
    raw = trap.peek(call, call.arguments[1], 24).ljust(24, b"\0")
    family, port = int.from_bytes(raw[:2], "little"), int.from_bytes(raw[2:4], "big")
    if family == socket.AF_INET:
        return socket.inet_ntop(family, raw[4:8]), port
    if family == socket.AF_INET6:
        return re.sub(r"^::ffff:(?=.*\.)", "", socket.inet_ntop(family, raw[8:24])), port
    return None


def serve_folder(folder: str) -> str:
    """Has the habit ``stored-data`` fetch its files from a server of ours, and returns its URL."""

    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_: object) -> None:
            pass

    if not os.path.islink(link := f"{folder}/server"):
        handler = functools.partial(Quiet, directory=folder)
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
        server.handle_error = lambda *_: None  # type: ignore[method-assign]
        threading.Thread(target=server.serve_forever, daemon=True).start()
        os.symlink(f"http://127.0.0.1:{server.server_port}", link)
    return os.readlink(link)


class Conversation:
    """Follows one connection, to find the middle of each response."""

    def __init__(self, server: str) -> None:
        self.server = self.url = server
        self.header: bytes | None = None  # of the response, while it is incomplete
        self.until_cut: int | None = _TLS_BYTES if server.startswith("https") else None

    def note_request(self, piece: bytes) -> None:
        if line := re.match(rb"([A-Z]+) (/[^ ?]*)\S* HTTP/1", piece):  # a query may hold a secret
            self.url = self.server + line[2].decode(errors="replace")
            self.header, self.until_cut = None if line[1] == b"HEAD" else b"", None

    def cut_in(self, piece: bytes) -> int | None:
        """How many bytes of this piece from the server come before the cut, if that lies in it."""
        if self.header is not None:
            earlier = len(self.header)
            header, blank, _ = (self.header + piece).partition(b"\r\n\r\n")
            self.header = None if blank or len(header) > _MOST_HEADER_BYTES else header
            length = re.search(rb"(?im)^content-length: *(\d{1,18})", header)
            half = min(int(length[1]) // 2, _MOST_BODY_BYTES) if length else _MOST_BODY_BYTES
            if blank and half and re.match(rb"HTTP/\S+ 20[06]", header):
                self.until_cut = len(header + blank) - earlier + half
        if (size := self.until_cut) is None:
            return None
        self.until_cut = size - len(piece) if size >= len(piece) else None
        return size if self.until_cut is None else None


@dataclass(frozen=True)
class CutResponse(DataFault):
    how: Literal["reset", "close", "stall"] = "reset"

    def traps(self) -> list[str]:
        return ["connect"]

    def inject(self, job: Job, visitor: Visitor) -> None:
        def meet(call: Call) -> bool:
            if is_ours := (address := destination(job.calls, call)) in addresses:
                arguments = strikes, call, address, server
                threading.Thread(target=self._divert, args=arguments, daemon=True).start()
            return is_ours

        server = self.path or serve_folder(job.data_folder)
        addresses, strikes = addresses_of(server), Strikes(job, self, meet)
        strikes.begin(f"no new connection to {server} carried a body that was long enough to cut")

    def _divert(self, strikes: Strikes, call: Call, address: tuple[str, int], server: str) -> None:
        trap = strikes.job.calls
        with contextlib.suppress(OSError), contextlib.ExitStack() as sockets:
            try:
                with socket.socket(fileno=trap.borrow(call, call.arguments[0])) as theirs:
                    if theirs.type != socket.SOCK_STREAM:  # the C library probes routes with UDP
                        trap.pass_on(call)
                        return
                    far = sockets.enter_context(socket.create_connection(address))
                    near, error = _connect_to_us(theirs)
            except OSError as failure:  # so the program meets a refusing server for itself
                if failure.errno in (errno.EPERM, errno.ENOSYS):
                    strikes.job.record(Unavailable(f"no connection can be relayed: {failure}"))
                trap.pass_on(call)
                return
            sockets.enter_context(near)
            trap.answer(call, -error)
            self._carry(strikes, near, far, Conversation(server))

    def _carry(
        self, strikes: Strikes, near: socket.socket, far: socket.socket, talk: Conversation
    ) -> None:
        poller = select.poll()
        for end in (near, far):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            poller.register(end, select.POLLIN)
        while True:
            if near.fileno() in dict(poller.poll()):
                talk.note_request(piece := near.recv(1 << 16))
                far.sendall(piece)
                if not piece:
                    poller.unregister(near)
                    far.shutdown(socket.SHUT_WR)
            elif not (piece := far.recv(1 << 16)):
                return
            else:
                size, text = talk.cut_in(piece), f"{talk.url} {_ENDINGS[self.how]} in mid-body"
                if size is not None and strikes.take(talk.url, text):
                    self._break_off(near, piece[:size])
                    return
                near.sendall(piece)

    def _break_off(self, near: socket.socket, last: bytes) -> None:
        near.sendall(last)
        if self.how == "reset":
            near.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        while self.how == "stall" and near.recv(1 << 16):
            pass


def _connect_to_us(theirs: socket.socket) -> tuple[socket.socket, int]:
    """Our end of the new connection, and the errno that the program's ``connect`` should give."""
    host = "::1" if theirs.family == socket.AF_INET6 else "127.0.0.1"
    with socket.create_server((host, 0), family=theirs.family) as door:
        error = theirs.connect_ex(door.getsockname())
        if error not in (0, errno.EINPROGRESS):
            raise OSError(error, os.strerror(error))
        while (accepted := door.accept())[1][:2] != theirs.getsockname()[:2]:
            accepted[0].close()  # a stranger's
        return accepted[0], error


RECIPES = [
    Recipe("a response is reset", IN_SAMPLE, (CutResponse(),), effect="harm"),
    Recipe("a response stalls", IN_SAMPLE, (CutResponse(how="stall"),), effect="harm"),
]
