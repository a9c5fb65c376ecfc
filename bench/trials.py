"""What a trial of the harness takes, in a fork of the zygote and in a new interpreter."""

import contextlib
import dataclasses
import statistics
import time

from bench.readings import Figures
from loaderproof import scenarios
from loaderproof.harness.runner import Runner
from loaderproof.model.schedule import Subject

_SUBJECT = Subject("loader", "loaderproof:DataLoader")
_WARM_PER_COLD = 4


def measure(scenario: str) -> Figures:
    (chosen,) = scenarios.select([scenario], ["loader"])

    def seconds(runner: Runner, cold: bool) -> float:
        schedule = dataclasses.replace(chosen.schedule, cold=cold)
        began = time.perf_counter()
        trial = runner.run_trial(_SUBJECT, dataclasses.replace(chosen, schedule=schedule), 0)
        if trial.findings:
            raise RuntimeError(f"the trial did not pass: {trial.findings[0].summary}")
        return time.perf_counter() - began

    with contextlib.closing(Runner()) as runner:
        seconds(runner, cold=False)  # starts the zygote, and runs the fault-free control
        before = [seconds(runner, cold=False) for _ in range(_WARM_PER_COLD)]
        cold = seconds(runner, cold=True)
        warm = statistics.median(before + [seconds(runner, False) for _ in range(_WARM_PER_COLD)])
    return {"warm s": warm, "cold s": cold, "cold / warm": cold / warm}
