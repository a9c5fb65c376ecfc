"""Commands as a user can paste them."""

import os
import shlex
from collections.abc import Iterable

from loaderproof.report.markup import printable


def _quote(word: str) -> str:
    """A line break or a control character is written as bash and zsh read it, on one line."""
    if word.isprintable() and printable(word) == word:
        return shlex.quote(word)
    plain = (
        chr(b) if 32 <= b < 127 and b not in b"'\\" else f"\\x{b:02x}" for b in os.fsencode(word)
    )
    return "$'" + "".join(plain).replace("\\x0a", "\\n") + "'"


def join(words: Iterable[str]) -> str:
    return " ".join(map(_quote, words))
