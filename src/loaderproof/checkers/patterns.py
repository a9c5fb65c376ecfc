"""Makes what a subject prints or leaves comparable between runs."""

import re

_TEMPFILE = re.compile(r"(\$TMPDIR/[^/]*?)[a-z0-9_]{8}(?=(\.\w+)?(/|$))")  # any prefix and suffix


def generalise(text: str) -> str:
    """Without pids, addresses and the random parts of file names."""
    text = _TEMPFILE.sub(r"\1*", text)
    text = re.sub(r"(pymp-|listener-|torch-shm-dir-|/tmp|sem\.|psm_)[\w-]+", r"\1*", text)
    return re.sub(r"0x[0-9a-f]+|\d+", "N", text)
