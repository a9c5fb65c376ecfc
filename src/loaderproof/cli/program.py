"""``loaderproof check -- COMMAND``."""

import argparse
import contextlib
import shlex
import sys
import textwrap
from collections.abc import Sequence

from loaderproof import scenarios
from loaderproof.cli.usage import UsageError
from loaderproof.gate.settings import Settings
from loaderproof.harness.runner import Runner
from loaderproof.model.ruling import Ruling
from loaderproof.model.schedule import Scenario, Subject
from loaderproof.report import terminal
from loaderproof.report.markup import printable
from loaderproof.scenarios import commands
from loaderproof.search.program import Program, ProgramError

_HARDENING = (sys.executable, "-m", "loaderproof", "run", "--")


def confirm(subject: Subject, runs: int, yes: bool) -> None:
    print(
        f"This runs the command below {runs} times in this folder, and kills or interrupts most of "
        "those runs. It may overwrite its own checkpoints, logs and other outputs, or leave them "
        "half written, and whatever else it does, such as logging to a service, happens each time."
        f"\n\n    {printable(subject.name)}\n",
        file=sys.stderr,
    )
    if yes:
        return
    if not sys.stdin or not sys.stdin.isatty():
        raise UsageError("nothing was run: there is no terminal to confirm on, so pass --yes")
    print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise UsageError("nothing was run")


def admit(runner: Runner, subject: Subject, batches: int) -> Program:
    print(f"Running {printable(subject.name)} twice with no fault", file=sys.stderr)
    try:
        program = Program(runner, subject, batches)
    except ProgramError as error:
        if error.output:
            print(textwrap.indent(printable(error.output), "  | "), file=sys.stderr)
        raise
    if not program.repeats_its_data:
        print(
            f"Two fault-free runs of {printable(subject.name)} gave different batches, so its data "
            "is not compared. Seed it, with torch.manual_seed, to have that checked too."
        )
    return program


def _select(globs: Sequence[str], *shape: int) -> list[Scenario]:
    return scenarios.select(globs, ["command"], commands.for_program(*shape))


def check(arguments: argparse.Namespace, words: list[str], settings: Settings) -> list[Ruling]:
    """On the program and then, with ``--harden``, on as many results for it under our loader."""
    stop_at = arguments.batches or commands.ENOUGH_BATCHES
    subjects = [Subject("command", shlex.join(words))]
    subjects += [Subject("command", shlex.join([*_HARDENING, *words]))] * arguments.harden
    seeds = settings.seeds()
    count = len(_select(arguments.only, stop_at, stop_at, 1))
    confirm(subjects[0], len(subjects) * (2 + count * len(seeds)), arguments.yes)
    results = []
    with contextlib.closing(Runner()) as runner:
        programs = [admit(runner, subject, stop_at) for subject in subjects]
        first = programs[0]
        selected = _select(arguments.only, stop_at, first.batches, first.batches_per_worker)
        # One at a time: its runs would fight over its ports and files.
        with terminal.progress(len(programs) * count) as advance:
            for program in programs:
                for scenario in selected:
                    results.append(program.run(scenario, seeds))
                    advance(results[-1])
    rulings = [Ruling.by_requirement(result, settings.requirement) for result in results]
    return rulings[:count] + [ruling.without_a_say() for ruling in rulings[count:]]
