"""The socket on which the processes of a trial tell the keeper what they do."""

import array
import dataclasses
import json
import os
import secrets
import socket
import struct
from collections.abc import Iterator
from typing import NamedTuple

from loaderproof.linux import privileges
from loaderproof.model import plain
from loaderproof.model.action import Visitor
from loaderproof.model.events import Event

_CREDENTIALS = struct.Struct("iII")
_MAX_AT_ONCE = 1000  # a flood must not keep the keeper from its clock


class Visit(NamedTuple):
    visitor: Visitor
    point: str
    position: int | None  # the point's index


class Inbox:
    def __init__(self) -> None:
        self.address = f"\0loaderproof-{secrets.token_hex(16)}"
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, True)
        self.socket.bind(self.address)

    def read(self) -> Iterator[Event | Visit]:
        for _ in range(_MAX_AT_ONCE):
            try:
                raw, ancillary, _, _ = self.socket.recvmsg(1 << 17, 256, socket.MSG_DONTWAIT)
            except BlockingIOError:
                return
            extras = {kind: data for _, kind, data in ancillary}
            pid, uid, _ = _CREDENTIALS.unpack(extras[socket.SCM_CREDENTIALS])
            pipes = array.array("i", extras.get(socket.SCM_RIGHTS, b""))
            if pid == 0 or uid not in (os.geteuid(), privileges.NOBODY):
                for pipe in pipes:  # anyone can reach an abstract socket
                    os.close(pipe)
            elif pipes:
                yield Visit(Visitor(pid, pipes[0]), *json.loads(raw))
            else:
                yield dataclasses.replace(plain.loads(Event, raw), pid=pid)
