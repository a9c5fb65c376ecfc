"""Each deliberate defect is caught, and for the right reason."""

import dataclasses
import re

import pytest

from fixtures.checks import ROOT
from loaderproof import checkers, scenarios
from loaderproof.checkers.case import Case
from loaderproof.gate import baseline_file
from loaderproof.gate.referee import Referee
from loaderproof.model import events, plain
from loaderproof.model.history import History
from loaderproof.model.ruling import Standing
from loaderproof.model.schedule import Subject
from loaderproof.model.verdict import Outcome

OUR_BASELINE = baseline_file.read(ROOT / "ci/baselines/loaderproof.toml")
LOADERS = """
drops_last_batch           data/two-epochs                   wrong data      lost: .* 92, 93, 94, 95
swaps_two_batches          data/two-epochs                   wrong data      reordered: sample 44
flips_one_bit              data/two-epochs                   wrong data      corrupt: samples .71.
rotates_forty_buffers      data/batches-kept                 wrong data      overwritten
recycles_under_numpy_views data/views-kept                   wrong data      overwritten
ServesStaleBatch           data/persistent-after-break       wrong data      repeated: samples 12,
skips_dead_workers_batch   kill/worker-in-sample             wrong data      lost
ends_epoch_on_death        kill/worker-in-last-batch         wrong data      lost: .* 92, 93, 94, 95
repeats_batch_on_death     kill/segfault-once                wrong data      repeated
reseeds_replacements       kill/worker-idle                  wrong data      changed: the random
ends_epoch_on_a_read_error  storage/early-end                wrong data      lost: .* 40, 41, 42
draws_again_on_a_retry     storage/read-error-once           wrong data      changed: .* batch
never_resumes_workers      kill/worker-stopped               hang            no progress
waits_for_busy_workers     shutdown/break-on-slow-sample     hang            the trainer did not
retries_for_ever           kill/exit-always                  hang            a sample that always
spins_after_death          kill/exit-once                    hang            no progress
swallows_ctrl_c            shutdown/ctrl-c-in-worker-init    lost interrupt  Ctrl.C never reached
ClosesInDel                shutdown/ctrl-c-in-teardown       lost interrupt  Ctrl.C never reached
watches_parent_from_a_thread kill/trainer-worker-holds-gil   leak            processes: . left after
leaks_detached_process     data/two-epochs                   leak            processes: 1 left
leaks_zombie               data/two-epochs                   leak            zombies: 1 left
leaks_descriptor           data/two-epochs                   leak            descriptors: 1 left
LeaksIfInterruptedAtOnce   shutdown/ctrl-c-as-descriptors-open  leak         descriptors
leaks_thread               data/two-epochs                   leak            threads: 1 left
leaks_mapping              data/two-epochs                   leak            shared memory: 1 left
leaks_shm_file             data/two-epochs                   leak            shared memory: 2 left
leaks_temp_file            data/two-epochs                   leak            temp files: 2 left
uses_stock_forkserver      kill/trainer-forkserver           leak            temp files: 1 left
aborts_at_exit             data/two-epochs                   abort           .* died of SIGABRT
exits_zero_on_death        kill/exit-once                    abort           .* status 0 before
dies_with_forking_thread   data/iterator-handed-over         abort           raised with no fault
chatters                   data/two-epochs                   noise           on stderr: loading
prints_error_in_worker     kill/worker-idle                  noise           on stderr: Traceback
FailsInDel                 kill/worker-idle                  noise           .* Exception ignored
opens_a_file_in_each_fork  resource/fork-without-descriptors  noise          .* Exception ignored
does_not_retry_eintr       signal/usr1-storm-trainer         clean error     InterruptedError
has_lifetime_retry_budget  kill/again-and-again              clean error     .* too many restarts
"""
CARELESS = """
kills_workers_when_left    habit/break-in-sample             damage          torn file: sample 13
kills_workers_when_left    habit/ctrl-c-in-sample            damage          held lock
kills_workers_when_left    stream/ctrl-c                     damage          skipped clean-up
kills_workers_when_left    habit/break-in-stream             damage          child: .* command
shields_workers_from_term  habit/helper-terminated           damage          child: .* its SIGTERM
sends_one_address_once     habit/aliased-arrays              wrong data      corrupt: the target
stacks_into_one_buffer     habit/threaded-collate            wrong data      corrupt: field
copies_the_dataset         habit/shared-tensors              wrong data      .* saw epoch 0 in
recovers_in_silence        habit/killed-with-hidden-state    wrong data      changed: .* no warning
makes_arrays_contiguous    habit/odd-layouts          unlike torch    layout: a (Fortran|transposed)
hides_the_cause            habit/odd-error                   unlike torch    error: .* no schema
KeepsEveryBuffer           habit/batches-dropped             leak            shared memory
"""
MONITORS = """
skips_only_zombies         monitor/exiting-child             abort           the monitor raised
splits_stat_on_spaces      monitor/oddly-named-child         abort           .* ValueError
ReportsZeroForUnknown      monitor/proc-denied               wrong data      corrupt: reported 0
LeaksOnRefusal             monitor/undumpable-child          leak            descriptors
WaitsForProc               monitor/proc-gone                 hang            no progress
"""


def cases(kind, table, module="broken"):
    for line in table.strip().splitlines():
        name, rest = line.split(maxsplit=1)
        subject = Subject(kind, f"fixtures.{module}_{kind}s:{name}")
        yield pytest.param(subject, *re.split(r"\s{2,}", rest), id=name)


def reworded(history):
    """With other words in all that is ours to word. Logs and errors are the subject's."""
    ours = [e for e in history.of(events.Note) if not isinstance(e, events.Log | events.Error)]
    changed = (dataclasses.replace(e, text="?") if e in ours else e for e in history.events)
    return dataclasses.replace(history, events=tuple(changed))


def verdicts(scenario, history):
    """From the stored form, as a checker of a later release would see it."""
    stored = plain.loads(History, plain.dumps(history))
    return [finding.signature for finding in checkers.judge(Case(scenario, stored))]


@pytest.mark.parametrize(
    ("subject", "name", "outcome", "reason"),
    [
        *cases("loader", LOADERS),
        *cases("loader", CARELESS, "careless"),
        *cases("monitor", MONITORS),
    ],
)
def test_defect_is_caught(runner, subject, name, outcome, reason):
    (scenario,) = scenarios.select([name], [subject.kind])
    result = runner.run(subject, scenario, [0])
    if result.worst.history.has(events.Unavailable):
        pytest.skip(result.worst.findings[0].summary)
    found = {f.summary for f in result.worst.findings if f.outcome is Outcome(outcome)}
    assert any(re.match(reason, summary) for summary in found), result.worst.findings
    assert verdicts(scenario, reworded(result.worst.history)) == verdicts(
        scenario, result.worst.history
    )
    if "careless" in subject.name:  # no other checker sees it
        assert {finding.outcome.value for finding in result.worst.findings} <= {
            outcome,
            "clean error",
        }
    assert result.failures("recovery")
    assert Referee(runner, OUR_BASELINE).rule(result).standing is Standing.FAILED
    assert bool(result.failures("safety")) == (outcome != "clean error")
