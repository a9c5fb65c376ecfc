"""``loaderproof.install``.

It patches a method and not the class's name: accelerate, the Hugging Face Trainer and WebLoader
build a stock loader of their own, and modules that are already imported hold the class itself.
"""

import contextlib
import functools
import sys
from typing import Any

from torch.utils.data import DataLoader

from loaderproof.loader import compat, hardening
from loaderproof.loader.job import note_prefetch
from loaderproof.loader.stats import StatsAttribute
from loaderproof.options import Options

_patches = contextlib.ExitStack()


def _patch(kind: type, name: str, value: object) -> None:
    if name in vars(kind):
        _patches.callback(setattr, kind, name, vars(kind)[name])
    else:
        _patches.callback(delattr, kind, name)
    setattr(kind, name, value)


def install(**options: Any) -> None:
    """Harden every torch DataLoader in this process, from the next iterator that it makes.

    That includes torchdata's StatefulDataLoader, which then saves and resumes as ours does.

    The options are those that ``loaderproof.DataLoader`` adds. A second call replaces them.
    """
    chosen = Options.named(options)
    if not hardening.check_platform("No DataLoader is hardened"):
        return
    from loaderproof.loader import takeover
    from loaderproof.loader.compat import iterators, torchdatas

    uninstall()
    stock_init = iterators.AnyIterator.__init__
    stock_factory = getattr(DataLoader, compat.ITERATOR_FACTORY)

    def get_iterator(loader: DataLoader[Any]) -> Any:
        stock = functools.partial(stock_factory, loader)
        return hardening.make_iterator(loader, chosen, stock, drop_in=True)

    @functools.wraps(init_loader := DataLoader.__init__)
    def init_and_note(loader: DataLoader[Any], /, *args: Any, **kwargs: Any) -> None:
        init_loader(loader, *args, **kwargs)
        note_prefetch(loader, kwargs.get("prefetch_factor"))

    def init_iterator(iterator: Any, loader: DataLoader[Any], *args: Any, **kwargs: Any) -> None:
        if loader.num_workers and not isinstance(iterator, iterators.StockIterator):
            hardening.warn_once(loader, "it has an iterator of its own")
        stock_init(iterator, loader, *args, **kwargs)

    def take_over(kind: type) -> None:
        for name, method in takeover.methods_for(kind, chosen).items():
            _patch(kind, name, method)

    def init_subclass(kind: type, /, **settings: Any) -> None:
        super(DataLoader, kind).__init_subclass__(**settings)  # type: ignore[misc]
        if (kind.__module__, kind.__name__) == (torchdatas.MODULE, torchdatas.CLASS):
            take_over(kind)

    # torchdata may be imported later, or never.
    if imported := getattr(sys.modules.get(torchdatas.MODULE), torchdatas.CLASS, None):
        take_over(imported)
    _patch(DataLoader, "__init_subclass__", classmethod(init_subclass))
    _patch(DataLoader, compat.ITERATOR_FACTORY, get_iterator)
    _patch(DataLoader, "__init__", init_and_note)
    _patch(DataLoader, "stats", StatsAttribute())
    _patch(iterators.AnyIterator, "__init__", init_iterator)


def uninstall() -> None:
    """Undo ``install``. Iterators that exist, and so persistent workers, stay as they are."""
    _patches.close()
