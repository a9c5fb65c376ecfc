"""A worker ignores the trainer's signals, but its own children are as they are under torch."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time

import pytest
import torch

from fixtures.checks import PATIENCE
from fixtures.datasets import Made
from loaderproof import DataLoader

NUMBERS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP)


@pytest.fixture
def set_handlers():
    previous = {number: signal.getsignal(number) for number in NUMBERS}
    yield lambda handler: [signal.signal(number, handler) for number in NUMBERS]
    for number, handler in previous.items():
        signal.signal(number, handler)


def in_worker(work, cls=DataLoader, **options):
    (result,) = cls(Made(1, lambda _: work()), None, num_workers=1, **options)
    return result


def exit_with_9(*_):
    os._exit(9)


def status_after(number):
    """The signal is sent at once, before the helper has run a line of its own."""
    if (helper := os.fork()) == 0:
        try:
            for _ in range(PATIENCE * 100):
                time.sleep(0.01)
        finally:
            os._exit(3)
    os.kill(helper, number)
    return os.waitstatus_to_exitcode(os.waitpid(helper, 0)[1])


def test_worker_does_not_run_the_trainers_handlers(set_handlers):
    set_handlers(exit_with_9)
    assert in_worker(lambda: list(map(signal.raise_signal, NUMBERS)), max_retries=0) == [None] * 5


@pytest.mark.parametrize(
    ("handler", "statuses"),
    [(exit_with_9, [9, 0, 9, 9, 9]), (signal.SIG_DFL, [-2, 0, -10, -12, -1])],
    ids=["handled", "default"],
)
def test_helper_ends_of_a_signal_as_under_torch(set_handlers, handler, statuses):
    set_handlers(handler)
    assert in_worker(lambda: list(map(status_after, NUMBERS * 5))) == statuses * 5
    assert in_worker(lambda: status_after(signal.SIGTERM), torch.utils.data.DataLoader) == 0


def test_helper_keeps_a_handler_that_the_dataset_chose(set_handlers):
    set_handlers(lambda *_: None)
    options = {"worker_init_fn": lambda _: signal.signal(signal.SIGTERM, exit_with_9)}
    assert in_worker(lambda: status_after(signal.SIGTERM), **options) == 9


@pytest.mark.parametrize("handler", [exit_with_9, signal.SIG_IGN, signal.SIG_DFL])
def test_commands_and_forks_have_the_dispositions_that_they_have_under_torch(set_handlers, handler):
    def dispositions():
        status = subprocess.check_output(["cat", "/proc/self/status"], text=True).splitlines()
        answers = multiprocessing.SimpleQueue()
        if (helper := os.fork()) == 0:
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
            answers.put(repr([sorted(mask), *map(signal.getsignal, NUMBERS)]))
            os._exit(0)
        os.waitpid(helper, 0)
        return [line for line in status if line[:6] in ("SigBlk", "SigIgn")], answers.get()

    set_handlers(handler)
    assert in_worker(dispositions) == in_worker(dispositions, torch.utils.data.DataLoader)


def test_helper_that_leaves_by_sys_exit_does_not_answer_for_its_worker(capfd):
    def status_of_helper():
        if (helper := os.fork()) == 0:
            sys.exit(4)
        return os.waitstatus_to_exitcode(os.waitpid(helper, 0)[1])

    assert in_worker(status_of_helper, worker_init_fn=lambda _: status_of_helper()) == 4
    assert capfd.readouterr().err == ""
