"""Makes a program as small as it can be while it still shows its difference."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

from loaderproof.model.program import Item, Program
from loaderproof.search.diff.settling import settle

_AT_A_TIME = 6  # candidates in one trial
# Fields that mean little without each other.
_TOGETHER = (
    ("error", "error_in", "error_at"),
    ("habit", "mode", "break_after", "source"),
    ("sample", "collate", "batch_size"),
    ("sample", "collate", "batch_size", "handling", "keeps"),
)


def _smaller_items(item: Item) -> Iterator[Item]:
    parts = item.items
    yield from list(item.walk())[1:]
    for n, part in enumerate(parts):
        if len(parts) > 1:
            yield dataclasses.replace(item, items=parts[:n] + parts[n + 1 :])
        for smaller in _smaller_items(part):
            yield dataclasses.replace(item, items=(*parts[:n], smaller, *parts[n + 1 :]))
    if not parts:
        for plainer in ({"size": Item.size}, {"dtype": Item.dtype}, {"kind": Item.kind}):
            if (candidate := dataclasses.replace(item, **plainer)) != item:
                yield candidate


def _smaller(program: Program) -> Iterator[Program]:
    """The boldest first."""
    fields = program.unusual()
    yield Program()
    for kept in (("sample",), *_TOGETHER):
        yield Program(**{name: fields[name] for name in kept if name in fields})
    for item in _smaller_items(program.sample):
        yield dataclasses.replace(program, sample=item)
    names = list(fields)
    halves = [names[: len(names) // 2], names[len(names) // 2 :]]
    for dropped in (*halves, *([name] for name in names)):
        yield Program(**{name: fields[name] for name in names if name not in dropped})


def shrink(
    program: Program, first_showing: Callable[[Sequence[Program]], Program | None]
) -> Program:
    tried = {program}
    while True:
        candidates = [c for c in dict.fromkeys(map(settle, _smaller(program))) if c not in tried]
        if not candidates:
            return program
        del candidates[_AT_A_TIME:]
        showing = first_showing(candidates)
        tried.update(candidates[: candidates.index(showing) + 1] if showing else candidates)
        program = showing or program
