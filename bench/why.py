"""Measures ``loaderproof why``: the hangs that it names, its false alarms, and how soon it answers.

The exit status is 1 if it misnames a hang, or calls a healthy trial stuck.
"""

import argparse
import collections
import contextlib
import functools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from fixtures import asking_why, hung_jobs
from fixtures.asking_why import KNOWN_CAUSES, OURS, TORCH, TORCHDATA
from loaderproof import scenarios
from loaderproof.harness.runner import Runner
from loaderproof.model import events
from loaderproof.model.schedule import Subject

_WORKERS, _REPEATS = 32, 3


def causes(_: int) -> bool:
    chosen = scenarios.select(list(KNOWN_CAUSES), ["loader"])
    cases = [(Subject("loader", name), each) for name in (TORCH, TORCHDATA) for each in chosen]
    named = 0
    with contextlib.closing(Runner()) as runner:
        for result in runner.run_all(cases, [0], jobs=2):
            found = [stall.cause for stall in result.worst.history.of(events.Stall)]
            named += found == [KNOWN_CAUSES[result.scenario.name]]
            print(result.subject.name, result.scenario.name, *found)
    print(f"It named {named} of {len(cases)} hangs.")
    return named == len(cases)


def healthy(runs: int) -> bool:
    cores = len(os.sched_getaffinity(0))
    with contextlib.ExitStack() as stack:
        for _ in range(cores):
            stack.callback(stack.enter_context(subprocess.Popen(hung_jobs.BUSY)).kill)
        runner = stack.enter_context(contextlib.closing(Runner()))
        work = [
            functools.partial(asking_why.ask_of_healthy_trial, runner, *case, seed)
            for seed, case in enumerate(asking_why.healthy_cases(runs))
        ]
        answers = runner.in_order(work, jobs=2 * cores)
        load = os.getloadavg()[0]
    for verdict, text in answers:
        if verdict != "progress":
            print(text)
    counts = collections.Counter(verdict for verdict, _ in answers)
    print(f"{runs} healthy trials on {cores} cores at a load of {load:.0f}: {dict(counts)}")
    return not counts["stuck"]


def speed(_: int) -> bool:
    for loader, mode in ((TORCH, "sleep"), (OURS, "sleep"), (TORCH, "busy"), (OURS, "busy")):
        with (
            tempfile.TemporaryDirectory() as folder,
            asking_why.started_job(Path(folder), mode, loader, _WORKERS) as pid,
        ):
            if mode != "busy":
                asking_why.await_quiet(pid)
            for _ in range(_REPEATS):
                began, words = time.monotonic(), ["-m", "loaderproof", "why", str(pid)]
                status = subprocess.run([sys.executable, *words], capture_output=True).returncode
                print(f"{loader}, {mode}: status {status} in {time.monotonic() - began:.1f} s")
    return True


def main() -> int:
    parts = {part.__name__: part for part in (causes, healthy, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--runs", type=int, default=200, help="of healthy trials")
    arguments = parser.parse_args()
    held = [parts[name](arguments.runs) for name in arguments.only or parts]
    return int(not all(held))


if __name__ == "__main__":
    sys.exit(main())
