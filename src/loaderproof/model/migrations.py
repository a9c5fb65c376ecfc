"""Brings a failure file of an earlier version up to date, before its types are checked."""

from typing import Any

from loaderproof.model.workload import Workload


def _split_workload(flat: dict[str, Any]) -> dict[str, Any]:
    flat["factory"] = flat.pop("dataset", "")
    parts = {
        name: {key: flat.pop(key) for key in vars(part) if key in flat}
        for name, part in vars(Workload()).items()
    }
    return flat | parts  # what is left over is reported as unknown


def upgrade_failure(content: dict[str, Any]) -> None:
    """From versions 1 to 3, each of which only added fields to the one before."""
    schedule = content["scenario"]["schedule"]
    schedule["workload"] = _split_workload(schedule["workload"])
