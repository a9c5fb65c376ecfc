"""A bug report in the shape of PyTorch's template."""

import contextlib
import dataclasses
import getpass
import os
import re
import socket
import sysconfig
from pathlib import Path

from loaderproof.model.verdict import Failure, Outcome
from loaderproof.report.markup import escaped, fenced, printable

_EXPECTED = {
    Outcome.WRONG_DATA: "Every value is right, or an error says that it is not.",
    Outcome.ABORT: "Training carries on, or ends in an orderly way.",
    Outcome.LOST_INTERRUPT: "Ctrl+C reaches the training loop as `KeyboardInterrupt`.",
    Outcome.HANG: "The trainer carries on, raises an error or exits, and does so promptly.",
    Outcome.DAMAGE: "A worker finishes its sample and unwinds, so files are whole and locks free.",
    Outcome.LEAK: "Nothing is left behind.",
    Outcome.UNLIKE_TORCH: "The program sees what it sees under torch's DataLoader.",
    Outcome.NOISE: "Nothing that looks like a crash is printed.",
    Outcome.CLEAN_ERROR: "Training carries on with the same data.",
}


@dataclasses.dataclass(frozen=True)
class Evidence:
    script: str
    program: str  # its first part, which is all that a reader needs
    output: str  # of a run that showed the bug
    hits: int
    runs: int
    environment: str


@dataclasses.dataclass(frozen=True)
class Scrubber:
    """Removes what identifies a person or a machine."""

    paths: dict[str, str]
    names: dict[str, str]

    @classmethod
    def here(cls, folder: Path) -> "Scrubber":
        host = socket.gethostname()
        names = {host: "<host>", host.partition(".")[0]: "<host>"}
        with contextlib.suppress(KeyError, OSError):  # a uid without a name
            names[getpass.getuser()] = "<user>"
        paths = {
            os.path.expanduser("~"): "~",
            os.getcwd(): ".",
            str(folder.absolute()): ".",
            sysconfig.get_path("stdlib"): "<stdlib>",
            sysconfig.get_path("purelib"): "<site-packages>",
        }
        return cls(paths, names)

    def __call__(self, text: str) -> str:
        for path in sorted(self.paths, key=len, reverse=True):
            if path != "/":
                text = re.sub(rf"(?<![\w.-]){re.escape(path)}(?![\w.-])", self.paths[path], text)
        # The failure may have been saved by someone else, on another machine.
        text = re.sub(r"(?<![\w.-])/(?:home/[^/\s\"']+|Users/[^/\s\"']+|root\b)", "~", text)
        if names := sorted(filter(None, self.names), key=len, reverse=True):
            words = rf"(?<![^\W_])(?:{'|'.join(map(re.escape, names))})(?![^\W_])"
            text = re.sub(words, lambda match: self.names[match[0]], text)
        return printable(text)


def write(failure: Failure, evidence: Evidence, scrub: Scrubber) -> str:
    finding = failure.trial.findings[0]
    situation = escaped(scrub(failure.scenario.summary))
    name = escaped(failure.subject.name.partition(":")[2])
    parts = [
        f"# {name}: {finding.outcome.value}. {situation}",
        "### 🐛 Describe the bug",
        f"**Situation.** {situation}. The {failure.subject.kind} is `{failure.subject.name}`.",
        f"**Expected.** {_EXPECTED[finding.outcome]}",
        "**Observed.**",
        fenced(scrub(f"{finding.outcome.value}: {finding.summary}")),
        f"**Hit rate.** The script below showed it in {evidence.hits} of {evidence.runs} runs, "
        "each in a fresh interpreter. It needs Linux, downloads nothing, and exits 1 on the bug.",
        fenced(evidence.program, "python"),
        "<details><summary>The whole script, with the code that injects the fault</summary>",
        fenced(evidence.script, "python"),
        "</details>",
        "Its output:",
        fenced(scrub(evidence.output)),
    ]
    if finding.outcome is Outcome.HANG and finding.evidence:
        parts += [
            "<details><summary>The stack of every process, from the run that found it</summary>",
            fenced(scrub("\n\n".join(finding.evidence))),
            "</details>",
        ]
    parts += ["### Versions", fenced(scrub(evidence.environment))]
    return "\n\n".join(parts) + "\n"
