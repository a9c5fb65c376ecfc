import pytest

from fixtures.checks import ROOT

TEST = """
import pytest

@pytest.mark.loaderproof({})
def test_it(fault_trial):
    fault_trial.check()
"""


def test_plugin_is_inert_unless_asked_for(pytester):
    pytester.makepyfile("""
        import sys

        def test_nothing_heavy_is_loaded():
            ours = sorted(name for name in sys.modules if name.startswith("loaderproof"))
            assert ours == ["loaderproof", "loaderproof.plugin"]
            assert "torch" not in sys.modules
    """)
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


def test_verdicts_become_passes_failures_and_skips(pytester):
    pytester.makeini(f"[pytest]\npythonpath = {ROOT}")
    only = ["data/two-epochs", "kill/worker-in-sample", "*shm-manager*"]
    loader = "fixtures.broken_loaders:skips_dead_workers_batch"
    pytester.makepyfile(TEST.format(f"loader={loader!r}, only={only}"))
    result = pytester.runpytest_subprocess("-rs")
    result.assert_outcomes(passed=1, failed=1, skipped=1)
    result.stdout.fnmatch_lines(["wrong data: lost*", "replay: *", "*has no shm-manager process"])


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("", "name a loader=, a monitor= or a command="),
        ("loader=int", "is not MODULE:ATTR"),
        ("loader='a:b', only='nothing'", "no scenario matches"),
        ("loader='a:b', require='luck'", "require must be"),
        ("loader='a:b', scenarios=['kill/*']", "scenarios must be a list of"),
        ("loader='a:b', trails=3", "trails"),
    ],
)
def test_bad_marker_is_explained(pytester, arguments, complaint):
    pytester.makepyfile(TEST.format(arguments))
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(errors=1)
    assert complaint in result.stdout.str()
