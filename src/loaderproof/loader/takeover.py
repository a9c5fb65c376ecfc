"""What ``install`` puts in place of the methods of torchdata's StatefulDataLoader."""

import logging
from collections.abc import Callable
from typing import Any

from torch.utils.data import DataLoader

from loaderproof.loader import hardening
from loaderproof.loader.compat import ITERATOR_FACTORY, torchdatas
from loaderproof.loader.saving import callers, envelope
from loaderproof.options import Options

_LEFT_ALONE, _EARLY = "_loaderproof_left_alone", "_loaderproof_early_iterator"


def methods_for(kind: Any, options: Options) -> dict[str, Callable[..., Any]]:
    names = ("__iter__", ITERATOR_FACTORY, "state_dict", "load_state_dict")
    stock_iter, stock_factory, stock_save, stock_load = (getattr(kind, name) for name in names)

    def is_ours(loader: DataLoader[Any]) -> bool:
        if torchdatas.runs_its_own_engine(loader, kind) or _LEFT_ALONE in vars(loader):
            return False
        if reason := hardening.obstacle(loader):
            hardening.warn_once(loader, reason)
        return not reason

    def iterate(loader: DataLoader[Any]) -> Any:
        if not is_ours(loader):
            return stock_iter(loader)
        early = vars(loader).pop(_EARLY, None)
        return DataLoader.__iter__(loader) if early is None else early

    def make_iterator(loader: DataLoader[Any]) -> Any:
        if not is_ours(loader):
            return stock_factory(loader)
        logging.getLogger("loaderproof").info(
            "Hardening a StatefulDataLoader with %d workers.", loader.num_workers
        )
        return hardening.keeper_of(loader, drop_in=True).iterator(loader, options)

    def state_dict(loader: DataLoader[Any]) -> Any:
        is_shared_out = not loader.num_workers and envelope.rank_and_ranks()[1] > 1
        if is_shared_out and callers.is_accelerates_dispatcher():
            vars(loader)[_LEFT_ALONE] = True
        if not is_ours(loader):
            return stock_save(loader)
        keeper = hardening.keeper_of(loader, drop_in=True)
        if keeper.is_new:  # torchdata draws the first epoch's seeds now, so we must too
            vars(loader)[_EARLY] = DataLoader.__iter__(loader)
        return keeper.save(loader)

    def load_state_dict(loader: DataLoader[Any], state_dict: Any) -> None:
        if not is_ours(loader):
            stock_load(loader, state_dict)
            return
        hardening.keeper_of(loader, drop_in=True).load(loader, state_dict)
        vars(loader).pop(_EARLY, None)

    return dict(zip(names, (iterate, make_iterator, state_dict, load_state_dict), strict=True))
