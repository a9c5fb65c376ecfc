"""The C library, for the calls that Python's standard library lacks."""

import ctypes
import os

libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int, call: str) -> int:
    """Pass a C call's result through, or raise the OSError that -1 stands for."""
    if result == -1:
        code = ctypes.get_errno()
        raise OSError(code, f"{call}: {os.strerror(code)}")
    return result
