"""What makes two failures the same bug: the symptom, less all that varies from run to run."""

import itertools
import re

from loaderproof.model.history import History
from loaderproof.model.verdict import Finding, Outcome

_FRAME = re.compile(r'File "(.*)", line \d+ in (.*)')
_EXCEPTION = re.compile(r"(?m)^([\w.]*(?:Error|Exception|Interrupt))\b")
_NOT_THE_SUBJECTS = re.compile(r"/python3[.\d]*t?/(?!.*-packages)|^<|/loaderproof/harness/")
_TEMPFILE = re.compile(r"(\$TMPDIR/[^/]*?)[a-z0-9_]{8}(?=(\.\w+)?(/|$))")  # any prefix and suffix
_SAYS_NOTHING = re.compile(r"/(threading|selectors)\.py$|^<|/loaderproof/harness/")


def generalise(text: str) -> str:
    """Without pids, addresses and the random parts of file names."""
    text = _TEMPFILE.sub(r"\1*", text)
    text = re.sub(r"(pymp-|listener-|torch-shm-dir-|/tmp|sem\.|psm_)[\w-]+", r"\1*", text)
    return re.sub(r"0x[0-9a-f]+|\d+", "N", text)


def _where_stuck(finding: Finding) -> str:
    trainer = next((stack for stack in finding.evidence if stack.startswith("trainer")), "")
    threads = [_FRAME.findall(thread) for thread in re.split(r"(?i)thread 0x", trainer)]
    # The thread that drives the loop shows the probe's frames below the subject's.
    threads.sort(key=lambda frames: "/harness/probe/" not in str(frames))
    # A finaliser of the standard library's can hang with no frame of the subject's around it.
    for passed_over in (_NOT_THE_SUBJECTS, _SAYS_NOTHING):
        for path, function in itertools.chain.from_iterable(threads):
            if not passed_over.search(path):
                return f"in {function}"
    return generalise(finding.summary).removesuffix(" at interpreter exit")


def signature(finding: Finding, history: History) -> str:
    outcome, detail = finding.outcome, finding.kind or generalise(finding.summary)
    if outcome is Outcome.HANG:
        detail = _where_stuck(finding) + " at exit" * bool(history.of("exiting"))
    elif outcome is Outcome.LEAK and finding.kind in ("temp files", "shared memory"):
        first = generalise(min(finding.evidence, default=""))
        detail += f" ({'/'.join(first.split('/')[: 2 + ('/dev/shm/' in first)])})"
    elif outcome is Outcome.LEAK:
        detail += finding.summary.partition(" left")[2]
    elif outcome is Outcome.NOISE:
        start = re.split(r"[:<(]", finding.summary.removeprefix("on stderr: "))[0].strip()
        detail = " ".join([generalise(start)[:40], *_EXCEPTION.findall(history.stderr)[:1]])
    return f"{outcome.value}: {detail}"
