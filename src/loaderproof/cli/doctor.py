"""``loaderproof doctor``."""

import argparse
import contextlib
import functools
import importlib.metadata
import importlib.util
import os
import platform
from typing import Any, NamedTuple

import loaderproof
from loaderproof import scenarios
from loaderproof.cli.usage import OUR_LOADER, OUR_MONITOR, Status
from loaderproof.faults import steps
from loaderproof.gate import baseline_file, settings
from loaderproof.harness.runner import Runner, default_jobs
from loaderproof.model import events
from loaderproof.model.schedule import Scenario, Subject
from loaderproof.model.verdict import Outcome
from loaderproof.report import terminal
from loaderproof.search import sweeping

_OURS = {
    "loader": Subject("loader", OUR_LOADER),
    "monitor": Subject("monitor", OUR_MONITOR),
}


class _Need(NamedTuple):
    name: str
    witness: Scenario  # it is run, since nothing else shows what a sandbox will allow
    users: str
    remedy: str = ""


def _scenario(name: str) -> Scenario:
    return scenarios.select([name], ["loader", "monitor"])[0]


def _users(need: str) -> str:
    return ", ".join(
        scenario.name
        for scenario in scenarios.CATALOGUE
        if any(action.needs == need for action in scenario.schedule.actions)
    )


def _needs() -> list[_Need]:
    return [
        _Need("killing a worker", _scenario("kill/worker-idle"), "kill/*"),
        _Need("signal storms", _scenario("signal/chld-storm-trainer"), "signal/*-storm-*"),
        _Need(
            "namespaces",
            _scenario("proc/gone"),
            _users("namespaces"),
            "Be root with CAP_SYS_ADMIN, or allow unprivileged user namespaces; on Ubuntu: "
            "sysctl kernel.apparmor_restrict_unprivileged_userns=0",
        ),
        _Need(
            "being refused by /proc",
            _scenario("monitor/undumpable-child"),
            _users("being refused by /proc"),
        ),
        _Need(
            "seeing system calls",
            _scenario("kill/worker-mid-write"),
            _users("seeing system calls"),
            "Add CAP_SYS_PTRACE, or set kernel.yama.ptrace_scope to 0 or 1",
        ),
        _Need(
            "a pipe of packets",
            steps.scenario("doctor/slow-stderr", "", batches=2, slow_stderr=True),
            ", ".join(
                s.name for s in scenarios.CATALOGUE if s.schedule.workload.trainer.slow_stderr
            ),
        ),
        _Need(
            "seccomp notification",
            _scenario("storage/short-reads"),
            "storage/*, sweep read",
            "It needs x86-64, Linux 5.6 or later, and in a container CAP_SYS_PTRACE",
        ),
        _Need(
            "ptrace",
            sweeping.plainest_survey("kill"),
            "sweep eintr, sweep kill, sweep errno",
            "Add CAP_SYS_PTRACE, or use a seccomp profile that allows ptrace",
        ),
    ]


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "doctor",
        help="show which faults this machine allows",
        epilog="Exit status: 0 everything can run, 2 bad settings, 3 something is lacking.",
    )
    parser.set_defaults(run=run)


def _objection(runner: Runner, need: _Need) -> str | None:
    trial = runner.run_trial(_OURS[need.witness.kind], need.witness, 0)
    if trial.outcome in (Outcome.RECOVERED, Outcome.SLOW):
        return None
    refusals = [event.text for event in trial.history.of(events.Unavailable)]
    return (refusals or [f"{trial.outcome.value}: {trial.findings[0].summary}"])[0]


def _extras() -> list[tuple[str, str, str]]:
    wanted = {
        "matplotlib": ("monitor --plot", importlib.util.find_spec("matplotlib")),
        "nvidia-ml-py": ("the monitor's GPU figures", importlib.util.find_spec("pynvml")),
        "pytest-xdist": ("pytest -n", importlib.util.find_spec("xdist")),
        "a memory cgroup": (
            "the monitor's cgroup figures",
            loaderproof.Monitor().sample()["cgroup_memory_bytes"] is not None,
        ),
        "x86-64": ("the old releases of repro", platform.machine() == "x86_64"),
    }
    return [
        ("ok", name, "") if is_there else ("optional", name, f"absent; only for {purpose}")
        for name, (purpose, is_there) in wanted.items()
    ]


def run(arguments: argparse.Namespace) -> Status:
    table = settings.of_project()
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        print(
            f"loaderproof {loaderproof.__version__}, torch {importlib.metadata.version('torch')}, "
            f"Python {platform.python_version()}, {platform.system()} {platform.release()} on "
            f"{platform.machine()}, uid {os.geteuid()}\n"
        )
    needs = _needs()
    with contextlib.closing(Runner()) as runner:
        for subject in (*_OURS.values(), *table.judged):
            runner.admit(subject)
        work = [functools.partial(_objection, runner, need) for need in needs]
        objections = runner.in_order(work, default_jobs())
    rows = [("ok", f"{subject.name} loads", "") for subject in table.judged if not table.command]
    if table.baseline and table.baseline.exists():
        entries = baseline_file.read(table.baseline)
        rows.append(("ok", str(table.baseline), f"{len(entries)} entries"))
    for need, objection in zip(needs, objections, strict=True):
        rows.append(("LACKING" if objection else "ok", need.name, objection or ""))
        if objection:
            rows += [("", "", text) for text in (f"Unknown: {need.users}", need.remedy) if text]
    terminal.print_rows([*rows, *_extras()])
    if any(objections):
        terminal.print_conclusion("\nAll runs but what is listed as unknown.", held=False)
        return Status.UNJUDGED
    terminal.print_conclusion("\nEverything can run.", held=True)
    return Status.HELD
