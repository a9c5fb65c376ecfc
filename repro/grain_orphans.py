"""Grain's worker processes outlive a killed trainer for ever.

They wait for room in their queue until an event is set, and never look for their parent.
"""

import os
import select
import signal
import subprocess
import sys

import grain
from absl import flags


def train():
    flags.FLAGS.mark_as_parsed()
    samples = grain.MapDataset.range(20).to_iter_dataset()
    batches = iter(samples.mp_prefetch(grain.MultiprocessingOptions(num_workers=1)))
    next(batches)
    if "--no-fault" not in sys.argv:
        os.kill(os.getpid(), signal.SIGKILL)  # as the kernel does when memory runs out
    list(batches)


if __name__ == "__main__":
    if "--trainer" in sys.argv:
        sys.exit(train())
    # Its workers inherit its stdout, which so ends when the last of them does.
    command = [sys.executable, __file__, "--trainer", *sys.argv[1:]]
    trainer = subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True)
    os.waitid(os.P_PID, trainer.pid, os.WEXITED | os.WNOWAIT)  # unreaped, its id stays its own
    is_over = select.select([trainer.stdout], [], [], 20)[0]
    os.killpg(trainer.pid, signal.SIGKILL)
    status = trainer.wait()
    sys.exit(max(status, 0) if is_over else "Workers are still there 20 s after the trainer ended")
