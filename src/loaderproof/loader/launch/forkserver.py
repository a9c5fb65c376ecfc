"""Starts workers under the forkserver start method, from a server that all loaders share.

multiprocessing's own server won't do. It dies of any signal to the job that the trainer handles,
and shielding it would shield the user's other processes too. It listens in TMPDIR, where a killed
trainer leaves the socket. A start blocks until it has answered, for ever if it is stopped.
"""

import atexit
import contextlib
import dataclasses
import functools
import importlib
import multiprocessing
import multiprocessing.forkserver
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from multiprocessing import spawn, util
from typing import Any

from loaderproof.linux import lifeline, openmp, signals, sockets
from loaderproof.loader.launch import forking, interpreters, job_pickle, tracker
from loaderproof.loader.launch.launcher import Child, Ends, Helper
from loaderproof.loader.transport.channel import Channel
from loaderproof.loader.transport.status_page import StatusPage
from loaderproof.loader.worker import main
from loaderproof.loader.worker.handlers import TrainerSignals

_OUR_DESCRIPTORS = 4  # the channel, the lifeline, the tracker's and the status page
# Before 3.13 multiprocessing skipped the main module by mistake, and programs may rely on that.
_PRELOADS_MAIN = sys.version_info >= (3, 13)


@contextlib.contextmanager
def _importing_main() -> Iterator[None]:
    """Marks the block, so that a script with no ``__main__`` guard gets the usual error."""
    me = vars(multiprocessing.current_process())
    me["_inheriting"] = True
    try:
        yield
    finally:
        del me["_inheriting"]


def _work(request: tuple[int, int, bool, TrainerSignals], ends: Ends, fds: list[int]) -> None:
    worker_id, workers, has_page, trainers = request
    trainers.apply()
    tracker.join(fds.pop())
    page = StatusPage.attach(workers, fds.pop() if has_page else None)
    channel = Channel(ends[0])
    try:
        preparation = channel.receive()
    except EOFError:
        return
    with _importing_main():
        spawn.prepare(preparation)
    get_job = functools.partial(job_pickle.receive_job, fds)
    main.run(get_job, worker_id, channel, ends[1], page, trainers)


def serve(
    fds: list[int], preload: list[str], main_path: str | None, masks: list[list[int]]
) -> None:
    """The server's main function. The rest of ``sys.argv`` is the trainer's."""
    del sys.argv[0]
    control, line = ends = [socket.socket(fileno=fd) for fd in fds]
    sockets.adopt(*ends)
    for end in ends:
        end.set_inheritable(False)
    openmp.remove_own_file()
    if not lifeline.arm(line, os.getpid()):
        return
    TrainerSignals(*map(set, masks)).apply()  # or processes that imports start get our mask
    if main_path:
        with _importing_main():
            spawn.import_main_path(main_path)
    for name in (*preload, "numpy.random"):  # which every worker seeds, and numpy loads lazily
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    openmp.remove_own_file()
    interpreters.forget_preset_tempdir()
    signal.pthread_sigmask(signal.SIG_BLOCK, signals.ALL)
    forking.serve(control, _work)


def _preparation() -> dict[str, Any]:
    data = spawn.get_preparation_data("")
    del data["name"]
    return {**data, "authkey": bytes(data["authkey"])}


def _command(fds: list[int]) -> list[Any]:
    data, trainers = _preparation(), TrainerSignals.now()
    preload = list(multiprocessing.forkserver._forkserver._preload_modules)  # type: ignore[attr-defined]
    preloads_main = _PRELOADS_MAIN and "__main__" in preload
    main_path = data.get("init_main_from_path") if preloads_main else None
    masks = [sorted(map(int, mask)) for mask in dataclasses.astuple(trainers)]
    path = [str(entry) for entry in data["sys_path"]]
    imports = f"import sys; sys.path[:] = {path!r}; import {__name__} as me"
    program = f"{imports}; {interpreters.READY}me.serve(*{(fds, preload, main_path, masks)!r})"
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    return [spawn.get_executable(), *flags, "-c", program, *map(str, sys.argv)]


def _spawn_server(control: socket.socket, line: socket.socket) -> int:
    fds = [control.fileno(), line.fileno()]
    command = _command(fds)
    with signals.blocked():
        return util.spawnv_passfds(command[0], command, fds)


@dataclasses.dataclass
class _Shared:
    """This process's server. It is kept, so that only the first epoch pays for its imports."""

    running: tuple[Helper, socket.socket] | None = None
    lock: threading.RLock = dataclasses.field(default_factory=threading.RLock)

    def connect(self) -> tuple[Helper, socket.socket]:
        with self.lock:
            if self.running and not self.running[0].is_alive:
                self.end()
            helper, control = self.running = self.running or self._start()
            return helper, forking.open_another(control)

    def _start(self) -> tuple[Helper, socket.socket]:
        with interpreters.started_quietly(imports_torch=True) as output:
            pid, control, line = forking.start_helper(_spawn_server)
        return Helper("fork server", pid, line, is_serving=False, early_output=output), control

    def end(self) -> None:
        with self.lock:
            if self.running:
                (helper, control), self.running = self.running, None
                helper.end()
                sockets.close(control)

    def disown(self) -> None:
        self.running, self.lock = None, threading.RLock()


_shared = _Shared()
atexit.register(_shared.end)  # before the iterators' hook is registered, so it runs after that
os.register_at_fork(after_in_child=_shared.disown)


class ForkServer(forking.Client):
    def __init__(self, page: StatusPage) -> None:
        self._page = page
        super().__init__(*_shared.connect())

    def preface(self) -> list[bytes]:
        return [pickle.dumps(_preparation())]

    def launch(self, worker_id: int, ends: Ends, job_fds: Sequence[int]) -> Child:
        if len(job_fds) > (limit := forking.MAX_DESCRIPTORS - _OUR_DESCRIPTORS):
            raise ValueError(
                f"too many fds: the dataset needs {len(job_fds)}, one for each of its tensors, and "
                f"the forkserver start method can pass {limit}. Use fewer tensors, or spawn."
            )
        file = self._page.file
        request = worker_id, self._page.workers, bool(file), TrainerSignals.now()
        fds = [*job_fds, *([file.fileno()] if file else []), tracker.descriptor()]
        return self._request(request, ends, fds)

    def close(self) -> str | None:
        if self.control.fileno() < 0 or (self._dismiss() and self.helper.is_alive):
            return None
        with _shared.lock:
            return self._end_helper()
