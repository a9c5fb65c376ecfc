"""Whether a descriptor still means what it did."""

import os

Identity = tuple[int, int] | None


def identity(fd: int) -> Identity:
    """The device and inode of the file behind it. None if it is closed."""
    try:
        status = os.fstat(fd)
    except OSError:
        return None
    return status.st_dev, status.st_ino
