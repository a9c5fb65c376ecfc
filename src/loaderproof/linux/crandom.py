"""The state behind the C library's ``rand`` and ``random``, from which many decoders draw."""

import ctypes

from loaderproof.linux.libc import libc

_STATE_BYTES = 128  # unless the program has called initstate
_State = ctypes.c_char * _STATE_BYTES


class CRandom:
    """The library hands its state out only in exchange for another, so there is a spare."""

    def __init__(self) -> None:
        self._switch, start = libc["setstate"], libc["initstate"]
        self._switch.argtypes, self._switch.restype = [ctypes.c_void_p], ctypes.c_void_p
        start.restype = ctypes.c_void_p
        self._spare = _State()
        self._address = start(1, self._spare, ctypes.c_size_t(_STATE_BYTES))
        self._switch(self._address)
        self.memory = _State.from_address(self._address)  # which changes with every draw

    @property
    def is_usual(self) -> bool:
        """Whether the state has the default size, which its first word tells in glibc."""
        return ctypes.c_int32.from_address(self._address).value % 5 == 3

    def read(self) -> bytes:
        in_use = self._switch(self._spare)  # which notes the position in the first word
        state = self.memory.raw
        self._switch(in_use)
        return state

    def write(self, state: bytes) -> None:
        in_use = self._switch(self._spare)
        self.memory.raw = state
        self._switch(in_use)
