"""Forks of the trainer that are none of the subject's doing."""

import contextlib
import os
import select
import socket
import sys
from collections.abc import Callable

from loaderproof.faults.recipe import IN_STEP, Recipe
from loaderproof.linux.privileges import set_name
from loaderproof.model.action import Inside, InsideAction, NotLandedError
from loaderproof.model.events import Fault, OwnChild, Unavailable


def start_child(
    inside: Inside, life: Callable[[socket.socket], object]
) -> tuple[int, socket.socket]:
    """Fork a child that runs ``life``. It should end when its socket becomes readable."""
    near, far = socket.socketpair()
    if (pid := os.fork()) == 0:
        try:
            life(far)
        finally:
            os._exit(0)
    far.close()
    inside.tell(OwnChild(pid))

    @inside.cleanup.callback
    def end() -> None:
        with near, contextlib.suppress(ChildProcessError):
            near.shutdown(socket.SHUT_WR)
            os.waitpid(pid, 0)

    return pid, near


def start_sleeper(inside: Inside, prepare: Callable[[], object] = tuple) -> int:
    """A child that has run ``prepare``, and sleeps even if the trainer is killed."""
    pid, near = start_child(inside, lambda line: (prepare(), line.send(b"x"), line.recv(1)))
    near.recv(1)
    return pid


class ForkSleeper(InsideAction):
    def perform(self, inside: Inside) -> None:
        start_sleeper(inside)


class ForkAndExit(InsideAction):
    def perform(self, inside: Inside) -> None:
        if (pid := os.fork()) == 0:
            sys.exit()  # unwinds the loop, drops the iterator and runs the atexit hooks
        inside.tell(OwnChild(pid))
        inside.tell(Fault(f"fork {pid} inherits the iterator and exits normally"))
        with contextlib.suppress(ChildProcessError):
            os.waitpid(pid, 0)


class OddlyNamedChild(InsideAction):
    def perform(self, inside: Inside) -> None:
        start_sleeper(inside, lambda: set_name(b"a) Z (\xff\n1 2"))
        inside.tell(Fault("a child's name holds brackets, a newline and invalid UTF-8"))


class Churn(InsideAction):
    def perform(self, inside: Inside) -> None:
        def life(line: socket.socket) -> None:
            while not select.select([line], [], [], 0)[0]:
                os.waitpid(os.posix_spawn("/bin/sh", ["sh", "-c", ":"], {}), 0)
                with contextlib.suppress(BlockingIOError):
                    line.send(b"x", socket.MSG_DONTWAIT)

        if not start_child(inside, life)[1].recv(1):
            raise NotLandedError(Unavailable("/bin/sh can't be started"))
        inside.tell(Fault("short-lived processes come and go"))


RECIPES = [
    Recipe("a fork of the trainer exits", IN_STEP, (ForkAndExit(),), 2, needs_main_thread=True),
    Recipe("a fork of the trainer lives on", IN_STEP, (ForkSleeper(),), 2, needs_main_thread=True),
]
