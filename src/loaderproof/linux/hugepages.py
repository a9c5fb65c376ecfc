"""Makes this process cheaper to fork: a huge page takes one entry in the page tables, not 512."""

import ctypes

from loaderproof.linux.libc import libc
from loaderproof.linux.procfs import ProcFS

_MADV_COLLAPSE = 25
_HUGE_PAGE = 2 << 20


def collapse_heap() -> None:
    """Does nothing before Linux 6.1, or where there are no huge pages."""
    for line in (ProcFS().read("self/maps") or b"").splitlines():
        span, access, _, _, _, *name = line.split()
        start, end = (int(address, 16) for address in span.split(b"-"))
        if access == b"rw-p" and name in ([], [b"[heap]"]) and end - start >= _HUGE_PAGE:
            libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), _MADV_COLLAPSE)
