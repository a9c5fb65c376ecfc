"""The two files that users edit: a baseline, and ``[tool.loaderproof]``."""

import resource
import signal
from pathlib import Path

import pytest

from fixtures import trials
from fixtures.checks import ROOT
from loaderproof.cli import main
from loaderproof.gate import baseline_file, settings
from loaderproof.gate.settings import Settings

STORED, STORED_2 = ((ROOT / f"fixtures/stored/baseline-v{n}.toml").read_text() for n in (1, 2))
HEAD = 'format = "loaderproof-baseline"\nversion = 1\n[scenarios]\n'
TABLE = '[tool.loaderproof]\nloader = "a:b"\nonly = ["kill/*"]\nbaseline = "b.toml"\nseed = 3\n'
MISNAMED = (
    *("Tool.loaderproof", "tools.loaderproof", "loaderproof", "TOOL.LOADERPROOF", "tol.loaderprof"),
    *("tool.loader_proof", '"tool.loaderproof"', "tool-loaderproof", "project.loaderproof"),
    *("tool.pytest.loaderproof", "tool.pytest-loaderproof"),
)
AS_SAVED = pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\n"), ("utf-8-sig", "\r\n")]
)


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pyproject.toml").touch()


def complaint_of(capsys, *arguments):
    assert main(["check", *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    return line


@AS_SAVED
def test_version_1_opens_whole(encoding, newline):
    Path("b.toml").write_text(STORED, encoding, newline=newline)
    assert {name: str(entry) for name, entry in baseline_file.read(Path("b.toml")).items()} == {
        "data/two-epochs": "recovered",
        "kill/worker-idle": "sometimes abort: SIGABRT, leak: temp files, clean error",
        "kill/worker-stopped": "hang",
        "kill/helpers": "not applicable",
        "proc/gone": "unknown",
        "mine/preempted": "leak",
    }


@AS_SAVED
def test_version_2_opens_whole(encoding, newline):
    Path("b.toml").write_text(STORED_2, encoding, newline=newline)
    assert {name: entry.words for name, entry in baseline_file.read(Path("b.toml")).items()} == {
        "data/two-epochs": ["recovered (4 of 4)"],
        "kill/worker-idle": [
            "sometimes hang (1 of 12)",
            "sometimes leak",
            "clean error (12 of 12)",
        ],
        "kill/worker-stopped": ["hang"],
        "shutdown/break-on-slow-sample": ["damage: torn file (6 of 6)", "slow: 5.1 s (6 of 6)"],
        "proc/gone": ["unknown"],
        "mine/layouts": ["sometimes unlike torch: layout (2 of 3)"],
    }


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (HEAD + '"kill/worker-idel" = "hang"', "did you mean 'kill/worker-idle'?"),
        (HEAD + '"proc/gone" = "hangs"', "'hangs' is not an outcome; did you mean 'hang'?"),
        (HEAD + '"proc/gone" = "leak: tmp files"', "did you mean 'leak: temp files'?"),
        (HEAD + '"proc/gone" = ["recovered", "hang"]', "'recovered' must stand alone"),
        (HEAD + '"proc/gone" = "hang (3 of 2)"', "can't have shown in 3 of 2 trials"),
        (HEAD + '"proc/gone" = "hang (0 of 0)"', "can't have shown in 0 of 0 trials"),
        (HEAD + '"proc/gone" = "hang (10%)"', "has a bad rate; write it as in"),
        (HEAD + '"proc/gone" = "recovered (9 of 10)"', "list what the other trials did"),
        (HEAD + '"proc/gone" = true', "scenario 'proc/gone': it must be as in"),
        (HEAD + '"proc/gone" = []', "it must be as in"),
        (HEAD + '"proc/gone" = "hang"\n"proc/gone" = "noise"', "is not valid TOML"),
        (HEAD + "proc/gone = hang", "is not valid TOML"),
        (HEAD + "<<<<<<< HEAD\n", "unresolved merge conflict"),
        (HEAD.replace("scenarios", "scenario"), "did you mean 'scenarios'?"),
        (HEAD.replace("1", "3"), "upgrade loaderproof"),
        (HEAD.replace("1", '"1"'), "version must be a number from 1 to 2"),
        (HEAD.encode("utf-16"), "is not UTF-8"),
        ("[project]", "is not a baseline"),
    ],
)
@pytest.mark.parametrize("flags", [[], ["--update-baseline"]], ids=["check", "update"])
def test_bad_baseline_gets_one_line_and_is_left_alone(capsys, content, complaint, flags):
    content = content if isinstance(content, bytes) else content.encode()
    Path("b.toml").write_bytes(content)
    assert complaint in complaint_of(capsys, "--baseline", "b.toml", *flags)
    assert Path("b.toml").read_bytes() == content


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--baseline b.toml", "there is no baseline b.toml; 'check --update-baseline' writes"),
        ("--update-baseline", "needs --baseline"),
        ("--update-baseline --baseline /dev/null/b", "can't write to --baseline"),
        ("--baseline b.toml --require recovery", "takes the place of 'require'"),
        ("--baseline b.toml --loader a:b --loader c:d", "for one loader and one monitor"),
        ("--baseline b.toml -- true", "there is no baseline b.toml"),
    ],
)
def test_bad_usage(capsys, arguments, complaint):
    assert complaint in complaint_of(capsys, *arguments.split())


def test_update_changes_only_its_line_and_keeps_links_and_modes():
    real, link = Path("real.toml"), Path("link.toml")
    real.write_text(STORED)
    real.chmod(0o640)
    link.symlink_to(real)
    results = [trials.result("", name="kill/worker-stopped"), trials.result("", name="data/two-*")]
    assert [change.result for change in baseline_file.update(link, results)] == results[:1]
    expected = STORED.replace('"hang"', '"recovered (1 of 1)"')
    assert real.read_text() == expected.replace("version = 1", "version = 2")
    assert link.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o640


def test_failed_write_leaves_the_baseline_as_it_was(tmp_path):
    Path("b.toml").write_text(STORED)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) is signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            baseline_file.update(Path("b.toml"), [trials.result("noise")])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert Path("b.toml").read_text() == STORED
    assert {path.name for path in tmp_path.iterdir()} == {"b.toml", "pyproject.toml"}


@AS_SAVED
def test_table_is_found_from_below_and_its_paths_start_beside_it(monkeypatch, encoding, newline):
    Path("pyproject.toml").write_text(TABLE, encoding, newline=newline)
    Path("tests").mkdir()
    monkeypatch.chdir("tests")
    expected = Settings(loader=("a:b",), only=("kill/*",), seed=3, baseline=Path("../b.toml"))
    assert settings.of_project() == expected


@pytest.mark.parametrize(
    ("given", "changes"),
    [
        ({}, {}),
        ({"loader": ("a:b",), "seed": 0}, {"seed": 0}),
        ({"only": ("data/*",)}, {"only": ("data/*",)}),
        ({"require": "safety"}, {"require": "safety", "baseline": None}),
        ({"loader": ("c:d",)}, vars(Settings(loader=("c:d",)))),
    ],
)
def test_flags_override_the_table(given, changes):
    Path("pyproject.toml").write_text(TABLE)
    table = settings.of_project()
    assert Settings(**given).over(table) == Settings(**vars(table) | changes)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (TABLE.replace("baseline", "basline"), "no key 'basline'; did you mean 'baseline'?"),
        (TABLE + 'compare_loader = "a:b"', "did you mean 'compare-loader'?"),
        (TABLE.replace("loaderproof", "loader-proof"), "did you mean [tool.loaderproof]?"),
        *(
            (TABLE.replace("tool.loaderproof", name), f"has [{name}]; did you mean [tool.loaderp")
            for name in MISNAMED
        ),
        ('[[tool]]\nloaderproof.loader = "a:b"', "has [[tool]]"),
        ('[[tool.loaderproof]]\nloader = "a:b"', "must be a table"),
        ('[tool.loaderproof]\nseed = 1\n[tool.Loaderproof]\nloader = "a:b"', "[tool.Loaderproof];"),
        ('[tool.loaderproof.check]\nloader = "a:b"', "there is no key 'check'"),
        (TABLE.replace("loader =", "Loader ="), "did you mean 'loader'?"),
        ('loader = "a:b"\n[tool.loaderproof]', "has 'loader' above its first table; it belongs"),
        ('[project]\nbaseline = "b.toml"', "has 'baseline' in [project]"),
        ('[tool]\nloader = "a:b"', "has 'loader' in [tool]"),
        ('[tool.loaderproof]\n[tool.ruff]\nloader = ["a:b"]', "has 'loader' in [tool.ruff]"),
        ('[tool.pytest.ini_options]\nloaderproof_loader = "a:b"', "has 'loaderproof_loader' in"),
        ("[tool.loaderproof]\nloader = []", "loader is an empty list"),
        ("[tool.loaderproof]\nmonitor = []", "monitor is an empty list"),
        ('[tool.loaderproof]\nloader = [""]', "'' is not MODULE:ATTR"),
        (TABLE.replace("b.toml", ""), "baseline must be a path"),
        (TABLE.replace("kill/*", ""), "no scenario matches ''"),
        ("[Tool.LoaderProof]\nloader = a:b", "pyproject.toml is not valid TOML"),
        (TABLE.replace("kill/*", "kil/*"), "did you mean 'kill/*'?"),
        (TABLE.replace("a:b", "a.b"), "'a.b' is not MODULE:ATTR"),
        (TABLE + 'trials = "3"', "trials must be a whole number of 1 or more, not '3'"),
        (TABLE + "jobs = true", "jobs can't be true"),
        (TABLE + "out = 3", "out must be a path"),
        (TABLE + "oops", "pyproject.toml is not valid TOML"),
        (TABLE.encode("utf-16"), "is not UTF-8"),
        ("[tool]\nloaderproof = 1", "must be a table"),
    ],
)
def test_bad_table_gets_one_line(capsys, content, complaint):
    Path("pyproject.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    assert complaint in complaint_of(capsys)


@pytest.mark.parametrize(
    "content",
    [
        '[project\ndependencies = [\n  "loaderproof",\n]',
        '[tool.uv.sources]\nloaderproof = { git = "x" }\n[tool.hatch.envs.loaderproof]\nx = 1',
        '[dependency-groups]\nloaderproof = ["a", { include-group = "b" }]',
        '[tool.loaderproof]\n[project.scripts]\nmonitor = "a:b"\nloaderproof-monitor = "a:c"',
        '[tool.other]\nloader = "a:b"',
        (ROOT / "pyproject.toml").read_text(),
    ],
    ids=["broken", "dependency", "group", "scripts", "another tool", "ours"],
)
def test_what_is_not_meant_for_us_is_not_our_business(content):
    Path("pyproject.toml").write_text(content)
    assert settings.of_project() == Settings()
