"""``loaderproof diff``: what it generates, what it finds, and what it lets pass."""

import dataclasses
import itertools
import re
import typing

import pytest

from fixtures import unlike_loaders
from fixtures.checks import ROOT
from loaderproof import checkers
from loaderproof.checkers import difference
from loaderproof.checkers.case import Case
from loaderproof.checkers.tolerances import TOLERANCES
from loaderproof.cli import main
from loaderproof.model import events, observation, plain
from loaderproof.model.history import History
from loaderproof.model.observation import (
    BATCH,
    END,
    NO_ERROR,
    OTHER_ERROR,
    OVER,
    PLANTED_ERROR,
    Place,
)
from loaderproof.model.program import Item, ItemKind, Program
from loaderproof.model.schedule import Subject
from loaderproof.model.verdict import Outcome
from loaderproof.report import files
from loaderproof.search.diff import generating, shrinking
from loaderproof.search.diff.comparing import Comparer, scenario_of
from loaderproof.search.diff.settling import settle

pytestmark = pytest.mark.usefixtures("shared_zygote")

OURS = Subject("loader", "loaderproof:DataLoader")
DEFECTIVE = Subject("loader", "fixtures.unlike_loaders:chosen_by_seed")
KINDS = typing.get_args(ItemKind)


@pytest.fixture(autouse=True)
def _small_rounds(monkeypatch):
    monkeypatch.setattr("loaderproof.search.drawing._EXAMPLES_PER_ROUND", 25)


def examine(runner, subject, programs):
    return list(Comparer(runner, subject, 1, print).examine(programs))


def test_a_seed_gives_the_same_programs_which_are_valid_and_can_be_stored():
    first, again, other = (list(itertools.islice(generating.generate(n), 10)) for n in (1, 1, 2))
    assert first == again != other
    assert [settle(program) for program in first] == first
    assert [plain.loads(Program, plain.dumps(program)) for program in first] == first


@pytest.mark.parametrize("field", [{"workers": 500}, {"sample": {"size": 2**40}}, {"habit": "x"}])
def test_a_stored_program_can_not_ask_for_too_much(field):
    with pytest.raises(plain.FormatError, match=r"workers|size|habit"):
        plain.from_plain(Program, field)


@pytest.mark.parametrize(
    ("loader", "count"), [("loaderproof:DataLoader", 25), ("torch.utils.data:DataLoader", 10)]
)
def test_generated_programs_fare_no_worse(loader, count, capsys):
    status = main(["diff", "--loader", loader, "--programs", str(count), "--start-method", "fork"])
    printed = capsys.readouterr().out
    assert status == 0, printed
    assert f"worse than torch in 0 of {count} programs" in printed
    assert ("tolerated: is_shared()" in printed) == (loader == OURS.name)


def test_every_kind_of_sample_arrives_from_ours_as_from_torchs(runner):
    programs = [
        Program(
            sample=Item("list", items=tuple(Item(kind, size=size) for kind in KINDS)),
            samples=1,
            collate="as-is",
        )
        for size in (128, 131072)
    ]
    for verdict in examine(runner, OURS, programs):
        assert (verdict.is_judged, verdict.signatures) == (True, ())
        assert "torch garbles" in verdict.tolerated  # so the batch did arrive


def test_each_comparison_can_fail(runner):
    defects = [name for name in unlike_loaders.DEFECTS if name.startswith(("wrong", "unlike"))]
    verdicts = examine(runner, DEFECTIVE, [Program(), *map(unlike_loaders.program_for, defects)])
    assert verdicts.pop(0).signatures == ()
    found = dict(zip(defects, (verdict.signatures for verdict in verdicts), strict=True))
    assert {name: others for name, others in found.items() if name not in others} == {}


@pytest.mark.parametrize("defect", ["leak: descriptors after the loop", "abort: exit"])
def test_a_trial_that_goes_wrong_is_blamed_on_the_right_program(runner, defect):
    programs = [unlike_loaders.program_for(defect), Program()]
    assert [v.signatures for v in examine(runner, DEFECTIVE, programs)] == [(defect,), ()]


def test_a_difference_is_shrunk_shown_saved_and_replayed(tmp_path, monkeypatch, capsys):
    drawn = [Program(workers=2, batch_size=3, seed=seed, keeps=True) for seed in (1, 2)]
    monkeypatch.setattr(generating, "generate", lambda *_: iter(drawn))
    loader = ["--loader", "fixtures.unlike_loaders:forgets_the_last"]
    assert main(["diff", *loader, "--trials", "1", "--out", str(tmp_path)]) == 1
    printed = capsys.readouterr().out
    assert "with workers=2, batch_size=3." in printed
    assert re.search(r"epoch 0, batch 1\s+torch: +a batch\s+subject: the end", printed)
    assert "worse than torch in 2 of 2 programs" in printed
    (saved,) = (tmp_path / "failures").iterdir()
    smallest = Program(workers=2, batch_size=3)
    assert files.read_failure(saved).scenario.schedule.programs == (smallest,)
    assert main(["replay", str(saved)]) == 1
    assert "subject: the end" in capsys.readouterr().out
    assert main(["report", str(saved), "--out", str(tmp_path)]) == 2
    assert "use 'replay'" in capsys.readouterr().err


def test_shrinking_finds_the_item_and_the_setting_that_matter():
    culprit = Item("fortran", "int8", 65536)
    sample = Item("dict", items=(Item("conj"), Item("tuple", items=(Item("str"), culprit))))

    def shows(program):
        items = program.sample.walk()
        return program.persistent and any((i.kind, i.size) == ("fortran", 65536) for i in items)

    large = Program(sample, workers=3, persistent=True, epochs=3, collate="views", keeps=True)
    smallest = shrinking.shrink(large, lambda programs: next(filter(shows, programs), None))
    assert smallest == Program(Item("fortran", size=65536), persistent=True)


def compared(torch, subject, again=None):
    program = Program(Item("ragged"), error="stop-iteration")
    records = [{Place("now", ""): facts} for facts in (subject, torch, again or torch)]
    return difference.compare(program, records[0], records[1:])


def error(kind, **more):
    return {"result": OTHER_ERROR, "error type": kind, "message": "", **more}


OUTSIDE, UNDONE = "shares memory outside", "left undone"
# For each tolerance: what torch shows, what passes, and what comes close but does not.
NEARLY = {
    "a copy of shared memory": ({OUTSIDE: "a"}, {OUTSIDE: "nothing"}, {OUTSIDE: "a; b"}),
    "a thin view is packed": (
        {"strides": "(16,)", "thin": "yes"},
        {"strides": "(1,)", "thin": "no"},
        {"strides": "(32,)", "thin": "yes"},
    ),
    "cleans up more": ({UNDONE: "a; b"}, {UNDONE: "b"}, {UNDONE: "c"}),
    "keeps an error's type": (
        error("RuntimeError", result=PLANTED_ERROR, **{"raised as": "CodedError"}),
        error("CodedError", result=PLANTED_ERROR),
        error("OSError", result=PLANTED_ERROR),
    ),
    "own stacking error": (
        error("RuntimeError", message="can't resize"),
        error("RuntimeError", message="sizes differ"),
        {"result": END},
    ),
    "StopIteration is an error": ({"result": END}, error("RuntimeError"), {"result": BATCH}),
    "torch raises": (error("TypeError"), {"result": BATCH}, {"result": END}),
}


@pytest.mark.parametrize("name", NEARLY)
def test_a_tolerance_goes_no_further_than_it_says(name):
    torch, passes, fails = NEARLY[name]
    assert compared(torch, passes) == difference.Comparison((), frozenset([name]))
    assert compared(torch, fails).findings


def test_start_of_an_epoch_at_which_only_torch_fails_is_no_finding():
    assert compared(error("AttributeError"), {"result": NO_ERROR}).tolerated == {"torch raises"}
    assert compared(error("ValueError", result=PLANTED_ERROR), {"result": NO_ERROR}).findings


def test_torch_is_the_measure_only_where_it_is_right_and_agrees_with_itself():
    wrong = {"values": "2", "meant": "1"}
    right = {"values": "1", "meant": "1"}
    assert compared(wrong, right).tolerated == {"torch garbles"}
    assert compared(right, wrong).findings[0].outcome is Outcome.WRONG_DATA
    assert compared({"values": "1"}, {"values": "2"}, {"values": "3"}).tolerated == {"torch varies"}
    assert compared(error("ValueError", result=PLANTED_ERROR), {"result": BATCH}).findings


def history(*happened, stderr=""):
    over = events.Seen(0, OVER, (observation.encode("", {}),))
    ending = (over, events.Done(), events.Exit(0))
    return History(happened if happened[:1] == (STALL,) else happened + ending, stderr)


STALL, LEAK = events.Stall(idle=30), events.Leak("threads", 1)


@pytest.mark.parametrize(
    ("subject", "torch", "expected"),
    [
        (history(STALL), history(), [Outcome.HANG]),
        (history(), history(STALL), [Outcome.UNKNOWN]),
        (history(STALL), history(STALL), [Outcome.UNKNOWN]),
        (history(LEAK), history(LEAK), []),
        (history(LEAK), history(dataclasses.replace(LEAK, kind="processes")), [Outcome.LEAK]),
        (history(stderr="oh dear\n"), history(), [Outcome.NOISE]),
    ],
)
def test_a_failure_counts_only_if_torch_is_free_of_it(subject, torch, expected):
    findings = checkers.judge(Case(scenario_of([Program()]), subject, [torch]))
    assert [finding.outcome for finding in findings] == expected


@pytest.mark.parametrize(("leaks_under_torch", "failed"), [({4}, 0), (set(), 1)])
def test_a_race_that_torch_has_too_is_not_confirmed(runner, monkeypatch, leaks_under_torch, failed):
    runs = itertools.count()

    def observe(subject, schedule):
        leaks = subject == OURS or next(runs) in leaks_under_torch
        return history(LEAK) if leaks else history()

    monkeypatch.setattr(runner, "observe", observe)
    comparer = Comparer(runner, OURS, 3, lambda *found: None)
    comparer.run(iter([Program()]), jobs=1)
    assert (comparer.tally.failed, comparer.tally.unconfirmed.total()) == (failed, 1 - failed)


def test_the_docs_list_every_tolerance():
    section = (ROOT / "docs/diff.md").read_text().partition("## What is tolerated")[2]
    listed = re.findall(r"(?m)^\| `([^`]+)` \|", section.partition("\n## ")[0])
    assert listed == list(TOLERANCES)
