"""Copies definitions from the habits' own source into a script, with all that they refer to.

The files are read and not imported, since they need torch.
"""

import ast
import functools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

_HARNESS = Path(__file__).parents[2] / "harness"


class _Definition(NamedTuple):
    lines: list[str]
    uses: set[str]
    is_import: bool = False


def _definitions_in(path: Path) -> Iterator[tuple[str, _Definition]]:
    text = path.read_text()
    for node in ast.parse(text).body:
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield alias.name.partition(".")[0], _Definition([ast.unparse(node)], set(), True)
        elif isinstance(node, ast.ImportFrom) and not str(node.module).startswith("loaderproof"):
            for alias in node.names:
                line = f"from {node.module} import {alias.name}"
                yield alias.name, _Definition([line], set(), True)
        elif isinstance(node, ast.Assign | ast.ClassDef | ast.FunctionDef):
            name = ast.unparse(node.targets[0]) if isinstance(node, ast.Assign) else node.name
            start = min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])
            uses = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
            yield name, _Definition(text.splitlines()[start - 1 : node.end_lineno], uses)


@functools.cache
def _definitions() -> dict[str, _Definition]:
    paths = [_HARNESS / "effects.py", *sorted((_HARNESS / "probe/habits").glob("[a-z]*.py"))]
    return {name: found for path in paths for name, found in _definitions_in(path)}


def source_of(names: Iterable[str]) -> list[str]:
    """The imports first. Each definition comes after those that it uses."""
    known, seen = _definitions(), set()
    needed: list[_Definition] = []

    def add(name: str) -> None:
        if name not in seen:
            seen.add(name)
            for used in sorted(known[name].uses & known.keys()):
                add(used)
            needed.append(known[name])

    for name in names:
        add(name)
    imports = sorted(found.lines[0] for found in needed if found.is_import)
    code = [line for found in needed if not found.is_import for line in [*found.lines, ""]]
    return [*imports, "", *code]
