"""The hardened DataLoader.

::

    api ─ iterator ─ engine ─┬─ ledger      what is owed, by whom, in which order
                             └─ pool ─┬─ template ══ fork ══╗
                                      │                     ▼
                                      ├── tasks ───────▶  worker ─ resume (random state)
                                      ◀── results ──────    │
                                      ◀── slabs (memfd) ── packing

Each worker has a channel and a lifeline of its own. There is no shared queue or lock for a dying
worker to leave held, no thread, no signal handler and no file.
"""
