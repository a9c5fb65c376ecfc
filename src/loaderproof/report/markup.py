"""Keeps a subject's output from being anything but text."""

import re
from collections.abc import Iterable, Sequence

_NOT_TEXT = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff"
    "\u2028-\u202e\u2066-\u2069]"  # these break lines, or reorder what follows
)


def printable(text: str) -> str:
    """It can then neither drive a terminal nor break XML."""
    return _NOT_TEXT.sub(lambda match: ascii(match[0])[1:-1], text)


def capped(text: str, most: int) -> str:
    """Printable, and without its middle if it has over ``most`` characters."""
    text = printable(text)
    if len(text) <= most:
        return text
    return f"{text[: most // 2]} … {len(text) - most} characters left out … {text[-most // 2 :]}"


def without_middle(lines: list[str], most: int) -> list[str]:
    """The end is kept too, since that is where a crash is told."""
    if len(lines) <= most:
        return lines
    return [*lines[: most // 2], f"… {len(lines) - most} more lines", *lines[-most // 2 :]]


def fenced(text: str, language: str = "text") -> str:
    """A block of Markdown."""
    longest = max((len(run) for run in re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest + 1)
    return f"{fence}{language}\n{text.strip()}\n{fence}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """In Markdown, of cells that are Markdown already."""
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def escaped(text: str) -> str:
    """One line of Markdown in which nothing is markup, a mention or a link to an issue."""
    return re.sub(r"[\\`*_\[\]<>&|~$#@]", lambda m: f"&#{ord(m[0])};", " ".join(text.split()))


def code(text: str) -> str:
    """A span of Markdown that may stand in a table. GitHub links nothing inside one."""
    line = " ".join(text.split()).replace("`", "'").replace("|", "¦")
    return f"`{line}`" if line else ""
