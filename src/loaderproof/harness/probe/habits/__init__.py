"""What real datasets do besides returning numbers. Each habit is one class.

To add one, subclass ``base.Habit`` in the module of its family and list its name in
``model.workload``. Standalone scripts carry the source of the habits that they use. So these
modules may use the standard library, NumPy, torch and our own definitions, which they must import
by name, never as a module.
"""

from loaderproof.harness.probe.habits import (
    arrays,
    errors,
    files,
    processes,
    state,
    storage,
    threads,
)
from loaderproof.harness.probe.habits.base import Habit, Habits, Setting

__all__ = ["BY_NAME", "Habits", "Setting"]

BY_NAME: dict[str, type[Habit]] = {
    kind.name: kind
    for family in (arrays, errors, files, processes, state, storage, threads)
    for kind in vars(family).values()
    if isinstance(kind, type) and issubclass(kind, Habit) and kind.name
}
