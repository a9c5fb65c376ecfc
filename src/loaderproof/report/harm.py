"""How much a finding matters to a user, and what its name means. The names are a baseline's."""

from loaderproof.model.baseline import is_cut_short, symptom_of
from loaderproof.model.verdict import Finding, Outcome, Trial

LITTER = "leak: temp files"
# From the most harmful to the least. Each continues "the job".
_MEANINGS = {
    "wrong data": "goes on with other data than it should, and no error says so",
    "abort": "crashes, or ends before its work is done",
    "hang": "stops for good, and does not exit",
    "lost interrupt": "ignores a Ctrl+C",
    "damage": "leaves a file half written, a lock held or a clean-up undone",
    "clean error": "gets an exception, which ends it unless it is caught",
    "leak": "leaves processes, threads, descriptors or memory behind",
    "unlike torch": "sees something other than under torch's loader, though the values are right",
    "noise": "prints what looks like a crash",
    LITTER: "leaves files in TMPDIR, which does little harm",
    "unknown": "could not be judged",
    "not applicable": "lacks what the fault needs",
    "slow": "comes right by itself, but late",
    "recovered": "goes on with the right data, or ends as it was told to",
}


def word_of(symptom: str) -> str:
    return symptom if symptom in _MEANINGS else symptom.partition(":")[0]


def rank(symptom: str) -> int:
    return list(_MEANINGS).index(word_of(symptom))


def meaning(symptom: str) -> str:
    return _MEANINGS[word_of(symptom)]


def ranked(trial: Trial) -> list[Finding]:
    """One finding for each name, the most harmful first, without what a hang leaves behind."""
    if not trial.outcome.is_unsafe:
        return list(trial.findings[:1])
    by_name: dict[str, Finding] = {}
    for finding in trial.findings:
        if finding.outcome.is_unsafe or finding.outcome is Outcome.CLEAN_ERROR:
            by_name.setdefault(symptom_of(finding), finding)
    names = sorted(by_name, key=rank)
    if is_cut_short(names[:1]):
        first = symptom_of(trial.findings[0])
        names = [name for name in names if name == first or not name.startswith("leak")]
    return [by_name[name] for name in names]


def headline(finding: Finding) -> str:
    name = symptom_of(finding)
    return f"{name}: {finding.summary.removeprefix(name.partition(': ')[2] + ': ')}"


def in_order(trial: Trial) -> list[Finding]:
    """All its findings, the most harmful first."""
    return sorted(trial.findings, key=lambda finding: rank(symptom_of(finding)))
