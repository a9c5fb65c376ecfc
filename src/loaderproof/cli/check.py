"""``loaderproof check``."""

import argparse
import dataclasses
import functools
import shlex
import sys
from pathlib import Path
from typing import Any

from loaderproof.cli import gating, usage
from loaderproof.cli.usage import Status, UsageError
from loaderproof.gate import pyproject
from loaderproof.gate import settings as project
from loaderproof.gate.settings import Settings
from loaderproof.model.schedule import Subject, SubjectKind

_HARDENING = shlex.join([sys.executable, "-m", "loaderproof", "run"])


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "check",
        help="inject faults into loaders, monitors or a program",
        epilog="[tool.loaderproof] in pyproject.toml supplies what the options leave open. If "
        "neither names a subject, loaderproof's own are checked. Exit status: 0 all held, 1 a "
        "failure, 2 bad usage, 3 nothing failed but something could not be judged.",
        allow_abbrev=False,
    )
    for flag, text in {
        "--loader": usage.LOADER_HELP,
        "--monitor": "a function that takes one sample, or a class with sample()",
        "--compare-loader": "a loader to show alongside, without a say in the exit status",
        "--compare-monitor": "a monitor to show alongside, likewise",
    }.items():
        kind: SubjectKind = "loader" if flag.endswith("loader") else "monitor"
        name = functools.partial(usage.subject_name, kind)
        metavar = "NAME" if kind == "loader" else "MODULE:ATTR"
        parser.add_argument(flag, action="append", type=name, metavar=metavar, help=text)
    add = parser.add_argument
    gating.add_options(parser)
    add("--seed", type=usage.seed, metavar="N", help="of the first trial (default 0)")
    usage.add_extend(parser)
    out = "write JSON, JUnit XML, Markdown, HTML and failures/ here"
    usage.add_judging(parser, jobs="2 per core", out=out)
    group = parser.add_argument_group("to check an unmodified program instead").add_argument
    group("--harden", action="store_true", help="also show it under our loader")
    group(
        "--batches",
        type=usage.positive,
        metavar="N",
        help="stop it after these (default 24, or an epoch of up to 100)",
    )
    data = "a file, folder or http(s) server whose reads may fail; adds the storage/* scenarios"
    group("--data", action="append", metavar="PATH", help=data)
    patience = "wait so much longer before calling it hung, for its own time-outs"
    group("--patience", type=usage.positive, metavar="SECONDS", help=patience)
    group("command", nargs=argparse.REMAINDER, metavar="-- COMMAND", help="as in: python train.py")
    parser.set_defaults(run=run, require=None)


def run(arguments: argparse.Namespace) -> Status:
    values = {name: getattr(arguments, name) for name in project.NAMES}
    words = gating.command_of(arguments, "check -- python train.py")
    settings = Settings.checked(values | {"command": words or None}, Path()).over(
        project.of_project()
    )
    for flag in ("yes", "harden", "batches", "data", "patience"):
        if getattr(arguments, flag) and not settings.command:
            raise UsageError(
                f"--{flag} needs a command, as in 'check --{flag} … -- python train.py'"
            )
    is_about_ours = not settings.judged
    if is_about_ours:
        settings = dataclasses.replace(
            settings, loader=(usage.OUR_LOADER,), monitor=(usage.OUR_MONITOR,)
        )
    subjects = list(dict.fromkeys(settings.compared + settings.judged))
    if arguments.harden:
        retrying = " --retry-on OSError" if settings.data else ""
        subjects.append(Subject("command", f"{_HARDENING}{retrying} -- {settings.command}"))
    source = pyproject.nearest(Path.cwd()) or "a pyproject.toml"
    notice = (
        f"Checking loaderproof's own, as no flag or {source} names yours" if is_about_ours else ""
    )
    return gating.run(arguments, settings, subjects, settings.judged, notice)
