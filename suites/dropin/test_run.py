import os
import signal
import subprocess
import sys
import sysconfig

import pytest

from fixtures.checks import PATIENCE, run_python
from loaderproof.cli import main

RUN = ("-m", "loaderproof", "run")
PROBE = """
import gc, importlib.util, sys
gc.disable()  # for a quicker import
assert importlib.util.find_spec("torch") and "torch" not in sys.modules
{first}
import torch
batches = iter(torch.utils.data.DataLoader([0], num_workers=1))
print(type(batches).__name__, batches._options.max_retries, type(torch.__loader__).__name__)
gc.freeze()  # and a quicker exit
"""


@pytest.mark.parametrize(
    ("shell", "first"),
    [
        ('PYTHONPATH= "$0" -I -c "$1"', "from loaderproof.loader.launch import spawner"),
        # No .pth file is read, so loaderproof is as good as not installed.
        ('PYTHONPATH="$PYTHONPATH:$2" "$0" -S -c "import sitecustomize; $1"', ""),
    ],
    ids=["PYTHONPATH ignored, and our import comes first", "another environment"],
)
def test_child_interpreter_is_hardened_once_it_imports_torch(tmp_path, shell, first):
    arguments = (sys.executable, PROBE.format(first=first), sysconfig.get_path("purelib"))
    options = ("--max-retries", "9", "--verbose")
    done = run_python(*RUN, *options, "--", "sh", "-c", shell, *arguments, cwd=tmp_path)
    assert done.stdout == "HardenedIterator 9 SourceFileLoader\n", done.stderr
    first, line = done.stderr.splitlines()
    assert first.startswith("loaderproof: active")
    assert "Hardening a DataLoader with 1 workers" in line


FLAKY = """
import torch
class Throttled(Exception): ...
errors = [Throttled(), OSError()]
class Flaky(list):
    def __getitem__(self, index):
        if errors:
            raise errors.pop()
        return index
print(*(loader := torch.utils.data.DataLoader(Flaky("ab"), None)), loader.stats.retries)
"""


def test_errors_to_retry_may_be_the_programs_own(quick_interpreters):
    options = ("--retry-on", "OSError", "--retry-on", "__main__.Throttled")
    done = run_python(*RUN, *options, "--", sys.executable, "-c", FLAKY)
    assert done.stdout == "0 1 2\n", done.stderr
    assert done.stderr.count("Trying again") == 2


def test_new_worker_finds_loaderproof_where_it_is_not_installed(tmp_path):
    program = "import sitecustomize, sys, loaderproof.options; print('torch' in sys.modules)"
    done = run_python(*RUN, "--", sys.executable, "-S", "-c", program, cwd=tmp_path)
    assert done.stdout == "False\n", done.stderr


def test_users_own_sitecustomize_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MINE = 'yes'")
    program = "import sitecustomize; print(sitecustomize.MINE)"
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert run_python(*RUN, sys.executable, "-c", program, env=environment).stdout == "yes\n"


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (["sh", "-c", "exit 42"], 42),
        (["sh", "-c", "kill -PIPE $$"], -signal.SIGPIPE),
        (["sh", "-c", 'test "$*" = "-- --help"', "sh", "--", "--help"], 0),
        (["no-such-command"], 127),
        (["/dev/null"], 126),
    ],
)
def test_exit_status_is_the_commands(command, status):
    assert run_python(*RUN, "--", *command).returncode == status


def test_each_signal_arrives_once_also_from_a_terminal():
    program = """
import os, signal, sys
wanted = {signal.SIGINT, signal.SIGTERM, signal.SIGRTMIN}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
os.close(os.open(os.ttyname(0), os.O_RDWR))  # which makes it the controlling terminal
print(os.getpid(), flush=True)
for _ in wanted:
    print(int(signal.sigwait(wanted)), flush=True)
print(len(signal.sigpending()))
"""
    terminal, far_end = os.openpty()
    command = [sys.executable, *RUN, "--", sys.executable, "-c", program]
    options = {"stdin": far_end, "stdout": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen(command, **options) as process:
        try:
            assert int(process.stdout.readline()) == process.pid
            os.write(terminal, b"\x03")
            assert int(process.stdout.readline()) == signal.SIGINT
            os.killpg(process.pid, signal.SIGRTMIN)  # our own unreaped child's group
            assert int(process.stdout.readline()) == signal.SIGRTMIN
            process.terminate()
            assert process.communicate(timeout=PATIENCE)[0].split() == [b"15", b"0"]
        finally:
            process.kill()
            os.close(terminal)
            os.close(far_end)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "a command is required"),
        (["--"], "a command is required"),
        (["--stall-timeout", "0", "--", "false"], "--stall-timeout must be"),
        (["--max-retries", "many", "--", "false"], "--max-retries"),
        (["--max-retry", "1", "--", "false"], "unrecognized arguments: --max-retry"),
        (["--retry-on", "OSErorr", "--", "false"], "did you mean 'OSError'?"),
        (["--retry-on", "tarfile.Oops", "--", "false"], "'tarfile.Oops', which can't be found"),
        (["--retry-on", "int", "--", "false"], "--retry-on takes subclasses of Exception"),
        (["--retry-on", "OSError", "--max-retries", "0", "--", "false"], "needs --max-retries"),
    ],
)
def test_bad_usage_gets_one_line(capsys, monkeypatch, arguments, complaint):
    monkeypatch.setattr(os, "execvpe", lambda *_: pytest.fail("the command was run"))
    assert main(["run", *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert complaint in line


DAMAGED = """
import errno, logging, torch
torch.multiprocessing.set_start_method("fork")
class Files(list):
    def __getitem__(self, index):
        raise OSError(errno.ESTALE, "stale") if index else ValueError("not a JPEG")
for workers in (0, 1):
    batches = iter(torch.utils.data.DataLoader(Files([0, 1]), num_workers=workers))
    for _ in range(2):
        try:
            next(batches)
        except Exception as error:
            print(error, *getattr(error, "__notes__", ()))
logging.getLogger("loaderproof").warning("a %s", "message")
"""


@pytest.mark.skipif(sys.version_info < (3, 11), reason="exceptions have no notes before 3.11")
def test_error_names_the_option_that_would_survive_it_and_messages_carry_our_name():
    done = run_python(*RUN, "--quiet", "--", sys.executable, "-c", DAMAGED)
    lines = done.stdout.splitlines()
    assert lines[:2] == lines[2:]
    assert lines[0].startswith("not a JPEG loaderproof: 'run --replace-bad-samples N'")
    assert "'run --retry-on OSError'" in lines[1]
    assert done.stderr == "loaderproof: a message\n"
