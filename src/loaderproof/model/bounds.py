"""How long a subject may take. What comes right past "promptly" and within a bound is slow.

The bounds are sized for torch. It looks for a dead worker or parent every 5 s. When it shuts down
it waits 5 s for each worker in turn, and 5 s more for each that it then has to terminate.
"""

PROMPT_SECONDS = 7.0  # without progress, where a scenario sets no deadline of its own
# For what a subject's processes and threads are still to tidy up. They do so side by side.
# torch's workers need 5 s to notice a dead parent, and torch_shm_manager 2 s after them.
LEAK_SECONDS = 12.0
MAX_RETRIES = 100  # of a sample that always fails, with no batch between them


def hang_seconds(workers: int) -> float:
    """After which a trainer that has not moved on is taken to hang."""
    return 5.0 + 10.0 * max(workers, 2)


def has_passed(idle: float, wall: float, seconds: float, grace: float, allowance: float) -> bool:
    """Whether a wait is past ``seconds``. Idle time gets ``grace``, and work ``allowance``."""
    return idle > seconds + grace or wall > seconds + min(idle, grace) + allowance


# By default a command is run through an epoch of up to so many batches, and so many beyond its end.
LONGEST_EPOCH = 100
PAST_AN_EPOCH = 8
