"""What is measured. A table has a row for each experiment, and its figures as columns."""

import dataclasses
import itertools
from typing import Any

from bench.readings import Experiment

OURS, TORCH, LIMIT = "loaderproof", "torch", "limit"
PEERS = ("num_workers=0", "torchdata", "torchdata threads", "SPDL threads", "SPDL arena", "Grain")
HEADLINES = {
    "images": "64 × 3 × 224 × 224 floats, from memory",
    "tokens": "32 × dict of four 512-token tensors",
    "tiny": "8 × 16 floats and a label",
    "jpeg": "64 JPEGs, decoded and resized",
}
WAITING = {
    "latency": "20 ms for each sample; fetch_threads=32",
    "stragglers": "4 ms, and 1 sample in 100 takes 400 ms",
}
REMOTE_PEERS = ("torchdata threads", "SPDL threads", "Grain")
OTHERS = (
    "sliced-tokens",
    "ragged",
    "numpy",
    "strings",
    "iterable-tiny",
    "iterable-images",
    "random",
)
WORKER_COUNTS = (2, 8, 32)
KILLS = (("tiny", 10), ("tiny", 20_000), ("jpeg", 12))
BALLAST_GB = (0, 4)
# Workers, the trainer's GB, and unrelated processes.
MONITORED = {
    "2 workers": (2, 0, 0),
    "32 workers and 4 GB": (32, 4, 0),
    "2,000 other processes": (2, 0, 2000),
}


@dataclasses.dataclass(frozen=True)
class Row:
    table: str
    case: str
    contender: str
    experiment: Experiment
    is_steady: bool = False  # it hardly depends on the machine's speed, so one reading is enough

    @property
    def name(self) -> str:
        return f"{self.table}/{self.case}/{self.contender}"


def _row(table: str, case: str, who: str, function: str, **arguments: Any) -> Row:
    return Row(table, case, who, Experiment(f"bench.{function}", arguments))


def rows(seconds: float) -> list[Row]:
    """Those that are compared stand next to each other, since a machine's speed drifts."""
    found = []

    def speed(table: str, case: str, workload: str, who: str, workers: int = 2) -> None:
        arguments = {"workload": workload, "contender": who, "seconds": seconds, "workers": workers}
        found.append(_row(table, case, who, "throughput:measure", **arguments))

    def both(table: str, case: str, function: str, **arguments: Any) -> None:
        found.extend(
            _row(table, case, c, function, contender=c, **arguments) for c in (TORCH, OURS)
        )

    for name in WAITING:
        for who in (TORCH, OURS, LIMIT):
            row = _row("waiting", name, who, f"waiting:{name}", contender=who)
            found.append(dataclasses.replace(row, is_steady=True))
    for who in (TORCH, OURS, *REMOTE_PEERS):
        found.append(_row("remote", "jpeg", who, "remote:measure", contender=who, seconds=seconds))
    for name in HEADLINES:
        for who in (TORCH, OURS):
            speed("speed", name, name, who)
        limit = "throughput:measure_limit"
        found.append(_row("speed", name, LIMIT, limit, workload=name, seconds=seconds))
        for who in PEERS:
            speed("speed", name, name, who)
    for name in OTHERS:
        for who in (TORCH, OURS):
            speed("others", name, name, who)
    for workers in WORKER_COUNTS:
        speed("workers", str(workers), "tiny", OURS, workers)
    for size in BALLAST_GB:
        both("start", f"{size} GB", "starting:measure", ballast_gb=size)
    for name, batch in KILLS:
        case = f"{name}, batch {batch}"
        found.append(_row("kill", case, OURS, "killing:measure", workload=name, batch=batch))
    found.append(_row("growth", "varied", OURS, "endurance:measure", contender=OURS, batches=400))
    for holder, who in itertools.product(("list", "array"), (TORCH, OURS)):
        row = _row("copying", holder, who, "copying:measure", contender=who, holder=holder)
        found.append(dataclasses.replace(row, is_steady=True))
    found.append(_row("harness", "one kill", OURS, "trials:measure", scenario="kill/worker-idle"))
    for case, (workers, size, bystanders) in MONITORED.items():
        scene = {"workers": workers, "ballast_gb": size, "bystanders": bystanders}
        found.append(_row("monitor", case, OURS, "monitoring:measure", seconds=seconds, **scene))
    both("gpu", "images", "training:measure", steps=400)
    return found
