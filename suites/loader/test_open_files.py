"""Files that the dataset opened before the fork are read right by every worker."""

import io
import multiprocessing
import os
import tarfile
import zipfile

import numpy as np
import pytest
import torch

from fixtures.datasets import Made, Tripwire
from loaderproof import DataLoader

RECORDS = [np.full(20_000, n, np.uint8).tobytes() for n in range(60)]


def zip_reader(path):
    with zipfile.ZipFile(path, "w") as archive:
        for name, record in enumerate(RECORDS):
            archive.writestr(str(name), record)
    return (archive := zipfile.ZipFile(path)), lambda i: archive.read(str(i))


def tar_reader(path):
    with tarfile.open(path, "w") as archive:
        for name, record in enumerate(RECORDS):
            (member := tarfile.TarInfo(str(name))).size = len(record)
            archive.addfile(member, io.BytesIO(record))
    archive = tarfile.open(path)  # noqa: SIM115
    return archive, lambda i: archive.extractfile(str(i)).read()


def npz_reader(path):
    np.savez(path, *RECORDS[1:], first=np.frombuffer(RECORDS[0], np.uint8))
    archive = np.load(f"{path}.npz")
    return archive, lambda i: archive[f"arr_{i - 1}" if i else "first"].tobytes()


def hdf5_reader(path):
    h5py = pytest.importorskip("h5py", reason="h5py is not installed")
    with h5py.File(path, "w") as file:
        file["records"] = [np.frombuffer(record, np.uint8) for record in RECORDS]
    file = h5py.File(path, driver="stdio")  # which seeks, as its default did before HDF5 1.10.5
    return file, lambda i: file["records"][i].tobytes()


@pytest.mark.parametrize("reader", [zip_reader, tar_reader, npz_reader, hdf5_reader])
def test_archive_gives_the_right_records(tmp_path, reader):
    archive, read = reader(tmp_path / "archive")
    tripwire = Tripwire([31])
    with archive:
        batches = iter(DataLoader(Made(60, lambda i: read(tripwire.touch(i))), None, num_workers=2))
        assert read(40) == RECORDS[40]  # the trainer reads too
        assert list(batches) == RECORDS


def test_seek_in_one_worker_never_moves_anothers_read(tmp_path):
    (tmp_path / "records").write_bytes(bytes(range(8)))
    both_have_sought = multiprocessing.Barrier(2)
    with open(tmp_path / "records", "rb", buffering=0) as file:
        (tmp_path / "records").unlink()

        def read(index):
            file.seek(index)
            both_have_sought.wait()
            return file.read(1)[0]

        assert list(DataLoader(Made(8, read), None, num_workers=2)) == list(range(8))
        assert file.tell() == 0


def test_files_for_writing_and_a_streams_files_stay_shared(tmp_path):
    (tmp_path / "lines").write_bytes(bytes(range(6)))

    class Shared(torch.utils.data.IterableDataset):
        def __iter__(self):
            while byte := os.read(lines.fileno(), 1):
                yield byte[0]

    with open(tmp_path / "lines", "rb") as lines, open(tmp_path / "log", "wb", 0) as log:
        assert sorted(DataLoader(Shared(), None, num_workers=2)) == list(range(6))
        list(DataLoader(Made(6, lambda _: log.write(b"x")), num_workers=2))
    assert (tmp_path / "log").read_bytes() == b"x" * 6
