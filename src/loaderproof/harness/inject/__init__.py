"""How the keeper injects faults: at a step's point, or at a system call."""
