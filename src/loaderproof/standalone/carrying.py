"""Copies definitions from their source files into a script, with all that they refer to.

The files are read and not imported, since some of them need torch.
"""

import ast
import functools
import importlib.util
import sys
import textwrap
import tokenize
from collections.abc import Iterable
from pathlib import Path

import loaderproof
from loaderproof.model import job
from loaderproof.standalone import injector, supervisor
from loaderproof.standalone.parts import InexpressibleError

# Members of our classes that only the harness uses. A script's values have been checked already.
_LEFT_BEHIND = {
    "__post_init__",
    "needs",
    "habit",
    "traps",
    "calls",
    "data_folder",
    "may_end_any_worker",
    "duration",
    "strands_files",
}
# A script has a ``Job`` and a ``Link`` of its own.
_STAND_INS = {
    job.__name__: supervisor.__name__,
    "loaderproof.harness.probe.link": injector.__name__,
}


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] == "loaderproof"


def _path_of(module: str) -> Path:
    return Path(loaderproof.__file__).parent.parent.joinpath(*module.split("."))


def _names_in(node: ast.AST, context: type[ast.expr_context]) -> list[ast.Name]:
    return [n for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, context)]


def _names_bound(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
        return [node.name]
    return [name.id for name in _names_in(node, ast.Store)]


@functools.cache
def _read(module: str) -> tuple[list[str], dict[str, ast.stmt]]:
    """Its lines, and the statement that binds each of its names. An import is split by name."""
    path = _path_of(module)
    path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    with tokenize.open(path if _is_ours(module) else str(sys.modules[module].__file__)) as file:
        text = file.read()
    bindings: dict[str, ast.stmt] = {}
    for node in ast.parse(text).body:
        if isinstance(node, ast.Import):
            for alias in node.names:
                bindings[alias.asname or alias.name.partition(".")[0]] = ast.Import([alias])
        elif isinstance(node, ast.ImportFrom):
            package = getattr(sys.modules.get(module), "__package__", None)
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                bindings[alias.asname or alias.name] = ast.ImportFrom(source, [alias], 0)
        else:
            bindings = dict.fromkeys(_names_bound(node), node) | bindings
    return text.split("\n"), bindings


def home_of(package: str, name: str) -> str:
    """MODULE:NAME, for a class in one of the modules of a package of ours."""
    modules = (f"{package}.{path.stem}" for path in _path_of(package).glob("[a-z]*.py"))
    return next(f"{m}:{name}" for m in modules if isinstance(_read(m)[1].get(name), ast.ClassDef))


def functions_in(module: str) -> list[str]:
    """Their names, and those of methods."""
    nodes = (inner for node in _read(module)[1].values() for inner in ast.walk(node))
    return sorted({node.name for node in nodes if isinstance(node, ast.FunctionDef)})


def _span(node: ast.stmt) -> range:
    start = min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])
    return range(start - 1, node.end_lineno or start)


@functools.cache
def _definition(module: str, node: ast.stmt) -> tuple[str, list[str]]:
    """Its source, and the names in its module that it reads."""
    lines, bindings = _read(module)
    members = node.body if isinstance(node, ast.ClassDef) and _is_ours(module) else []
    skipped = {n for m in members if _LEFT_BEHIND.intersection(_names_bound(m)) for n in _span(m)}
    text = "\n".join(lines[number] for number in _span(node) if number not in skipped)
    read = (name.id for name in _names_in(node, ast.Load) if name.lineno - 1 not in skipped)
    text = text.replace(":\n\n", ":\n").replace("\n\n\n", "\n\n") if skipped else text
    return text.rstrip(), [name for name in dict.fromkeys(read) if name in bindings]


class Carried:
    """The imports and definitions that some needs lead to. Each follows those that it uses."""

    def __init__(self, needs: Iterable[str], taken: Iterable[str]) -> None:
        self.imports: set[str] = set()
        self.definitions: list[str] = []
        self._homes = dict.fromkeys(taken, "the script")
        for module, _, name in (need.partition(":") for need in needs):
            self._add(module, name) if name else self.imports.add(f"import {module}")

    def _add(self, module: str, name: str) -> None:
        module = _STAND_INS.get(module, module)
        if (node := _read(module)[1].get(name)) is None:
            raise InexpressibleError(f"{name} is not defined at the top of {module}")
        if isinstance(node, ast.Import | ast.ImportFrom):
            self._add_import(node, module)
        elif name not in self._homes:
            self._homes[name] = module
            text, uses = _definition(module, node)
            for used in uses:
                self._add(module, used)
            if text not in self.definitions:  # one statement may bind several names
                self.definitions.append(text)
        elif self._homes[name] != module:
            raise InexpressibleError(
                f"{module} and {self._homes[name]} both define {name}; rename it"
            )

    def _add_import(self, node: ast.Import | ast.ImportFrom, importer: str) -> None:
        (alias,), source = node.names, getattr(node, "module", "")
        if not _is_ours(source or alias.name):
            self.imports.add(ast.unparse(node))
        elif source and not alias.asname and alias.name in _read(source)[1]:
            self._add(source, alias.name)
        else:
            raise InexpressibleError(
                f"{importer} has '{ast.unparse(node)}'; a script can carry only what is imported "
                "by its own name, as in 'from loaderproof.faults import Action'"
            )

    def import_lines(self, *, standard: bool) -> list[str]:
        """Those of the standard library, or the others; merged, to keep the script short."""
        merged: dict[str, list[str]] = {}
        for line in sorted(self.imports, key=lambda line: (line.startswith("from"), line)):
            if (line.split()[1].partition(".")[0] in sys.stdlib_module_names) == standard:
                head, _, name = line.rpartition("import ")
                merged.setdefault(f"{head}import", []).append(name.replace(" ", "\0"))
        return [
            f"{head} {row.rstrip(',')}".replace("\0", " ")
            for head, names in merged.items()
            for row in textwrap.wrap(", ".join(names), 99 - len(head))
        ]
