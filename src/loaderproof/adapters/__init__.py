"""The loaders that have short names. None is imported before a trial needs it."""

import functools
import importlib.metadata

from loaderproof.messages import hint
from loaderproof.model.adapter import Adapter
from loaderproof.model.workload import HabitName

__all__ = ["Adapter"]

ENTRY_POINTS = "loaderproof.adapters"
_TORCHDATA = "https://github.com/meta-pytorch/data/issues"
# Locks and shared tensors can't pass through cloudpickle, and only plain arrays come back.
_BEYOND_ARRAYS: tuple[HabitName, ...] = (
    "shared-lock",
    "shared-counter",
    "shared-batch",
    "aliased-arrays",
    "odd-layouts",
)

BUILT_IN = {
    "loaderproof": Adapter(
        "loaderproof:StatefulDataLoader", "loaderproof", promises=("order", "draws", "resume")
    ),
    "torch": Adapter(
        "torch.utils.data:DataLoader",
        "torch",
        "https://github.com/pytorch/pytorch/issues",
        promises=("order", "draws"),
    ),
    # Its README leaves a worker's random state to the dataset's own state_dict.
    "torchdata": Adapter(
        "torchdata.stateful_dataloader:StatefulDataLoader",
        "torchdata",
        _TORCHDATA,
        promises=("order", "resume"),
    ),
    "nodes": Adapter(
        "loaderproof.adapters.nodes:nodes_loader",
        "torchdata",
        _TORCHDATA,
        promises=("order", "resume"),
        lacks=("streams", "timeout", "persistent_workers", "prefetch_factor"),
    ),
    "grain": Adapter(
        "loaderproof.adapters.grain:GrainLoader",
        "grain",
        "https://github.com/google/grain/issues",
        workers="spawned",
        promises=("order", "resume"),
        lacks=("streams", "timeout", "persistent_workers", "sharing_strategy", *_BEYOND_ARRAYS),
    ),
    "spdl": Adapter(
        "loaderproof.adapters.spdl:SpdlLoader",
        "spdl",
        "https://github.com/facebookresearch/spdl/issues",
        workers="threads",
        promises=("order",),
        lacks=("streams", "persistent_workers", "prefetch_factor", "sharing_strategy"),
    ),
    "webdataset": Adapter(
        "loaderproof.adapters.webdataset:webdataset_loader",
        "webdataset",
        "https://github.com/webdataset/webdataset/issues",
        lacks=("streams",),
    ),
    "litdata": Adapter(
        "loaderproof.adapters.litdata:litdata_loader",
        "litdata",
        "https://github.com/Lightning-AI/litData/issues",
        promises=("resume",),
        lacks=("streams",),
    ),
    "streaming": Adapter(
        "loaderproof.adapters.streaming:streaming_loader",
        "mosaicml-streaming",
        "https://github.com/mosaicml/streaming/issues",
        promises=("resume",),
        lacks=("streams",),
    ),
    "datasets": Adapter(
        "loaderproof.adapters.datasets:datasets_loader",
        "datasets",
        "https://github.com/huggingface/datasets/issues",
        promises=("resume",),
        lacks=("streams",),
        needs=("torchdata",),
    ),
    "monai": Adapter(
        "monai.data:DataLoader",
        "monai",
        "https://github.com/Project-MONAI/MONAI/issues",
        promises=("order", "draws"),
    ),
}


@functools.cache
def _entry_points() -> dict[str, importlib.metadata.EntryPoint]:
    return {point.name: point for point in importlib.metadata.entry_points(group=ENTRY_POINTS)}


def names() -> list[str]:
    return list(dict.fromkeys([*BUILT_IN, *_entry_points()]))


def named(name: str) -> Adapter | None:
    """None for MODULE:ATTR. Raises ValueError for a short name that nothing provides."""
    if ":" in name:
        return None
    if name in BUILT_IN:
        return BUILT_IN[name]
    if not (point := _entry_points().get(name)):
        raise ValueError(f"{name!r} is not MODULE:ATTR or a loader's name; {hint(name, names())}")
    try:
        adapter = point.load()
    except Exception as error:
        raise ValueError(f"can't load the adapter {name}, {point.value}: {error!r}") from error
    if not isinstance(adapter, Adapter):
        raise ValueError(f"the adapter {name}, {point.value}, is no loaderproof.adapters.Adapter")
    return adapter


def target(name: str) -> str:
    """MODULE:ATTR of the callable, for a loader that is named in either way."""
    return adapter.build if (adapter := named(name)) else name


def version(package: str) -> str | None:
    """None if it is not installed."""
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None
