"""Each fault on a file does what it says, to the files that it names, and changes none."""

import errno
import os
import random
import signal
import subprocess

import numpy as np
import pytest

from fixtures.checks import wait_until
from fixtures.trapped import outcome_of, under
from loaderproof.faults.storage import (
    EndEarly,
    FailOpen,
    FailRead,
    FillDisk,
    HangRead,
    ShortRead,
    SlowRead,
    StaleHandle,
)
from loaderproof.faults.trapping import BURST, FOR_GOOD, ONCE
from loaderproof.model import events

CONTENT = random.Random(0).randbytes(20_000)


@pytest.fixture
def data(tmp_path):
    (folder := tmp_path / "data").mkdir()
    files = [folder / "a", folder / "b", tmp_path / "data-too", folder / "module.py"]
    for file in files:
        file.write_bytes(CONTENT)
    yield folder
    assert [file.read_bytes() == CONTENT for file in files] == [True] * 4


def tries(file, count):
    """The size that each read of the whole file gives, or its errno's name."""
    found = [outcome_of(file.read_bytes) for _ in range(count)]
    assert all(CONTENT.startswith(each) for each in found if isinstance(each, bytes))
    return [len(each) if isinstance(each, bytes) else errno.errorcode[each.errno] for each in found]


@pytest.mark.parametrize(("times", "hits"), [(ONCE, 1), (BURST, 3), (FOR_GOOD, 5)])
@pytest.mark.parametrize(
    ("kind", "options", "effect"),
    [
        (FailRead, {}, "EIO"),
        (FailOpen, {"error": "ENOENT"}, "ENOENT"),
        (StaleHandle, {}, "ESTALE"),
        (EndEarly, {}, 4096),
    ],
)
def test_fault_lasts_as_told_and_stays_with_its_file(data, kind, options, effect, times, hits):
    def work():
        others = [data.parent / "data-too", data / "module.py"]
        return [*(tries(file, 1) for file in others), tries(data / "a", 5), tries(data / "b", 1)]

    got, history = under(kind(times, str(data), **options), work)
    assert got == [[20_000], [20_000], [effect] * hits + [20_000] * (5 - hits), [20_000]]
    assert [fault.file for fault in history.of(events.Fault)] == [str(data / "a")]


def by_readv(fd):
    buffers = [bytearray(0), bytearray(3000), bytearray(3000)]
    size = os.readv(fd, buffers)
    return b"".join(buffers)[:size]


def by_preadv(fd):
    size = os.preadv(fd, [buffer := bytearray(6000)], 0)
    return bytes(buffer[:size])


@pytest.mark.parametrize(
    ("read", "size", "position"),
    [
        (lambda fd: os.read(fd, 6000), 3000, 3000),
        (lambda fd: os.pread(fd, 6000, 0), 3000, 0),
        (by_readv, 1500, 1500),
        (by_preadv, 3000, 0),
    ],
    ids=["read", "pread", "readv", "preadv"],
)
def test_short_read_gives_the_right_bytes_and_offset(data, read, size, position):
    def work():
        fd = os.open(data / "a", os.O_RDONLY)
        return read(fd), os.lseek(fd, 0, os.SEEK_CUR)

    assert under(ShortRead(path=str(data)), work)[0] == (CONTENT[:size], position)


def test_careful_reader_loses_nothing_to_short_reads(data):
    got, history = under(ShortRead(FOR_GOOD, str(data)), (data / "a").read_bytes)
    assert (got, history.faulty_file) == (CONTENT, str(data / "a"))


def test_stale_handle_stays_stale_until_the_file_is_opened_again(data):
    def work():
        fd = os.open(data / "a", os.O_RDONLY)
        return [outcome_of(lambda: os.read(fd, 1)).errno for _ in range(4)], tries(data / "a", 1)

    assert under(StaleHandle(path=str(data)), work)[0] == ([errno.ESTALE] * 4, [20_000])


def test_reads_are_spared_by_count_and_by_offset(data):
    def work():
        fd = os.open(data / "a", os.O_RDONLY)
        return [type(outcome_of(lambda: os.read(fd, 100))) for _ in range(5)].index(OSError)

    assert under(FailRead(path=str(data), spared=2), work)[0] == 2
    assert under(FailRead(path=str(data), offset=300), work)[0] == 3


def test_open_is_found_through_links_and_relative_names(data, tmp_path):
    (tmp_path / "link").symlink_to(data / "a")

    def work():
        os.chdir(data)
        folder = os.open(tmp_path, os.O_RDONLY)
        ways = [("a", None), ("../link", None), ("data/a", folder), ("data/./../data/a", folder)]
        return [outcome_of(lambda w=w: os.open(w[0], 0, dir_fd=w[1])).errno for w in ways]

    assert under(FailOpen(FOR_GOOD, str(data)), work)[0] == [errno.EIO] * 4


def with_pillow(path):
    image = pytest.importorskip("PIL.Image")
    image.frombytes("L", (200, 100), CONTENT).save(path, "PNG")
    return lambda: image.open(path).tobytes()


def with_h5py(path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(path, "w") as file:
        file["x"] = np.frombuffer(CONTENT, np.uint8)
    return lambda: h5py.File(path)["x"][:].tobytes()


def with_pyarrow(path):
    arrow = pytest.importorskip("pyarrow")
    parquet = pytest.importorskip("pyarrow.parquet")
    parquet.write_table(arrow.table({"x": [CONTENT]}), path)
    return lambda: (
        parquet.ParquetFile(path, pre_buffer=False).read(use_threads=False)["x"][0].as_py()
    )


def with_a_command(path):
    path.write_bytes(CONTENT)
    return lambda: subprocess.run(["sh", "-c", 'cat "$0"', path], capture_output=True).stdout


@pytest.mark.parametrize("prepare", [with_pillow, with_h5py, with_pyarrow, with_a_command])
def test_faults_reach_c_libraries_and_commands(data, prepare):
    read = prepare(data / "made")
    for fault in (FailRead(FOR_GOOD, str(data)), EndEarly(FOR_GOOD, str(data))):
        got, history = under(fault, read)
        assert got != CONTENT
        assert history.faulty_file == str(data / "made")
    got, history = under(SlowRead(path=str(data), seconds=0), read)
    assert (got, history.faulty_file) == (CONTENT, str(data / "made"))


def test_copy_in_the_kernel_is_a_read_too(data):
    def work():
        _, writer = os.pipe()
        return os.sendfile(writer, os.open(data / "a", os.O_RDONLY), 5, 100)

    got, history = under(FailRead(path=str(data)), work)
    assert got.errno == errno.EIO
    assert "at byte 5" in history.of(events.Fault)[0].text


def test_full_disk_refuses_every_write_below_the_folder_and_no_other(data, tmp_path):
    def work():
        files = (data / "new", tmp_path / "elsewhere", data / "newer")
        return [getattr(outcome_of(lambda f=f: f.write_bytes(b"x")), "errno", 0) for f in files]

    got, history = under(FillDisk(FOR_GOOD, str(data)), work)
    assert got == [errno.ENOSPC, 0, errno.ENOSPC]
    assert history.of(events.FileLeft) == [events.FileLeft(str(data / "new"), 0)]


def test_hung_read_ends_only_with_its_process(data):
    def kill(job, child):
        wait_until(lambda: job.blocked == {child.pid})
        os.kill(child.pid, signal.SIGKILL)

    got, history = under(HangRead(path=str(data)), (data / "a").read_bytes, kill)
    assert isinstance(got, EOFError)
    assert history.faulty_file == str(data / "a")


def test_fault_that_meets_no_read_has_missed(data):
    def work():
        return bytes(np.memmap(data / "a", mode="r"))

    got, history = under(FailRead(FOR_GOOD, str(data)), work)
    assert got == CONTENT
    assert history.events == (events.Missed(f"no process read {data}"),)
