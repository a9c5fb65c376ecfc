"""The probe for ``loaderproof resume``: tells what each step of an optimizer was trained on.

It watches the model's inputs and not the loader's batches. A script that resumes may rightly load
batches only to drop them, and frameworks fetch one ahead. Standalone scripts carry this source.
"""

import collections
import contextlib
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from loaderproof.harness.probe import link as links
from loaderproof.harness.probe.digest import digest_of
from loaderproof.harness.probe.link import Link
from loaderproof.harness.probe.wrapping import wrap
from loaderproof.harness.spec import ProbeSpec, load
from loaderproof.model.events import Checkpoint, EpochBegan, Ready, Update

_MAX_INPUTS = 1024  # tensors that are kept for the next step, which may never come
_MAX_SAMPLES = 4096  # of one step, which must fit in one message to the keeper


def _given(value: Any) -> Iterator[torch.Tensor]:
    """The tensors in it that no part of the model has computed."""
    if isinstance(value, torch.Tensor):
        yield from [] if value.requires_grad else [value]
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _given(item)


def _local(value: Any) -> Any:
    """This rank's part of what is sharded, since gathering it would need the other ranks."""
    if isinstance(value, Mapping):
        return {key: _local(item) for key, item in value.items()}
    return value.to_local() if hasattr(value, "to_local") else value


def _weights(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    return [_local(weight) for group in optimizer.param_groups for weight in group["params"]]


def _state_of(optimizer: torch.optim.Optimizer) -> str:
    groups = optimizer.param_groups
    options = [{k: v for k, v in group.items() if k in optimizer.defaults} for group in groups]
    states = [_local(optimizer.state.get(w, {})) for group in groups for w in group["params"]]
    return digest_of([options, states])


def _generators() -> str:
    # Not Python's or NumPy's: many scripts never seed them, and train the same all the same.
    on_gpu = [torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else []
    return digest_of([torch.get_rng_state(), *on_gpu])


def _is_checkpoint(path: Path) -> bool:
    """Logs are text, or TensorBoard's."""
    with path.open("rb") as file:
        return "tfevents" not in path.name and (
            b"\0" in (head := file.read(1024)) or head[:1] == b"\x80"
        )


def _no_inputs() -> dict[bool, collections.deque[torch.Tensor]]:
    return {mode: collections.deque(maxlen=_MAX_INPUTS) for mode in (True, False)}


class _Watcher:
    def __init__(self, link: Link, output: str) -> None:
        self._link = link
        self._output = output
        self._count = 0
        self._thread = threading.local()
        self._inputs = _no_inputs()  # by whether the model was in training mode
        self._is_training = True
        self._models: dict[int, torch.nn.Module] = {}
        self._before = "", ""
        self._files: set[tuple[Path, int, int]] = set()

    def before_forward(self, module: torch.nn.Module, arguments: Any) -> None:
        self._thread.depth = getattr(self._thread, "depth", 0) + 1

    def after_forward(self, module: torch.nn.Module, *call: Any) -> None:
        """``call`` is its arguments, its keywords unless it has raised, and its result."""
        self._thread.depth -= 1
        if self._thread.depth or not torch.is_grad_enabled():
            return
        # One with no weights is a loss if it follows the model, and else a transform of the data.
        if any(weight.requires_grad for weight in module.parameters()):
            self._models[id(module)], self._is_training = module, module.training
        if self._models:
            self._inputs[self._is_training] += (tensor.clone() for tensor in _given(call[:-1]))

    def _note_checkpoint(self) -> None:
        earlier, self._files = self._files, set()
        for path in Path(self._output).rglob("*") if self._output else ():
            with contextlib.suppress(OSError):  # another rank may be replacing it
                if path.is_file() and _is_checkpoint(path):
                    self._files.add((path, path.stat().st_mtime_ns, path.stat().st_size))
        if self._count and (sizes := [size for *_, size in self._files - earlier]):
            self._link.tell(Checkpoint(max(sizes)))

    def before_step(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        self._thread.steps = getattr(self._thread, "steps", 0) + 1  # a subclass calls its base's
        if self._thread.steps == 1:
            self._link.become_trainer()
            self._note_checkpoint()
            self._before = digest_of(_weights(optimizer)), _state_of(optimizer)

    def after_step(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        self._thread.steps -= 1
        if self._thread.steps:
            return
        # A validation may have run with gradients on. But some models train in eval mode.
        inputs, self._inputs = list(self._inputs[True] or self._inputs[False]), _no_inputs()
        trained = {id(weight) for group in optimizer.param_groups for weight in group["params"]}
        models = (m for m in self._models.values() if trained.intersection(map(id, m.parameters())))
        buffers = sorted(
            {digest_of(_local(buffer)) for model in models for buffer in model.buffers()}
        )
        self._models.clear()
        # The rows of a step's first input stand for its samples, in each of its forward passes.
        batches = [
            t
            for t in inputs
            if t.dim() and (t.shape[1:], t.dtype) == (inputs[0].shape[1:], inputs[0].dtype)
        ]
        rows = [row for batch in batches for row in batch][:_MAX_SAMPLES]
        weights = digest_of([_weights(optimizer), buffers])
        self._link.tell(
            Update(
                _rank(),
                tuple(map(digest_of, rows)),
                digest_of(inputs),
                *self._before,
                _generators(),
                weights,
            )
        )
        self._count += 1
        if not _rank().isdecimal() or _rank() == "0":  # the one that writes checkpoints
            self._link.reach("update", self._count)

    def watch_loader(self, method: Callable[..., Any], loader: Any, *rest: Any, **more: Any) -> Any:
        wrap(type(loader), "__iter__", self._begin_epoch)
        return method(loader, *rest, **more)

    def _begin_epoch(self, method: Callable[..., Any], loader: Any) -> Any:
        self._link.tell(EpochBegan())
        return method(loader)


def _rank() -> str:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return str(torch.distributed.get_rank())
    name = multiprocessing.current_process().name
    return os.environ.get("RANK") or ("" if name == "MainProcess" else name)


def watch_updates(link: Link, output: str) -> None:
    """``output`` is the folder in which to look for checkpoints, if any."""
    watcher = _Watcher(link, output)
    register_module_forward_pre_hook(watcher.before_forward)
    register_module_forward_hook(watcher.after_forward, with_kwargs=True, always_call=True)
    register_optimizer_step_pre_hook(watcher.before_step)
    register_optimizer_step_post_hook(watcher.after_step)
    # Not ``__init__``, which a subclass may replace and never call, as torchdata's does.
    wrap(torch.utils.data.DataLoader, "__setattr__", watcher.watch_loader)


def attach(spec: str) -> None:
    link = links.connect(load(ProbeSpec, spec))
    link.tell(Ready())
    watch_updates(link, link.spec.trial.output)
