"""A trial's stderr, in bounded memory: its start, its end, and what matters in between.

All of it is scanned. Of the middle, one line is kept for each different thing that a checker looks
for, so the checkers judge the shortened text as they would the whole.
"""

import collections
import dataclasses
import re
import threading

from loaderproof.checkers import noise
from loaderproof.checkers.patterns import generalise

_HEAD, _TAIL = 16 * 1024, 48 * 1024
_CONTEXT = 1000  # bytes of a line that are kept on each side of what was found in it
_MAX_OF_A_SORT = 200
_ALARM = re.compile(noise.ALARMS.pattern.encode())
# Each has a quota of its own, so that a flood of one can't crowd another out.
_SORTS = (
    *(re.compile(words.encode()) for words in noise.ALARMS.pattern.split("|")),
    re.compile(noise.TRACEBACK.pattern.encode()),
    re.compile(rb"KeyboardInterrupt"),
    re.compile(rb"Error: "),
    re.compile(rb"Exception: "),
)


@dataclasses.dataclass(frozen=True)
class Excerpt:
    text: str
    bytes_cut: int
    has_every_alarm: bool  # or there were too many different ones to keep


class Transcript:
    """One thread may add to it while another reads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._size = 0
        self._head = bytearray()
        self._tail = bytearray()
        self._scanned = 0
        self._seen: dict[re.Pattern[bytes], set[str]] = collections.defaultdict(set)
        self._lines: dict[int, bytes] = {}  # by where they begin
        self._has_every_alarm = True

    def add(self, chunk: bytes) -> None:
        with self._lock:
            self._size += len(chunk)
            self._head += chunk[: _HEAD - len(self._head)]
            self._tail += chunk
            if len(self._tail) > 2 * _TAIL:
                # What is found in the part that stays would be kept anyway.
                self._scan(len(self._tail) - _TAIL + 2 * _CONTEXT)
                del self._tail[:-_TAIL]

    def _scan(self, end: int) -> None:
        """Note the lines in which something begins before this position in the tail."""
        tail, offset = self._tail, self._size - len(self._tail)
        for sort in _SORTS:
            seen = self._seen[sort]
            for found in sort.finditer(tail, max(self._scanned - offset, 0)):
                if (at := found.start()) >= end:
                    break
                left, right = max(at - _CONTEXT, 0), at + _CONTEXT
                start = max(tail.rfind(b"\n", left, at) + 1, left)
                line = bytes(tail[start:right]).partition(b"\n")[0]
                key = generalise(line[at - start :][:200].decode(errors="replace"))
                if key in seen:
                    continue
                if len(seen) == _MAX_OF_A_SORT:
                    self._has_every_alarm &= not _ALARM.match(tail, at)
                    break
                seen.add(key)
                self._lines[offset + start] = line + b"\n"
        self._scanned = offset + end

    def excerpt(self) -> Excerpt:
        with self._lock:
            tail_start = self._size - len(self._tail)
            if not tail_start:
                return Excerpt(self._tail.decode(errors="replace"), 0, has_every_alarm=True)
            # Whole lines only, where there are lines.
            head = self._head[: self._head.rfind(b"\n") + 1 or None]
            partial = self._tail.find(b"\n", 0, _CONTEXT) + 1
            pieces = [(0, bytes(head))]
            pieces += [
                (start, line)
                for start, line in sorted(self._lines.items())
                if start + len(line) > len(head) and start < tail_start + partial
            ]
            pieces.append((tail_start + partial, bytes(self._tail[partial:])))
        text, position, cut = "", 0, 0
        for start, piece in pieces:
            if start > position:
                cut += start - position
                text = text.removesuffix("\n") + f"\n[… {start - position:,} bytes cut]\n"
            text += piece.decode(errors="replace")
            position = max(position, start + len(piece))
        return Excerpt(text, cut, self._has_every_alarm)
