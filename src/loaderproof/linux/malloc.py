"""Keeps freed memory in the process, so that the next batch's samples need no fresh pages.

glibc returns a batch's samples to the kernel as soon as they are freed. Faulting them in again took
a sixth of the time of a worker that decodes JPEGs.
"""

import os

from loaderproof.linux.libc import libc

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt's parameters
_MAX_KEPT_BYTES = 256 << 20
# Setting either parameter stops glibc from adjusting this one. It would have gone up to here.
_LARGEST_ON_THE_HEAP = 32 << 20


def _is_left_to_us() -> bool:
    names = ("TRIM_THRESHOLD", "MMAP_THRESHOLD", "MMAP_MAX", "TOP_PAD")
    is_tuned = any(f"MALLOC_{name}_" in os.environ for name in names)
    is_tuned |= "glibc.malloc." in os.environ.get("GLIBC_TUNABLES", "")
    return hasattr(libc, "malloc_trim") and not is_tuned


def keep_freed_memory() -> None:
    if _is_left_to_us():
        libc.mallopt(_MMAP_THRESHOLD, _LARGEST_ON_THE_HEAP)
        libc.mallopt(_TRIM_THRESHOLD, _MAX_KEPT_BYTES)


def return_freed_memory() -> None:
    if _is_left_to_us():
        libc.malloc_trim(None)
