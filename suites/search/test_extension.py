"""A fault and a checker from outside the package, as docs/custom.md shows them."""

import dataclasses
import json
import sys
from pathlib import Path

import pytest

from fixtures.checks import ROOT
from loaderproof import faults, standalone
from loaderproof.cli import main
from loaderproof.harness.spec import Script
from loaderproof.model import imports
from loaderproof.model.history import History
from loaderproof.model.schedule import Subject
from loaderproof.model.verdict import Failure, Finding, Outcome, Trial
from loaderproof.model.workload import Workload
from loaderproof.report import files
from loaderproof.search import generating
from loaderproof.search.sketch import Sketch

pytestmark = pytest.mark.usefixtures("shared_zygote", "no_collect_env")

EXAMPLE = (ROOT / "examples/my_faults.py").read_text()
SILENT = "fixtures.careless_loaders:recovers_in_silence"
OURS = Subject("loader", "loaderproof:DataLoader")


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The module is in the working folder only, as a user's is."""
    monkeypatch.chdir(tmp_path)
    Path("my_faults.py").write_text(EXAMPLE)
    yield
    sys.modules.pop("my_faults", None)


def test_the_docs_show_the_example():
    assert EXAMPLE.partition('"""\n\n')[2] in (ROOT / "docs/custom.md").read_text()


def test_example_goes_through_check_replay_and_report(project, runner, capsys):
    options = ["--extend", "my_faults", "--only", "mine/*", "--out", "out", "--verbose"]
    assert main(["check", "--loader", OURS.name, *options]) == 0
    assert main(["check", "--loader", SILENT, *options]) == 1
    out = capsys.readouterr().out
    assert "FAULT: the largest worker" in out
    assert "unlike torch: a worker died in silence" in out

    (path,) = Path("out/failures").iterdir()
    del sys.modules["my_faults"]  # the file is enough to find it again
    assert main(["replay", str(path)]) == 1
    assert main(["report", str(path), "--out", "report", "--trials", "1"]) == 0
    script = Path("report/repro.py").read_text()
    assert "class KillLargestWorker(Action):" in script
    assert "my_faults" not in script
    assert "loaderproof" not in script

    sound = dataclasses.replace(files.read_failure(path), subject=OURS)
    Path("sound.py").write_text(standalone.write(sound))
    quiet = runner.run_script(Script(str(Path("sound.py").absolute())))
    assert quiet.status == 0, quiet.stderr


def test_example_goes_through_fuzz(project, monkeypatch, capsys):
    def simplified(*how):
        """The first of the user's faults that is drawn, in a run that is long enough to show it."""
        drawn = (fault for sketch in generate(*how) for fault in sketch.faults)
        yield Sketch(
            Workload(),
            (next(f for f in drawn if "largest" in f.recipe.text and f.place.index < 9),),
        )

    generate = generating.generate
    monkeypatch.setattr(generating, "generate", simplified)
    monkeypatch.setattr("loaderproof.search.fuzzing._SHRINK_SECONDS", 0)
    options = ["--extend", "my_faults", "--schedules", "1", "--trials", "1", "--out", "out"]
    assert main(["fuzz", "--loader", SILENT, *options]) == 1
    assert "FOUND unlike torch: silence" in capsys.readouterr().out
    (path,) = Path("out/failures").glob("*silence*")
    (step,) = json.loads(path.read_text())["scenario"]["schedule"]["steps"]
    assert step["actions"] == [{"type": "my_faults:KillLargestWorker"}]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "defines none of SCENARIOS"),
        ("import nowhere", "No module named 'nowhere'"),
        ("SCENARIOS = [1]", "SCENARIOS must be a list of scenarios"),
        ("CHECKERS = [lambda history: []]", "must be defined at the top of a module"),
        ("from loaderproof.faults import *; RECIPES = [Recipe('a', 'step', ())]", "points must be"),
        ("from loaderproof.faults import *; RECIPES = [Recipe('a', ['step'], [kill])]", "actions"),
    ],
)
def test_bad_module_gets_one_line(project, capsys, text, complaint):
    Path("my_faults.py").write_text(text)
    assert main(["check", "--extend", "my_faults"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert complaint in line


class FailsOutside(faults.Action):
    def inject(self, job, visitor):
        raise KeyError("a slip")


class FailsInside(faults.InsideAction):
    def perform(self, inside):
        raise KeyError("a slip")


@dataclasses.dataclass(frozen=True)
class Unreadable(faults.InsideAction):
    path: str

    def perform(self, inside):
        inside.tell(faults.Fault(f"{self.path} can't be read"))
        raise OSError(self.path)


def fails(history):
    raise KeyError("a slip")


@pytest.mark.parametrize(
    ("action", "checkers"),
    [(FailsOutside(), []), (FailsInside(), []), (faults.kill("self"), [fails])],
)
def test_slip_in_the_users_code_blames_no_loader(runner, action, checkers):
    scenario = faults.scenario("a", "", faults.in_sample(41, action), checkers=checkers)
    (finding,) = runner.run_trial(OURS, scenario, 0).findings
    assert finding.outcome is Outcome.UNKNOWN
    assert "KeyError('a slip')" in finding.summary


def test_fault_with_data_is_performed_in_the_worker(runner):
    scenario = faults.scenario("a", "A", faults.in_sample(41, Unreadable("a.jpg")), cold=True)
    trial = runner.run_trial(OURS, scenario, 0)
    assert (trial.outcome, trial.findings[0].kind) == (Outcome.CLEAN_ERROR, "OSError")
    failure = Failure(OURS, scenario, "recovery", 1, 1, trial)
    with pytest.raises(standalone.InexpressibleError, match="imported by its own name"):
        standalone.write(failure)  # this module says "faults.Fault"


def test_name_that_a_script_already_has_is_refused(project):
    Path("clashing.py").write_text(EXAMPLE.replace("KillLargestWorker", "Process"))
    scenario = imports.resolve("clashing:SCENARIOS")[0]
    trial = Trial(0, History(()), (Finding(Outcome.HANG, ""),))
    with pytest.raises(standalone.InexpressibleError, match="both define Process"):
        standalone.write(Failure(OURS, scenario, "safety", 1, 1, trial))
