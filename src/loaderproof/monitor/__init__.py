"""The resource monitor.

::

    trainer                                   helper process
      Monitor ─ background ◀── JSON lines ──  helper ─ reader ─ guard ─▶ /proc, cgroups, NVML
        ├─ summary, alerts, callbacks           └─ log
        └─ sample() ─ a reader of its own

A thread in the trainer would not do. Each read gives up the GIL and waits 5 ms to get it back from
a busy loop. So a sample of 32 workers would take seconds, and none would come during a hang.
"""
