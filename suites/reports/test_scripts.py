"""Generated scripts show a failure where it is, and only there. `make reports` tries them all."""

import ast
import dataclasses
import functools
import platform
import re
import sys

import pytest

from fixtures.checks import ROOT, run_python
from loaderproof import faults, scenarios, standalone
from loaderproof.faults import AWAIT_QUIET, after_batch, kill, pause, storm
from loaderproof.harness.runner import Runner
from loaderproof.harness.spec import Script
from loaderproof.model import events
from loaderproof.model.history import History
from loaderproof.model.schedule import Subject
from loaderproof.model.verdict import Failure, Finding, Outcome, Trial

OURS = {"loader": "loaderproof:DataLoader", "monitor": "loaderproof:Monitor"}
MODULES = {
    "broken": "fixtures.broken_loaders",
    "fair": "fixtures.fair_loaders",
    "demanding": "fixtures.demanding_loaders",
    "monitor": "fixtures.broken_monitors",
    "psutil": "fixtures.psutil_logger",
    "torch": "torch.utils.data",
}
# Where torch is the subject, it fails in that way every time.
SPREAD = """
broken:drops_last_batch              data/two-epochs                    wrong data      the data
broken:flips_one_bit                 data/two-epochs                    wrong data      the data
broken:recycles_under_numpy_views    data/views-kept                    wrong data      the data
broken:ServesStaleBatch              data/persistent-after-break        wrong data      the data
broken:repeats_batch_on_death        kill/segfault-once                 wrong data      the data
broken:reseeds_replacements          kill/worker-idle                   wrong data      the data
broken:draws_again_on_a_retry        storage/stale-handle               wrong data      the data
broken:ends_epoch_on_a_read_error    storage/http-reset                 wrong data      the data
broken:exits_zero_on_death           kill/exit-once                     abort           exited early
broken:aborts_at_exit                data/two-epochs                    abort           of SIGABRT
torch:DataLoader                     signal/term-in-checkpoint          abort           checkpoint
broken:swallows_ctrl_c               shutdown/ctrl-c-in-worker-init     lost interrupt  Ctrl+C
broken:never_resumes_workers         kill/worker-stopped                hang            running
broken:waits_for_busy_workers        shutdown/break-on-slow-sample      hang            running
torch:DataLoader                     resource/tmpdir-gone               hang            running
torch:DataLoader                     resource/tiny-shm-custom-collate   hang            running
broken:watches_parent_from_a_thread  kill/trainer-worker-holds-gil      leak            outlive
broken:leaks_detached_process        data/two-epochs                    leak            processes
broken:leaks_zombie                  data/two-epochs                    leak            zombies
broken:leaks_descriptor              data/two-epochs                    leak            descriptors
broken:leaks_thread                  data/two-epochs                    leak            threads
broken:leaks_mapping                 data/two-epochs                    leak            shared
broken:leaks_temp_file               data/two-epochs                    leak            temporary
torch:DataLoader                     resource/shared-memory-refused     leak            /dev/shm
broken:opens_a_file_in_each_fork     resource/fork-without-descriptors  noise           noise
broken:does_not_retry_eintr          signal/usr1-storm-trainer          clean error     Interrupted
fair:gives_up_at_once                kill/worker-mid-write              clean error     ends with
demanding:needs_its_helper           kill/helpers                       clean error     EOFError
psutil:sample                        monitor/undumpable-child           abort           raised
monitor:splits_stat_on_spaces        monitor/oddly-named-child          abort           raised
monitor:ReportsZeroForUnknown        monitor/proc-denied                wrong data      the data
monitor:LeaksOnRefusal               monitor/undumpable-child           leak            descriptors
"""
needs_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the filter is for x86-64")


def scenario_named(name):
    (scenario,) = scenarios.select([name], OURS)
    return scenario


def supposed(subject, scenario, outcome, kind="", happened=()):
    """A failure that was never run."""
    history = History((*happened, events.Exit(0)))
    trial = Trial(0, history, (Finding(outcome, "on stderr: something", kind=kind),))
    return Failure(Subject(scenario.kind, subject), scenario, "safety", 1, 1, trial)


def run_warm(runner, path, text, refused=()):
    path.write_text(text)
    return runner.run_script(Script(str(ROOT / "fixtures/warm_script.py"), (str(path), *refused)))


def test_every_scenario_gives_a_short_sound_script_with_no_import_of_ours(tmp_path):
    findings = [
        (Outcome.HANG, ""),
        (Outcome.LEAK, "temp files"),
        (Outcome.LEAK, "descriptors"),
        (Outcome.ABORT, "SIGABRT"),
    ]
    for number, scenario in enumerate(scenarios.CATALOGUE):
        if scenario.schedule.programs:  # a comparison with torch has no script
            continue
        wrong = Outcome.WRONG_DATA, "changed" if scenario.kind == "loader" else "corrupt"
        for outcome, kind in (findings[number % len(findings)], wrong):
            text = standalone.write(supposed("theirs:Subject", scenario, outcome, kind))
            (tmp_path / f"{number}-{scenario.name.split('/')[1]}-{kind}.py").write_text(text)
        tree = ast.parse(text)
        compile(tree, scenario.name, "exec")
        imports = [n for n in ast.walk(tree) if isinstance(n, ast.Import | ast.ImportFrom)]
        names = {getattr(node, "module", alias.name) for node in imports for alias in node.names}
        modules = {name.partition(".")[0] for name in names}
        assert modules - sys.stdlib_module_names <= {"torch", "numpy", "theirs"}, scenario.name
        if not scenario.schedule.workload.dataset.habits:  # whose source a script carries
            assert len(list(filter(None, text.splitlines()))) <= 530, scenario.name
    pytest.importorskip("ruff")
    linted = run_python(
        "-m",
        "ruff",
        "check",
        "--isolated",
        "--no-cache",
        "--select=F",
        "--output-format=concise",
        tmp_path,
    )
    assert linted.returncode == 0, linted.stdout + linted.stderr


@pytest.mark.usefixtures("shared_zygote", "namespaces")
@pytest.mark.costly
def test_scripts_show_every_kind_of_failure_and_are_quiet_about_ours(tmp_path):
    """All in one, so that the waits for hangs and leaks overlap."""
    runner = Runner()

    def script_of(subject, name, outcome):
        module, _, attribute = subject.partition(":")
        scenario, outcome = scenario_named(name), Outcome(outcome)
        failure = supposed(f"{MODULES[module]}:{attribute}", scenario, outcome)
        if outcome is Outcome.HANG:  # its script takes nothing from the trial
            return failure
        trial = runner.run_trial(failure.subject, scenario, 0)
        findings = tuple(finding for finding in trial.findings if finding.outcome is outcome)
        assert findings, (subject, trial.findings)
        return dataclasses.replace(failure, trial=Trial(0, trial.history, findings))

    def try_out(number, subject, name, outcome, words):
        failure = script_of(subject, name, outcome)
        shown = run_warm(runner, tmp_path / f"{number}.py", standalone.write(failure))
        assert shown.status == 1, (subject, shown.stderr)
        assert words in re.findall(f"(?m)^{standalone.MARKER}.*", shown.stderr)[0]
        kind = failure.subject.kind
        sound = "fixtures.fair_loaders:retrying" if name.startswith("storage/") else OURS[kind]
        fixed = dataclasses.replace(failure, subject=Subject(kind, sound))
        quiet = run_warm(runner, tmp_path / f"{number}-ours.py", standalone.write(fixed))
        assert quiet.status == 0, (name, quiet.stderr)
        assert shown.of(events.Leak) == quiet.of(events.Leak) == [], subject

    rows = [re.split(r"\s{2,}", line) for line in SPREAD.strip().splitlines()]
    rows.sort(key=lambda row: row[2] not in ("hang", "leak"))
    runner.in_order([functools.partial(try_out, n, *row) for n, row in enumerate(rows)], 3)


@pytest.mark.parametrize(
    ("name", "outcome", "kind"),
    [
        ("shutdown/break-on-slow-sample", Outcome.HANG, ""),
        ("kill/trainer-workers-idle", Outcome.LEAK, "processes"),
    ],
)
def test_script_takes_torchs_bounded_delay_for_no_bug(runner, tmp_path, name, outcome, kind):
    killed = [events.Fault(signal="SIGKILL", target="trainer")]
    failure = supposed("torch.utils.data:DataLoader", scenario_named(name), outcome, kind, killed)
    history = run_warm(runner, tmp_path / "repro.py", standalone.write(failure))
    assert history.status == 0, history.stderr


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_script_hits_the_worker_that_the_trial_hit(runner, tmp_path, seed):
    steps = after_batch(3, AWAIT_QUIET, kill("worker"))
    failure = supposed(OURS["loader"], faults.scenario("a", "A", steps, workers=3), Outcome.HANG)
    history = runner.run_trial(failure.subject, failure.scenario, seed).history
    in_epoch = history.before(events.Fault).of(events.WorkerStarted)[-3:]
    place = sorted(event.pid for event in in_epoch).index(history.of(events.Fault)[0].victims[0])

    failure = dataclasses.replace(failure, trial=dataclasses.replace(failure.trial, seed=seed))
    text = standalone.write(failure).replace(
        "tell(WorkerStarted())",
        "tell(WorkerStarted()); os.write(2, b'%d is %d\\n' % (os.getpid(), worker_id))",
    )
    output = run_warm(runner, tmp_path / "repro.py", text).stderr
    victim = re.search(r"SIGKILL to worker \(pid (\d+)", output)[1]
    assert f"{victim} is {place}\n" in output
    assert place == seed


def test_storm_of_a_script_spares_the_trainer_as_in_the_trial(runner, tmp_path):
    """Only the workers handle the signal here, so it would be the end of the trainer."""
    storming = faults.scenario("a", "A", after_batch(1, storm("USR1", "workers"), pause(0.2)))
    failure = supposed(OURS["loader"], storming, Outcome.ABORT, "SIGUSR1")
    text = standalone.write(failure).replace(
        "tell(WorkerStarted())",
        "signal.signal(signal.SIGUSR1, signal.SIG_IGN); tell(WorkerStarted())",
    )
    history = run_warm(runner, tmp_path / "repro.py", text)
    assert "the storm ends after" in history.stderr
    assert "BUG" not in history.stderr


def test_script_runs_in_a_fresh_interpreter_without_loaderproof(runner, tmp_path):
    subject = Subject("monitor", "fixtures.psutil_logger:sample")
    failure = supposed(subject.name, scenario_named("monitor/undumpable-child"), Outcome.ABORT)
    (tmp_path / "loaderproof.py").write_text("raise ImportError('not installed here')")
    (tmp_path / "repro.py").write_text(standalone.write(failure))
    script = Script(str(tmp_path / "repro.py"), (), (sys.executable,), (f"PYTHONPATH={ROOT}",))
    assert runner.run_script(script).stderr.endswith("BUG: the monitor raised\n")


@needs_x86
@pytest.mark.parametrize(
    ("subject", "name", "refused", "status"),
    [
        (OURS["loader"], "kill/worker-mid-write", ("pidfd_open", "pidfd_send_signal"), 0),
        (OURS["loader"], "shutdown/ctrl-c-prefetch-thread", ("pipe2",), 2),
        (OURS["loader"], "resource/tiny-shm", ("mount",), 2),
        (OURS["loader"], "resource/tiny-shm", ("unshare",), 2),
        ("not_installed:Loader", "data/two-epochs", (), 2),
    ],
)
def test_what_the_machine_lacks_is_no_bug(runner, tmp_path, subject, name, refused, status):
    failure = supposed(
        subject, scenario_named(name), Outcome.LOST_INTERRUPT if status else Outcome.HANG
    )
    history = run_warm(runner, tmp_path / "repro.py", standalone.write(failure), refused)
    assert history.status == status, history.stderr


def test_fault_that_is_refused_is_no_bug(runner, tmp_path):
    scenario = scenario_named("resource/tmpdir-gone")
    text = standalone.write(supposed(OURS["loader"], scenario, Outcome.ABORT, "exit"))
    refused = text.replace("shutil.rmtree(job.tmpdir, ignore_errors=True)", "os.mkdir(job.tmpdir)")
    history = run_warm(runner, tmp_path / "repro.py", refused)
    assert history.status == standalone.CANNOT_RUN
    assert "FileExistsError" in history.stderr


def test_trainer_that_has_no_group_yet_is_ended_all_the_same(runner, tmp_path):
    scenario = scenario_named("data/two-epochs")
    text = standalone.write(supposed(OURS["loader"], scenario, Outcome.ABORT, "SIGABRT"))
    text = text.replace("os.setsid()", "signal.pause()")
    history = run_warm(
        runner, tmp_path / "repro.py", re.sub(r"job.judge\(\d+", "job.judge(0", text)
    )
    assert (history.status, history.stderr, history.of(events.Leak)) == (
        standalone.CANNOT_RUN,
        "",
        [],
    )


def test_killing_helpers_spares_bystanders_without_the_preamble(runner, namespaces, tmp_path):
    """The trial's own pid namespace holds the bystander, and all that a stray kill could reach."""
    subject = "fixtures.demanding_loaders:needs_its_helper"
    failure = supposed(subject, scenario_named("kill/helpers"), Outcome.CLEAN_ERROR, "EOFError")
    text, edits = re.subn(r"mount = isolate\(\)", "mount = None", standalone.write(failure))
    assert edits == 1
    (tmp_path / "repro.py").write_text(text)
    beside = f"""import os, runpy, subprocess
bystander = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
if not (script := os.fork()):
    runpy.run_path({str(tmp_path / "repro.py")!r}, run_name="__main__")
os.waitpid(script, 0)
print("the bystander:", bystander.poll())
"""
    history = run_warm(runner, tmp_path / "beside.py", beside)
    lines = history.stderr.splitlines()
    assert "BUG: training ends with EOFError" in lines
    assert "the bystander: None" in lines
