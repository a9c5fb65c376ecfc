"""The hardened DataLoader.

::

    api, install ─ iterator ─ engine ─┬─ ledger     what is owed, by whom, in which order
                                      ├─ watchdog   is a worker stopped, deadlocked or slow?
                                      ├─ recovery   what follows a death
                                      ├─ shutdown   ends living workers gently
                                      └─ pool ─┬─ launching ═══════════╗
                                               │                       ▼
                                               ├── orders ───────▶  worker ─ indexed or streams
                                               ◀── results ───────     │
                                               ◀── slabs (memfd) ── packing

Each worker has a channel and a lifeline of its own. The loader has no shared queue or lock for a
dying worker to leave held, and no named file. In the trainer it keeps no signal handler, and starts
a thread only for ``pin_memory``.
"""

# Under "loaderproof run" importing torch imports the loader in turn, which must not be half done.
import torch  # noqa: F401
