"""The cause of each failure on the scorecard, as read from that loader's source or docs."""

import dataclasses
import fnmatch

from loaderproof.model.verdict import Finding


@dataclasses.dataclass(frozen=True)
class Reading:
    loaders: str  # short names, with spaces between
    scenarios: str  # globs, likewise
    signature: str  # how the finding's begins
    cause: str
    bug: str = ""  # its name in ``loaderproof.bugs.catalogue``
    excuses: bool = False


READINGS: tuple[Reading, ...] = ()


def of(loader: str, scenario: str, finding: Finding) -> Reading | None:
    for reading in READINGS:
        globs = reading.scenarios.split()
        if (
            loader in reading.loaders.split()
            and any(fnmatch.fnmatchcase(scenario, glob) for glob in globs)
            and finding.signature.startswith(reading.signature)
        ):
            return reading
    return None
