"""Writes 256 random pictures for train.py: python make_data.py FORMAT FOLDER"""

import io
import json
import sys
import tarfile
from pathlib import Path

import numpy as np
from PIL import Image

SHARDS = [range(start, start + 64) for start in range(0, 256, 64)]


def jpeg(index):
    pixels = np.random.default_rng(index).integers(0, 256, (160, 160, 3), np.uint8)
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG")
    return buffer.getvalue()


def record(index):
    return {"label": index, "jpg": jpeg(index)}


def write_shard(kind, path, indices):
    if kind == "images":
        path.with_suffix("").mkdir()
        for index in indices:
            (path.with_suffix("") / f"{index}.jpg").write_bytes(jpeg(index))
    elif kind == "tar":
        with tarfile.open(path, "w") as archive:
            for index in indices:
                for name, content in {"jpg": jpeg(index), "cls": b"%d" % index}.items():
                    member = tarfile.TarInfo(f"{index}.{name}")
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))
    elif kind == "parquet":
        import pyarrow.parquet

        table = pyarrow.Table.from_pylist([record(index) for index in indices])
        pyarrow.parquet.write_table(table, path, row_group_size=16)
    else:
        rows = ({"label": index, "jpg": jpeg(index).hex()} for index in indices)
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    kind, folder = sys.argv[1], Path(sys.argv[2])
    if kind not in ("images", "tar", "parquet", "jsonl", "litdata"):
        sys.exit("the formats are images, tar, parquet, jsonl and litdata")
    folder.mkdir(parents=True)
    if kind == "litdata":
        import litdata

        litdata.optimize(record, list(range(256)), str(folder), chunk_size=64, num_workers=1)
    else:
        for number, indices in enumerate(SHARDS):
            write_shard(kind, folder / f"{number}.{kind}", indices)
