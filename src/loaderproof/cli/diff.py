"""``loaderproof diff``."""

import argparse
import contextlib
import functools
import itertools
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from loaderproof import adapters
from loaderproof.cli import finds, usage
from loaderproof.cli.usage import Status, UsageError
from loaderproof.harness.runner import Runner, default_jobs
from loaderproof.report import terminal

if TYPE_CHECKING:
    from loaderproof.search.diff.comparing import Tally


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "diff",
        help="compare a loader with torch's on generated programs",
        epilog="Exit status: 0 nothing was worse than under torch, 1 something was, 2 bad usage, "
        "3 no program could be compared.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    usage.add_one_loader(parser)
    usage.add_start_methods(parser, default="fork, and the others three times in a thousand")
    add("--programs", type=usage.positive, default=200, metavar="N", help="to run (default 200)")
    add("--seed", type=usage.seed, default=0, metavar="N", help="of the generator (default 0)")
    add(
        "--trials",
        type=usage.positive,
        default=5,
        metavar="N",
        help="in which a difference must show again, to be confirmed (default 5)",
    )
    add("--jobs", type=usage.positive, metavar="N", help="trials at a time (default: 2 per core)")
    add("--out", type=Path, metavar="DIR", help="save failures in DIR/failures/")
    usage.add_verbose(parser)
    parser.set_defaults(run=run)


def _print_counts(tally: "Tally") -> None:
    groups = {"": tally.signatures, "not confirmed: ": tally.unconfirmed}
    groups["tolerated: "] = tally.tolerated
    terminal.print_rows(
        [
            (str(count), label + name)
            for label, counts in groups.items()
            for name, count in sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))
        ]
    )


def run(arguments: argparse.Namespace) -> Status:
    # Only now: Hypothesis takes longer to import than all the rest of the command.
    from loaderproof.search.diff import generating
    from loaderproof.search.diff.comparing import Comparer

    began, subject = time.monotonic(), usage.one_loader(arguments)
    if (adapter := adapters.named(subject.name)) and adapter.lacks:
        raise UsageError(f"{subject.name} does not take all of torch's arguments, as 'diff' needs")
    usage.prepare_out(arguments.out)
    with contextlib.closing(Runner()) as runner:
        runner.admit(subject)
        comparer = Comparer(
            runner,
            subject,
            arguments.trials,
            functools.partial(finds.announce, arguments.out, arguments.verbose),
        )
        tally = comparer.tally
        with terminal.heartbeat(lambda: f"{tally.programs} programs, {tally.failed} worse"):
            programs = generating.generate(arguments.seed, arguments.start_methods or ())
            jobs = arguments.jobs or default_jobs()
            comparer.run(itertools.islice(programs, arguments.programs), jobs)
    _print_counts(tally)
    terminal.print_conclusion(
        f"{subject.name}: worse than torch in {tally.failed} of {tally.judged} programs; "
        f"{tally.programs - tally.judged} more did not finish under torch "
        f"(seed {arguments.seed}, {time.monotonic() - began:.0f} s)",
        held=bool(tally.judged) and not tally.failed,
    )
    if tally.failed:
        finds.advise(arguments.out, arguments.verbose)
    return Status.FAILED if tally.failed else Status.HELD if tally.judged else Status.UNJUDGED
