"""Phrases that errors about a user's input share."""

import difflib
from collections.abc import Iterable


def closest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[close[0]] if close else None


def hint(word: str, choices: Iterable[str], otherwise: str = "") -> str:
    choices = list(choices)
    if close := closest(word, choices):
        return f"did you mean {close!r}?"
    return otherwise or f"there are {', '.join(choices)}"


def too_new(version: int, newest: int) -> str:
    return (
        f"has format version {version}, and this loaderproof reads up to {newest}; "
        "upgrade loaderproof"
    )


def one_line(text: str) -> str:
    """With its control characters escaped, for a path or a name that another process has chosen."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s" if seconds >= 1 else f"{seconds:.1f} s"
    if seconds < 2 * 3600:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 2 * 86400 else f"{seconds / 86400:.0f} days"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
