"""Runs the examples in the README and docs/, in a project such as they speak of."""

import argparse
import importlib.util
import re
import runpy
import shlex
import subprocess
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from fixtures.checks import ROOT, run_python
from loaderproof import cli, scenarios
from loaderproof.gate import baseline_file, settings
from loaderproof.monitor import fields
from loaderproof.search import sweeping

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Each costs as little as it can and still goes all the way.
SHORTER = {
    "fuzz": "--schedules 2 --trials 1",
    "sweep": "--only */start-up:*api.py*",
    "report": "--trials 1",
}
# Their own suites run these, which take many seconds or a download.
ONLY_PARSED = ("repro ", "torchrun", "examples/", "--yes")
LOADER = """
import os, loaderproof

def Loader(*args, **kwargs):
    os.open(os.devnull, os.O_RDONLY)  # a leak, so that there is a failure to report
    return loaderproof.DataLoader(*args, **kwargs)
"""
FIRST_SCENARIOS = '"kill/worker-starting" = "recovered"\n"signal/job-stopped" = "recovered"\n'
PREAMBLE = 'import multiprocessing; multiprocessing.set_start_method("fork"); dataset = range(256)'
TRAINING = "import time\ntime.sleep(0.3)\n"


def blocks(page, language):
    tokens = MarkdownIt().parse(page.read_text())
    return [token.content for token in tokens if token.type == "fence" and token.info == language]


def having(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my_package.py").write_text(LOADER)
    Path("train.py").write_text(TRAINING)
    Path("pyproject.toml").write_text(blocks(ROOT / "docs/gate.md", "toml")[0])
    baseline = blocks(ROOT / "docs/gate.md", "toml")[1]
    Path("loaderproof-baseline.toml").write_text(baseline + FIRST_SCENARIOS)


@having("toml")
def test_toml(page, project):
    for text in blocks(page, "toml"):
        Path("pyproject.toml").write_text(text)
        if "entry-points" in text:
            continue  # test_adapters.py installs that one
        if "[tool." in text:
            assert settings.of_project().judged
        else:
            assert baseline_file.read(Path("pyproject.toml"))


@having("python")
def test_python(page, project):
    Path("my_package.py").write_text("from loaderproof import DataLoader as Loader\n")
    scripts = [text for text in blocks(page, "python") if "def test_" not in text]
    scripts = [text for text in scripts if "RECIPES" not in text]  # test_extension.py runs that one
    if not importlib.util.find_spec("lightning"):
        scripts = [text for text in scripts if "lightning" not in text]
    if scripts:
        done = run_python("-c", "\n".join([PREAMBLE, *scripts]), cwd=".")
        assert done.returncode == 0, done.stderr
    for text in (text for text in blocks(page, "python") if "def test_" in text):
        Path("test_it.py").write_text(text)
        done = run_python("-m", "pytest", "-k", "kill/worker-idle or mine/", cwd=".")
        assert re.search(r"= 1 passed\b", done.stdout), done.stdout


def statuses_of(line):
    """A run that judges torch, or the leaking loader with no record of that leak, must fail."""
    if line.startswith("loaderproof doctor"):
        return (0, 3)  # 3 where the machine refuses some faults
    return (1,) if re.search("--loader (torch|my_package)", line) else (0,)


def run_command(words):
    name = words[1]
    if name in ("run", "monitor"):  # they take the process over
        return run_python("-m", *words, cwd=".").returncode
    words += shlex.split(SHORTER.get(name, ""))
    return cli.main([str(next(Path().glob(w))) if w.endswith(".json") else w for w in words[1:]])


@having("sh")
@pytest.mark.usefixtures("shared_zygote", "no_collect_env")
def test_shell(page, project, monkeypatch):
    select = scenarios.select
    monkeypatch.setattr(scenarios, "select", lambda *arguments: select(*arguments)[:1])
    monkeypatch.setattr(sweeping, "_RUNS", {"epoch": sweeping._RUNS["epoch"]})
    monkeypatch.setattr("loaderproof.search.fuzzing._SHRINK_SECONDS", 0)
    for line in "".join(blocks(page, "sh")).splitlines():
        words = shlex.split(line, comments=True)
        if words[0] == "make":
            subprocess.run([*words, "--dry-run"], cwd=ROOT, check=True, capture_output=True)
        elif words[0] == "loaderproof" and any(
            part in " ".join(words[1:]) + " " for part in ONLY_PARSED
        ):
            assert isinstance(cli._parser().parse_args(words[1:]), argparse.Namespace)
        elif words[0] == "python":
            assert (ROOT / words[1]).exists()
        elif words[0] != "pip":
            assert run_command(words) in statuses_of(line), line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
        slugs = {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
        assert not anchor or anchor in slugs, f"{target}#{anchor}"


def test_table_of_scenarios_is_up_to_date():
    table = runpy.run_path(str(ROOT / "ci/scenario_table.py"))
    assert table["PAGE"].read_text() == table["render"](), "run `make docs`"


def test_every_field_of_the_monitor_is_explained():
    text = (ROOT / "docs/monitor.md").read_text()
    names = {*fields.OF_THE_TREE, *fields.OF_A_PROCESS}
    assert [n for n in names if f"`{n}`" not in text and not n.endswith("_processes")] == []
