"""Rules about the loader's source that the import contracts can't express."""

import ast
from pathlib import Path

import pytest
from torch.utils.data import DataLoader

import loaderproof.loader

FOLDER = Path(loaderproof.loader.__file__).parent


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


@pytest.fixture(scope="module")
def torchs_names():
    loaders = [DataLoader([0], num_workers=count) for count in (0, 1)]
    return {n for owner in (*loaders, *map(iter, loaders)) for n in dir(owner) if is_private(n)}


def private_uses(source, torchs_names):
    """A class that does not derive from one of torch's may give its own members the same names."""
    tree, found, from_torch = ast.parse(source), [], set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                path = [*(getattr(node, "module", None) or "").split("."), *alias.name.split(".")]
                if next(filter(None, path)) == "torch":
                    found += filter(is_private, path)
                    from_torch.add(alias.asname or alias.name.partition(".")[0])
        elif isinstance(node, ast.ClassDef):
            if any(w in ast.unparse(b) for b in node.bases for w in ("Stock", "DataLoader")):
                members = (getattr(n, "attr", getattr(n, "name", None)) for n in ast.walk(node))
                found += torchs_names.intersection(members)
        elif isinstance(node, ast.Constant) and node.value in torchs_names:
            found.append(node.value)
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and is_private(node.attr):
            owner = ast.unparse(node.value)
            is_torchs = node.attr in torchs_names and owner != "self"
            if is_torchs or owner.partition(".")[0] in from_torch:
                found.append(node.attr)
    return found


def test_private_names_of_torch_are_in_compat_alone(torchs_names):
    uses = {
        path.relative_to(FOLDER): private_uses(path.read_text(), torchs_names)
        for path in FOLDER.rglob("*.py")
    }
    assert {path.parts[0] for path, names in uses.items() if names} == {"compat"}


@pytest.mark.parametrize(
    "source",
    [
        "from torch.utils.data._utils import collate",
        "from torch.utils.data.dataloader import _DatasetKind",
        "import torch.utils.data; torch.autograd._profiler_enabled()",
        "loader._index_sampler",
        "getattr(loader, '_get_iterator')",
        "class Ours(iterators.StockIterator):\n def _reset(self): ...",
        "class Ours(StockLoader):\n def close(self): self._iterator = None",
    ],
)
def test_each_way_to_use_a_private_name_is_seen(torchs_names, source):
    assert private_uses(source, torchs_names)
