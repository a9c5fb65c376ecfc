"""The worker processes of torchdata.nodes outlive a killed trainer for ever.

They poll their queue until an event is set, and never look for their parent as torch's do.
"""

import os
import select
import signal
import subprocess
import sys

from torchdata import nodes


def train():
    source = nodes.IterableWrapper(range(20))
    batches = iter(nodes.Loader(nodes.ParallelMapper(source, abs, 2, method="process")))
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
