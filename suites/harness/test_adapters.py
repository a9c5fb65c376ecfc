"""Loaders with short names: each is built properly, and held only to what it promises."""

import ast
import pickle
import pkgutil
import re
import sys
from pathlib import Path

import pytest

from fixtures.checks import ROOT
from loaderproof import adapters, scenarios, standalone
from loaderproof.adapters import Adapter
from loaderproof.cli import main
from loaderproof.harness.spec import Script
from loaderproof.harness.subjects.loader import LoaderAdapter
from loaderproof.model import events
from loaderproof.model.history import History
from loaderproof.model.schedule import Schedule, Subject
from loaderproof.model.verdict import Failure, Finding, Outcome, Trial
from loaderproof.model.workload import workload_of

OWN_CODE = [name for name, a in adapters.BUILT_IN.items() if ".adapters." in a.build]
ROWS = [{"index": index} for index in range(24)]


def listed(name):
    (scenario,) = scenarios.select([name], ["loader"])
    return scenario


@pytest.fixture
def judge(runner, monkeypatch, request):
    def judge(build, scenario, **declared):
        name = re.sub(r"\W", "", f"{request.node.name}{build}{declared}")  # the runner remembers
        monkeypatch.setitem(adapters.BUILT_IN, name, Adapter(build, "torch", **declared))
        return runner.run_trial(Subject("loader", name), listed(scenario), 0)

    return judge


@pytest.fixture
def build(request, monkeypatch, tmp_path):
    adapter = adapters.BUILT_IN[request.param]
    if not all(map(adapters.version, adapter.packages)):
        pytest.skip(f"needs: {adapter.install_line}")
    monkeypatch.setenv("REPRO_FOLDER", str(tmp_path))
    return pkgutil.resolve_name(adapter.build)


def indices(batches):
    return [int(index) for batch in batches for index in batch["index"]]


@pytest.mark.parametrize("build", OWN_CODE, indirect=True)
def test_samples_come_when_torch_would_give_them_so_that_faults_are_on_time(build):
    assert indices(build(ROWS, batch_size=4, num_workers=2)) == list(range(24))


@pytest.mark.parametrize(
    "build", [n for n in OWN_CODE if "resume" in adapters.BUILT_IN[n].promises], indirect=True
)
def test_shuffled_epoch_resumes(build):
    first, second = (build(ROWS, batch_size=4, num_workers=1, shuffle=True) for _ in range(2))
    batches = iter(first)
    seen = indices([next(batches), next(batches)])
    second.load_state_dict(pickle.loads(pickle.dumps(first.state_dict())))
    rest = indices(batches)
    assert indices(second) == rest
    assert seen + rest != sorted(seen + rest) == list(range(24))


def test_order_is_required_only_where_it_is_promised(judge):
    swaps = "fixtures.broken_loaders:swaps_two_batches"
    assert judge(swaps, "data/two-epochs").outcome is Outcome.RECOVERED
    assert judge(swaps, "data/two-epochs", promises=("order",)).findings[0].kind == "reordered"


def test_draws_are_compared_only_where_they_are_promised(judge):
    reseeds = "fixtures.broken_loaders:reseeds_replacements"
    assert judge(reseeds, "kill/worker-idle").outcome is Outcome.RECOVERED
    assert judge(reseeds, "kill/worker-idle", promises=("draws",)).findings[0].kind == "changed"


def test_threads_that_promise_no_draws_are_not_held_to_a_shuffle(monkeypatch):
    adapter = Adapter("fixtures.fair_loaders:threaded", "torch", workers="threads")
    monkeypatch.setitem(adapters.BUILT_IN, "drawing", adapter)
    schedule = Schedule(workload_of(random=True, epochs=2, break_after=1))
    history = History((events.Batch((0,), ""), events.Fault("a stall")))
    for name, is_compared in (("drawing", False), ("torch", True)):
        subject = LoaderAdapter(Subject("loader", name), lambda _: history)
        monkeypatch.setattr(subject, "observe", lambda *_: history)
        assert bool(subject.controls(schedule, 0, history)) is is_compared


def test_adapter_that_fails_with_no_fault_gets_no_other_verdict(judge):
    drops = "fixtures.broken_loaders:drops_last_batch"
    (finding,) = judge(drops, "kill/worker-idle").findings
    assert finding.outcome is Outcome.UNKNOWN
    assert "its adapter fails data/two-epochs: lost" in finding.summary
    assert judge(drops, "data/two-epochs").outcome is Outcome.WRONG_DATA


@pytest.mark.parametrize(
    ("declared", "scenario", "reason"),
    [
        ({}, "resume/in-order", "it does not promise to resume"),
        ({"lacks": ("streams",)}, "stream/two-epochs", "it takes no iterable dataset"),
        ({"lacks": ("timeout",)}, "storage/read-hangs", "it takes no timeout"),
        ({"lacks": ("shared-lock",)}, "habit/killed-holding-lock", "the habit shared-lock"),
        ({"workers": "spawned"}, "forkserver/ctrl-c", "it starts no workers by forkserver"),
        ({"workers": "spawned"}, "shutdown/ctrl-c-while-forking", "it does not fork"),
        ({"workers": "threads"}, "kill/worker-starting", "it has no worker process"),
    ],
)
def test_scenario_that_does_not_apply_says_why_and_is_not_run(judge, declared, scenario, reason):
    trial = judge("torch.utils.data:DataLoader", scenario, **declared)
    assert (trial.outcome, trial.history.lives) == (Outcome.NOT_APPLICABLE, ())
    assert reason in trial.findings[0].summary


@pytest.mark.usefixtures("shared_zygote")
@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["check", "--loader", "grian"], "did you mean 'grain'?"),
        (["check", "--monitor", "torch"], "is not MODULE:ATTR"),
        (["check", "--loader", "streaming"], "run: pip install mosaicml-streaming"),
        (["fuzz", "--loader", "datasets"], "run: pip install datasets torchdata"),
        (["sweep", "kill", "--loader", "grain"], "run: pip install grain"),
        (["diff", "--loader", "grain"], "does not take all of torch's arguments"),
    ],
)
def test_bad_name_or_missing_package_gets_one_line(monkeypatch, capsys, words, complaint):
    monkeypatch.setattr(adapters, "version", lambda package: None)
    assert main(words) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert complaint in line


@pytest.mark.parametrize(
    ("declared", "complaint"),
    [
        ({"promises": ("ordr",)}, "did you mean 'order'"),
        ({"lacks": "streams"}, "must be in a tuple"),
        ({"workers": "thread"}, "did you mean 'threads'"),
    ],
)
def test_bad_declaration_is_refused(declared, complaint):
    with pytest.raises(ValueError, match=complaint):
        Adapter("a:b", "a", **declared)


@pytest.fixture
def installed_example(tmp_path, monkeypatch):
    """The package that docs/other-loaders.md describes."""
    page = (ROOT / "docs/other-loaders.md").read_text()
    for name, text in re.findall(r"(?s)```python\n# (\w+\.py)\n(.*?)```", page):
        (tmp_path / name).write_text(text)
    group, point = re.search(r'entry-points\."(.*)"\]\n(.*)', page).groups()
    points = [f"[{group}]", point.replace('"', ""), "gone = nowhere:X", "odd = os:sep"]
    (info := tmp_path / "pooled-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: pooled\nVersion: 1\n")
    (info / "entry_points.txt").write_text("\n".join(points))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    adapters._entry_points.cache_clear()
    yield
    adapters._entry_points.cache_clear()


@pytest.mark.usefixtures("installed_example", "shared_zygote")
def test_another_package_adds_a_name_that_settings_can_use(capsys):
    only = ["storage/read-error-once", "stream/two-epochs"]
    Path("pyproject.toml").write_text(f'[tool.loaderproof]\nloader = "pooled"\nonly = {only}\n')
    assert main(["check"]) == 0
    assert "pooled: 1 held, 0 failed, 0 unknown, 1 not applicable" in capsys.readouterr().out
    for name, complaint in {
        "gone": "No module named 'nowhere'",
        "odd": "is no loaderproof",
    }.items():
        assert main(["check", "--loader", name]) == 2
        assert complaint in capsys.readouterr().err


@pytest.mark.parametrize("name", OWN_CODE)
def test_script_carries_the_adapter(name):
    trial = Trial(0, History(()), (Finding(Outcome.HANG, "no progress"),))
    failure = Failure(Subject("loader", name), listed("kill/worker-idle"), "safety", 1, 1, trial)
    tree = ast.parse(standalone.write(failure))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    assert not any("loaderproof" in ast.unparse(node) for node in imports)
    defined = [getattr(node, "name", "") for node in tree.body]
    assert adapters.target(name).partition(":")[2] in defined


def test_carried_adapter_runs(runner, tmp_path):
    pytest.importorskip("webdataset", reason="webdataset is not installed")
    subject, scenario = Subject("loader", "webdataset"), listed("kill/exit-once")
    trial = runner.run_trial(subject, scenario, 0)
    (error,) = [found for found in trial.findings if found.outcome is Outcome.CLEAN_ERROR]
    failure = Failure(subject, scenario, "recovery", 1, 1, trial.led_by(error))
    (path := tmp_path / "repro.py").write_text(standalone.write(failure))
    history = runner.run_script(Script(str(path), (), (sys.executable,)))
    assert (history.status, standalone.MARKER in history.stderr) == (1, True), history.stderr
