"""A piece of a script: its lines, and what they need to have imported or defined."""

import dataclasses
import textwrap
from typing import Any


class InexpressibleError(ValueError):
    """The failure involves something that a script can't show."""


@dataclasses.dataclass(frozen=True)
class Part:
    lines: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()  # a MODULE to import, or a MODULE:NAME whose source to carry

    def __bool__(self) -> bool:
        return bool(self.lines)

    def __add__(self, other: "Part") -> "Part":
        return Part(self.lines + other.lines, self.needs + other.needs)

    def within(self, template: str, *needs: Any) -> "Part":
        """This expression, in place of the ``{}`` of a larger piece."""
        return code(template.replace("{}", " ".join(self.lines)), *self.needs, *needs)


NOTHING, BLANK = Part(), Part(("",))


def code(text: str, *needs: Any) -> Part:
    """A class or a function may stand for its name among the needs."""
    names = (n if isinstance(n, str) else f"{n.__module__}:{n.__qualname__}" for n in needs)
    return Part(tuple(textwrap.dedent(text).strip("\n").splitlines()), tuple(names))


def when(condition: object, text: str | Part, *needs: Any) -> Part:
    return join(code(text, *needs) if isinstance(text, str) else text) if condition else NOTHING


def join(*parts: str | Part) -> Part:
    return sum((code(part) if isinstance(part, str) else part for part in parts), NOTHING)


def block(header: str | Part, *body: str | Part) -> Part:
    """Nothing at all, if the body is empty."""
    inner = join(*body)
    indented = tuple(f"    {line}" if line else "" for line in inner.lines)
    return when(inner, join(header, Part(indented, inner.needs)))


def function(header: str, *body: str | Part) -> Part:
    return when(join(*body), block(f"def {header}:", *body) + BLANK)
