"""``loaderproof replay``."""

import argparse
import contextlib
import time
from typing import Any

from loaderproof.cli import consent, judging, usage
from loaderproof.cli.usage import Status
from loaderproof.harness.runner import Runner, default_jobs
from loaderproof.model.ruling import Ruling, Run
from loaderproof.report import terminal

_IF_FAILED = "--verbose shows the evidence, and 'loaderproof report' makes a script of it."
_IF_HELD = "It did not fail this time. If it is a race, more --trials may show it."


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "replay",
        help="run a saved failure again",
        epilog="It imports the subject that the file names. The exit status is as for 'check'.",
    )
    add = parser.add_argument
    add("failure", type=usage.saved_failure, metavar="FAILURE.json")
    add(
        "--trials", type=usage.positive, default=1, metavar="N", help="from its seed on (default 1)"
    )
    add("--yes", action="store_true", help="if it is a command's, run that without asking")
    usage.add_verbose(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> Status:
    began, failure = time.monotonic(), arguments.failure
    seeds = range(failure.trial.seed, failure.trial.seed + arguments.trials)
    consent.confirm(failure.subject, str(consent.runs([failure.scenario], seeds)), arguments.yes)
    with contextlib.closing(Runner()) as runner:
        case = [failure.subject], [failure.scenario]
        (result,) = judging.run_trials(runner, *case, seeds, default_jobs())
    rulings = [Ruling.by_requirement(result, failure.requirement)]
    if arguments.verbose:
        terminal.print_evidence(rulings)
    terminal.print_failures(rulings)
    terminal.print_comparison(failure, result)
    advice = _IF_FAILED if rulings[0].failed else _IF_HELD
    return judging.conclude(Run(rulings, failure.requirement, time.monotonic() - began), advice)
