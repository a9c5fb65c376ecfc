"""A run in a few sentences: what it used, how near a limit that came, and what to do."""

import datetime
from collections.abc import Iterator, Mapping
from typing import Any

from loaderproof.messages import counted, duration
from loaderproof.monitor import alerts, fields, runs
from loaderproof.monitor.runs import Run
from loaderproof.monitor.units import size

_DATA_BOUND = 0.2  # of the time, spent waiting for data
_LIMITS = {"cgroup": "its cgroup's", "host": "this machine's"}


def title(run: Run) -> str:
    began = datetime.datetime.fromtimestamp(run.first.time)
    length = f"{counted(run.summary.count, 'sample')} in {duration(run.summary.seconds)}"
    return f"Process {run.first.pid} from {began:%Y-%m-%d %H:%M:%S}: {length}"


def memory_limit(totals: Mapping[str, Any]) -> tuple[float, str] | None:
    """The tightest one, and whose it is."""
    found = ((totals.get(f"{kind}_memory_limit_bytes"), whose) for kind, whose in _LIMITS.items())
    return min(((limit, whose) for limit, whose in found if limit), default=None)


def _memory(run: Run) -> Iterator[str]:
    if not (peak := run.peak or run.loose_peak):
        yield "Its memory could not be read."
        return
    total, bound = peak.totals["memory_bytes"], runs.bound_of(peak)
    hedge = {fields.UPPER_BOUND: "no more than ", fields.LOWER_BOUND: "at least "}.get(bound, "")
    text = f"Memory peaked at {hedge}{size(total)}"
    if limit := memory_limit(peak.totals):
        text += f", {total / limit[0]:.0%} of {limit[1]} {size(limit[0])}"
    if count := int(peak.totals.get("workers", 0)):
        trainer, workers = map(size, runs.memory_by_role(peak))
        text += f": {trainer} in the trainer, {workers} in {counted(count, 'worker')}"
    yield f"{text}."
    loose = run.loose_peak.totals["memory_bytes"] if run.loose_peak else 0
    if run.peak and loose > total:
        yield (
            f"That leaves out {counted(run.loose_samples, 'sample')} with only an upper bound, of "
            f"up to {size(loose)}, in which shared pages count more than once."
        )
    if (growth := run.growth) is None:
        yield "The run is too short to tell whether that grows."
    elif not (rate := growth.bytes_a_second):
        yield "After the first quarter of the run it did not keep growing."
    else:
        left = duration(max(limit[0] - growth.latest, 0) / rate) if limit else ""
        yield f"It is growing, by {size(60 * rate)} a minute" + (
            f": at that rate it meets the limit in {left}." if left else "."
        )


def _use(figures: Mapping[str, Any]) -> Iterator[str]:
    if (cpu := figures["cpu_percent_mean"]) is not None:
        quota = figures["cgroup_cpu_limit_percent_max"]
        most = f"{figures['cpu_percent_max'] / 100:.1f} at most"
        allowed = f", of {quota / 100:g} allowed" if quota else ""
        yield f"CPU: {cpu / 100:.1f} cores on average and {most}{allowed}."
    if (waited := figures["loader_wait_seconds"]) is not None:
        yield f"The trainer has waited {duration(waited)} for data."
    if (descriptors := figures["open_fds_max"]) is not None:
        share = figures["fd_limit_percent_max"]
        nearest = "" if share is None else f", and {share:.0f}% of the limit in one process"
        yield f"Descriptors: at most {descriptors:.0f}{nearest}."
    if used := figures["dev_shm_bytes_max"]:
        yield f"/dev/shm: at most {size(used)} of {size(figures['dev_shm_limit_bytes_max'] or 0)}."
    for name, noun in (("loader_respawns", "worker"), ("loader_retries", "sample")):
        if count := figures[name]:
            done = "replaced" if noun == "worker" else "tried again"
            yield f"The loader {done} {counted(int(count), noun)}."
    if (gpu := figures["gpu_memory_bytes_max"]) is not None:
        busy = figures["gpu_percent_mean"]
        yield f"GPU: at most {size(gpu)}" + ("." if busy is None else f", and {busy:.0f}% busy.")


def _advice(run: Run, figures: Mapping[str, Any]) -> Iterator[str]:
    def grown(name: str) -> float:  # a counter may have begun before the run
        return float((figures[name] or 0) - run.first.totals.get(name, 0))

    if kills := grown("cgroup_oom_kills"):
        yield f"The kernel killed {kills:.0f} of the cgroup's processes for lack of memory."
    if copying := alerts.of_copying(figures["copied_bytes_max"], figures["memory_bytes_max"]):
        yield copying
    elif run.growth and run.growth.bytes_a_second:
        yield "Draw the log with --plot, to see whether the trainer grows or its workers."
    if run.summary.seconds and grown("loader_wait_seconds") > _DATA_BOUND * run.summary.seconds:
        yield "Loading holds it up. While it runs, 'loaderproof why PID' says where that time goes."


def tell(run: Run) -> list[str]:
    figures = run.summary.figures()
    lines = [*_memory(run), *_use(figures), *_advice(run, figures)]
    return [title(run), *(f"  {line}" for line in lines)]
