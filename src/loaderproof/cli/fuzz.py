"""``loaderproof fuzz``."""

import argparse
import contextlib
import functools
import itertools
import math
import time
from typing import Any

from loaderproof.cli import finds, usage
from loaderproof.cli.listing import add_habits
from loaderproof.cli.usage import Status
from loaderproof.gate import extension
from loaderproof.harness.runner import Runner, default_jobs
from loaderproof.messages import counted
from loaderproof.report import terminal

_DEFAULT_SECONDS = 60


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "fuzz",
        help="search for failures with generated workloads and faults",
        epilog="Exit status: 0 nothing was found, 1 a failure, 2 bad usage, 3 no fault landed.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    usage.add_one_loader(parser)
    usage.add_start_methods(parser, default="fork, and the others once in a hundred")
    add_habits(parser, "every schedule has, besides those that are drawn")
    usage.add_extend(parser)
    add("--seconds", type=usage.positive, metavar="N", help="to search for (default 60)")
    add("--schedules", type=usage.positive, metavar="N", help="stop after this many")
    add("--seed", type=usage.seed, default=0, metavar="N", help="of the generators (default 0)")
    add(
        "--trials", type=usage.positive, default=3, metavar="N", help="cold, to confirm (default 3)"
    )
    usage.add_judging(parser, jobs="4 per core", out="save failures in DIR/failures/")
    usage.add_verbose(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> Status:
    # Only now: Hypothesis takes longer to import than all the rest of the command.
    from loaderproof.search import generating
    from loaderproof.search.fuzzing import Fuzzer

    began, subject = time.monotonic(), usage.one_loader(arguments)
    more = extension.load(arguments.extend or ())
    usage.prepare_out(arguments.out)
    seconds = arguments.seconds or (math.inf if arguments.schedules else _DEFAULT_SECONDS)
    with contextlib.closing(Runner()) as runner:
        runner.admit(subject)
        fuzzer = Fuzzer(
            runner,
            subject,
            arguments.require,
            arguments.trials,
            functools.partial(finds.announce, arguments.out, arguments.verbose),
            more.checkers,
        )
        tally = fuzzer.tally
        with terminal.heartbeat(
            lambda: f"schedules: {tally.schedules}, distinct failures: {len(tally.signatures)}"
        ):
            sketches = generating.generate(
                arguments.seed, arguments.start_methods or (), arguments.habits, more.recipes
            )
            jobs = arguments.jobs or 2 * default_jobs()
            fuzzer.run(itertools.islice(sketches, arguments.schedules), seconds, jobs)
    terminal.print_rows([(str(count), name) for name, count in tally.signatures.most_common()])
    idle, elapsed = tally.schedules - tally.judged, time.monotonic() - began
    terminal.print_conclusion(
        f"{subject.name}: {counted(len(tally.signatures), 'distinct failure')} in {tally.failed} "
        f"of {counted(tally.judged, 'schedule')}, {tally.several_landed} with several faults"
        + (f". In {idle} more no fault landed or applied" if idle else "")
        + f" (requiring {arguments.require}, seed {arguments.seed}, {elapsed:.0f} s)",
        held=bool(tally.judged) and not tally.failed,
    )
    if tally.failed:
        finds.advise(arguments.out, arguments.verbose)
    return Status.FAILED if tally.failed else Status.HELD if tally.judged else Status.UNJUDGED
