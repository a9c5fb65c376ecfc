"""torch's default collation, in a worker: tensors are stacked where the trainer will read them.

For small data, collating and then pickling the result costs several times more than fetching it.
So plain containers of tensors and numbers go straight from samples to an outline (see ``packing``).
All else is left to ``default_collate``, and gives the same result either way.
"""

import array
import dataclasses
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils.data import default_collate

from loaderproof.loader.compat import workers as compat
from loaderproof.loader.transport import slabs
from loaderproof.loader.transport.packing import DTYPE_NUMBERS, Packer, is_plain
from loaderproof.loader.transport.unpacking import Outline, tensor_over

_NUMBERS = {int: ("q", DTYPE_NUMBERS[torch.int64]), float: ("d", DTYPE_NUMBERS[torch.float64])}
_ONLY_STR = {str}
_MAX_VIEWS = 32


@dataclasses.dataclass(slots=True)
class _Uncollated:
    samples: Any


def in_place_of(collate_fn: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """In place of ``default_collate``, only wrap the samples for ``Collator.outline``."""
    return _Uncollated if collate_fn is default_collate else collate_fn


class Collator:
    def __init__(self, lender: slabs.Lender, packer: Packer) -> None:
        self._lender = lender
        self._packer = packer
        self._scratch = memoryview(bytearray(slabs.MIN_BYTES))
        self._scratch_views: dict[object, Any] = {}
        self._rules = compat.replace_tensor_collation(self._stack)
        self._usual_rules = compat.stock_collation_rules() | {torch.Tensor: self._stack}
        self._thread = threading.get_ident()
        os.register_at_fork(before=lender.note_fork, after_in_child=self._undo_in_child)

    def _undo_in_child(self) -> None:
        """In a fork of this worker, go back to torch's collation: the slabs are not the fork's."""
        if self._rules.get(torch.Tensor) == self._stack:
            self._rules[torch.Tensor] = compat.stock_stack
        self._thread = 0

    def outline(self, content: Any) -> Outline:
        if type(content) is not _Uncollated:
            return self._packer.add_object(content)
        samples = content.samples
        if type(samples) is list and samples and self._rules == self._usual_rules:
            return self._outline(samples)
        return self._packer.add_object(default_collate(samples))

    def _outline(self, samples: Any) -> Outline:
        first = samples[0]
        kind = type(first)
        if kind is torch.Tensor:
            if is_plain(first) and first.nbytes:
                return self._outline_tensors(samples)
        elif kind is tuple or kind is list:
            if len(set(map(len, samples))) == 1:
                return [*map(self._outline, zip(*samples, strict=False))]
        elif kind is dict:
            if set(map(type, first)) == _ONLY_STR:
                return {key: self._outline([sample[key] for sample in samples]) for key in first}
        elif kind is str:
            return self._packer.add_object(samples)
        elif kind in _NUMBERS and len(set(map(type, samples))) == 1:
            code, dtype = _NUMBERS[kind]
            try:
                numbers = array.array(code, samples).tobytes()
            except OverflowError:
                pass
            else:
                return dtype, (len(samples),), self._packer.add_bytes(numbers)
        return self._packer.add_object(default_collate(samples))

    def _outline_tensors(self, samples: Sequence[torch.Tensor]) -> Outline:
        """The user's code never sees the stacked tensor, so it is cached and used again."""
        first = samples[0]
        size, slab = len(samples) * first.nbytes, None
        memory: Any
        if size < slabs.MIN_BYTES:
            memory, views = self._scratch, self._scratch_views
        elif slab := self._lender.reserve(size):
            memory, views = slab.mapping, slab.views
        else:
            memory, views = memoryview(bytearray(size)), {}
        dtype, shape = first.dtype, (len(samples), *first.shape)
        if (out := views.get((dtype, shape))) is None:
            if len(views) >= _MAX_VIEWS:
                views.clear()
            flat = torch.frombuffer(memory, dtype=dtype, count=size // dtype.itemsize)
            out = views[dtype, shape] = flat.view(shape)
        torch.stack(samples, out=out)  # type: ignore[arg-type]
        packer = self._packer
        region = packer.add_slab(slab, size) if slab else packer.add_bytes(memory[:size])
        return DTYPE_NUMBERS[dtype], shape, region

    def _stack(self, samples: Sequence[torch.Tensor], **options: Any) -> Any:
        """``default_collate``'s step for tensors, wherever that is called from."""
        first, count = samples[0], len(samples)
        if first.is_nested or first.layout is not torch.strided:
            return compat.stock_stack(samples, **options)  # for its error message
        if not (size := count * first.nbytes) or not is_plain(first):
            return torch.stack(tuple(samples), out=first.new_empty(count, *first.shape))
        # Another thread may collate at any time, even while a batch is being sent.
        memory: Any = self._lender.take(size) if threading.get_ident() == self._thread else None
        if memory is None:
            memory = torch.empty(size, dtype=torch.uint8, device="cpu").numpy()
        out = tensor_over(memory, size, first.dtype, (count, *first.shape))
        return torch.stack(tuple(samples), out=out)
