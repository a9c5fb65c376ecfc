"""Sets a worker process up as torch does, and hooks into its collation."""

import random
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils.data import graph_settings
from torch.utils.data._utils import collate, signal_handling, worker

from loaderproof.loader.job import Job

set_signal_handlers = signal_handling._set_worker_signal_handlers  # type: ignore[attr-defined]
stock_stack: Callable[..., torch.Tensor] = collate.collate_tensor_fn


def seed_datapipe(dataset: Any, seed: int) -> None:
    graph_settings.apply_random_seed(dataset, torch.Generator().manual_seed(seed))


def _seed_torch(seed: int) -> None:
    """Without the traceback that torch formats for each device: a fifth of a worker's start."""
    settings = vars(sys)
    limit, settings["tracebacklimit"] = settings.get("tracebacklimit"), 0
    try:
        torch.manual_seed(seed)
    finally:
        del settings["tracebacklimit"]
        if limit is not None:
            settings["tracebacklimit"] = limit


def become_worker(job: Job, worker_id: int) -> None:
    """Seed and label this process exactly as torch does its workers."""
    torch.multiprocessing._set_thread_name("pt_data_worker")
    torch.set_num_threads(1)
    seed = job.base_seed + worker_id
    random.seed(seed)
    _seed_torch(seed)
    np.random.seed(worker._generate_state(job.base_seed, worker_id))
    if job.shared_seed is not None:
        seed_datapipe(job.dataset, job.shared_seed)
    worker._worker_info = worker.WorkerInfo(
        id=worker_id, num_workers=job.workers, seed=seed, dataset=job.dataset
    )


def replace_tensor_collation(stack: Callable[..., torch.Tensor]) -> dict[Any, Any]:
    """Have ``default_collate`` use ``stack`` unless the user has set one. Returns its rules."""
    if collate.default_collate_fn_map.get(torch.Tensor) is stock_stack:
        collate.default_collate_fn_map[torch.Tensor] = stack
    return collate.default_collate_fn_map


def stock_collation_rules() -> dict[Any, Any]:
    return {
        torch.Tensor: stock_stack,
        np.ndarray: collate.collate_numpy_array_fn,
        (np.bool_, np.number, np.object_): collate.collate_numpy_scalar_fn,
        float: collate.collate_float_fn,
        int: collate.collate_int_fn,
        str: collate.collate_str_fn,
        bytes: collate.collate_str_fn,
    }


def verify() -> None:
    """Use each private name once, so that one that has changed raises here and not in a worker."""
    worker._generate_state(0, 0)
    worker.WorkerInfo(id=0, num_workers=1, seed=0, dataset=None)  # type: ignore[arg-type]
    _ = (worker._worker_info, collate.default_collate_fn_map)
    _ = (torch.multiprocessing._set_thread_name, stock_collation_rules())
