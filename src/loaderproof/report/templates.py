"""The sections that each project's bug template has, in its order."""

from typing import Literal, NamedTuple

Content = Literal["what", "how", "expected", "versions"]


class Section(NamedTuple):
    heading: str
    contents: tuple[Content, ...]


def _template(*sections: tuple[str, str]) -> tuple[Section, ...]:
    return tuple(Section(heading, tuple(words.split())) for heading, words in sections)  # type: ignore[arg-type]


_PYTORCH = _template(("🐛 Describe the bug", "what expected how"), ("Versions", "versions"))
# By the package's name, as pip knows it. Grain, SPDL and WebDataset have no template.
_TEMPLATES = {
    "torch": _PYTORCH,
    "torchdata": _PYTORCH,
    "datasets": _template(
        ("Describe the bug", "what"),
        ("Steps to reproduce the bug", "how"),
        ("Expected behavior", "expected"),
        ("Environment info", "versions"),
    ),
    "monai": _template(
        ("Describe the bug", "what"),
        ("To Reproduce", "how"),
        ("Expected behavior", "expected"),
        ("Environment", "versions"),
    ),
    "litdata": _template(
        ("🐛 Bug", "what"),
        ("To Reproduce", "how"),
        ("Expected behavior", "expected"),
        ("Additional context", "versions"),
    ),
    "mosaicml-streaming": _template(
        ("Environment", "versions"),
        ("To reproduce", "how"),
        ("Expected behavior", "expected"),
        ("Additional context", "what"),
    ),
}
_PLAIN = _template(
    ("What happens", "what expected"), ("To reproduce", "how"), ("Versions", "versions")
)


def template_of(package: str) -> tuple[Section, ...]:
    return _TEMPLATES.get(package, _PLAIN)
