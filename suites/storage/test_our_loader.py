"""What the gate's ``retrying`` baseline does not cover."""

from loaderproof.faults.steps import in_sample, scenario
from loaderproof.faults.storage import HangRead
from loaderproof.model import events
from loaderproof.model.schedule import Subject


def test_worker_whose_read_hangs_is_replaced_and_the_stream_is_the_same(runner):
    hang = in_sample(41, HangRead(path="part-09"))
    hung = scenario("hung", "", hang, habits=("stored-data",), random=True)
    loader = Subject("loader", "fixtures.fair_loaders:replaces_stalled_workers")
    trial = runner.run_trial(loader, hung, 0)
    assert trial.findings == ()
    assert trial.history.faulty_file.endswith("part-09")
    assert any("stalled" in log.text for log in trial.history.of(events.Log))
