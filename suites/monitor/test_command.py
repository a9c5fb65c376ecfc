"""``loaderproof monitor``."""

import contextlib
import fcntl
import os
import pty
import signal
import struct
import subprocess
import sys
import termios

import psutil
import pytest

from fixtures.checks import PATIENCE, ROOT, run_python, wait_until, watching
from fixtures.puppet import puppet
from loaderproof.cli import main

MONITOR = ("-m", "loaderproof", "monitor", "--interval", "0.05")
STORED = ROOT / "fixtures/stored/monitor-v1.jsonl"
MARK = signal.SIGRTMIN + 1
# Prints each signal's number, and ends when its input does.
LISTENER = """
import os, signal, sys, threading
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - {signal.SIGTSTP})
threading.Thread(target=lambda: (sys.stdin.read(), os._exit(7))).start()
print(os.getpid(), flush=True)
while True:
    print(signal.sigwaitinfo(signal.valid_signals() - {signal.SIGTSTP}).si_signo, flush=True)
"""


@contextlib.contextmanager
def listening(*options, **streams):
    """The monitor, in a group of its own, and its command."""
    command = [sys.executable, *MONITOR, *options, "--", sys.executable, "-c", LISTENER]
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, **streams}
    streams.setdefault("preexec_fn", os.setpgrp)
    with psutil.Popen(command, text=True, **streams) as monitor, watching([monitor]):
        yield monitor, psutil.Process(int(monitor.stdout.readline()))


def heard(monitor):
    """The signals that have come. The mark has the highest number, so it is passed on last."""
    monitor.send_signal(MARK)
    return [int(line) for line in iter(monitor.stdout.readline, f"{MARK}\n")]


def test_each_signal_arrives_once_however_it_is_sent():
    with listening() as (monitor, command):
        wait_until(lambda: len(monitor.children()) == 3)  # with the witness and the helper
        ways = {
            "to the monitor": monitor.send_signal,
            "to the group": lambda number: os.killpg(monitor.pid, number),
            "to the command": command.send_signal,
            "to every process": lambda n: [
                p.send_signal(n) for p in [*monitor.children(), monitor]
            ],
        }
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGRTMIN):
            for way, send in ways.items():
                send(number)
                assert heard(monitor) == [number], way
        monitor.stdin.close()
        assert monitor.wait(PATIENCE) == 7


def test_ctrl_z_stops_both_and_they_go_on_together():
    with listening() as (monitor, command):
        for send in (monitor.send_signal, lambda number: os.killpg(monitor.pid, number)):
            send(signal.SIGTSTP)
            wait_until(lambda: monitor.status() == command.status() == psutil.STATUS_STOPPED)
            send(signal.SIGCONT)
            assert heard(monitor) == [signal.SIGCONT]


def test_killing_the_monitor_leaves_nothing():
    with listening() as (monitor, _):
        wait_until(lambda: len(monitor.children()) == 3)
        with watching(monitor.children()) as all_end:
            monitor.kill()
            assert all_end()


@pytest.mark.parametrize(
    ("script", "status"), [("exit 3", 3), ("kill -TERM $$", -15), ("kill -KILL $$", -9)]
)
def test_status_and_output_are_the_commands_and_a_summary_follows(script, status):
    done = run_python(*MONITOR, "--", "sh", "-c", f"cat; {script}", input="hello\n")
    assert (done.returncode, done.stdout) == (status, "hello\n")
    assert " sample" in done.stderr.splitlines()[0]


def test_command_starts_with_the_signals_that_it_would_have_had():
    command = ["grep", "^Sig[BI]", "/proc/self/status"]
    assert run_python(*MONITOR, "--", *command).stdout == subprocess.check_output(
        command, text=True
    )


def test_command_that_is_missing_exits_127():
    done = run_python(*MONITOR, "--", "no-such-program")
    assert (done.returncode, done.stderr.count("\n")) == (127, 1)


def test_terminal_gets_a_live_table_and_is_put_right_again(tmp_path):
    near, far = pty.openpty()
    fcntl.ioctl(far, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))

    def take_terminal():
        os.setsid()
        os.close(os.open(os.ttyname(2), os.O_RDWR))

    options = {"stderr": far, "preexec_fn": take_terminal, "env": os.environ | {"TERM": "xterm"}}
    with listening("--plot", tmp_path / "run.png", **options) as (monitor, command):
        os.close(far)
        screen = b""
        while screen.count(f"{command.pid}  root".encode()) < 2:
            screen += os.read(near, 4096)
        os.write(near, b"\x03")
        assert monitor.stdout.readline() == f"{signal.SIGINT:d}\n"
        assert heard(monitor) == []
        monitor.stdin.close()
        with open(near, "rb", 0) as terminal, contextlib.suppress(OSError):
            while chunk := terminal.read(4096):
                screen += chunk
    after = screen.rpartition(b"\x1b[r")[2]
    assert (b"samples in" in after, b"root" in after) == (True, False)
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")


def test_pid_is_watched_until_it_ends(tmp_path):
    with puppet() as (pid, _):
        command = [sys.executable, *MONITOR, "--pid", str(pid), "--log", tmp_path / "log"]
        monitor = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        assert monitor.stderr.readline().split()[:3] == ["PID", "ROLE", "NAME"]
    assert "Descriptors: at most" in monitor.communicate(timeout=PATIENCE)[1]
    assert monitor.returncode == 0
    assert main(["monitor", "--read", str(tmp_path / "log")]) == 0


def test_log_that_is_cut_off_is_summed_up_and_drawn(tmp_path, capsys):
    path, lines = tmp_path / "log", STORED.read_text().splitlines()
    path.write_text("\n".join(lines)[:-40], "utf-8-sig", newline="\r\n")
    assert main(["monitor", "--read", str(path), "--plot", str(tmp_path / "run.svg")]) == 0
    out, err = capsys.readouterr()
    assert f": {len(lines) - 1} samples" in out
    assert "left out 1 " in err
    assert "waiting for data" in (tmp_path / "run.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "give one of"),
        (["--pid", "1", "--", "true"], "give one of"),
        (["--pid", "5000000"], "there is no process"),
        (["--interval", "nan", "--", "true"], "--interval"),
        (["--plot", "a.pdf", "--", "true"], ".png or .svg"),
        (["--log", "/dev/null/log", "--", "true"], "can't write to --log"),
        (["--read", "missing"], "can't be read"),
        (["--read", __file__], "holds no sample"),
        (["--read", "newer"], "upgrade loaderproof"),
    ],
)
def test_bad_usage_gets_one_line(tmp_path, monkeypatch, capsys, arguments, complaint):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "newer").write_text('{"format": "loaderproof-monitor", "version": 99}\n')
    assert main(["monitor", *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert complaint in line
