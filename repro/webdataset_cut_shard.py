"""WebDataset reads a shard that is cut short in a header as if it were whole.

It streams the shard through tarfile, which takes a missing or partial header for the end of the
archive, and it does not check for the blocks that end a real one.
"""

import os
import sys
import tarfile
import tempfile

import webdataset

with tempfile.TemporaryDirectory() as folder:
    with webdataset.TarWriter(shard := f"{folder}/0.tar") as writer:
        for index in range(20):
            writer.write({"__key__": str(index), "cls": index})
    if "--no-fault" not in sys.argv:
        with tarfile.open(shard) as tar:
            os.truncate(shard, tar.getmembers()[5].offset + 100)  # as a copy that was interrupted
    seen = list(webdataset.WebDataset(shard, shardshuffle=False))
if len(seen) < 20:
    sys.exit(f"The epoch ended without an error, after {len(seen)} of 20 samples")
