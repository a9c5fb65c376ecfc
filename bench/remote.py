"""JPEGs from a local HTTP server that is slow to answer, for loaders that can wait on many."""

import asyncio
import contextlib
import http.client
import multiprocessing
import socket
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from bench import throughput
from bench.contenders import loader_class
from bench.plan import OURS, TORCH
from bench.readings import Figures
from bench.workloads import Convert, Jpegs, Table, decode

_DELAY_SECONDS = 0.05
_BATCH, _CORES, _REQUESTS = 32, 2, 64  # requests at a time, over all workers
_connections = threading.local()


def _serve(listener: socket.socket, files: list[bytes]) -> None:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                path = (await reader.readuntil(b"\r\n\r\n")).split()[1]
                await asyncio.sleep(_DELAY_SECONDS)
                body = files[int(path[1:]) % len(files)]
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))

    async def run() -> None:
        await (await asyncio.start_server(answer, sock=listener, backlog=256)).serve_forever()

    asyncio.run(run())


class Remote(Table):
    def __init__(self, port: int, convert: Convert) -> None:
        self._port, self._convert = port, convert

    def download(self, index: int) -> tuple[bytes, int]:
        if not hasattr(_connections, "open"):  # each thread keeps one
            _connections.open = http.client.HTTPConnection("127.0.0.1", self._port)
        _connections.open.request("GET", f"/{index}")
        return _connections.open.getresponse().read(), index

    def decode(self, downloaded: tuple[bytes, int]) -> Any:
        return self._convert(decode(downloaded[0])), downloaded[1] % 10

    def __getitem__(self, index: int) -> Any:
        return self.decode(self.download(index))


def _ours(port: int) -> Any:
    options = {"num_workers": _CORES, "fetch_threads": _REQUESTS // _CORES}
    return loader_class(OURS)(Remote(port, torch.from_numpy), _BATCH, **options)


def _torch(port: int) -> Any:
    """Its only way to wait on many is to have many workers."""
    return loader_class(TORCH)(Remote(port, torch.from_numpy), _BATCH, num_workers=16)


def _spdl(port: int) -> Iterator[Any]:
    """A stage for each kind of work, each with a concurrency of its own."""
    from spdl.pipeline import PipelineBuilder

    remote, builder = Remote(port, torch.from_numpy), PipelineBuilder()
    builder.add_source(range(len(remote)))
    builder.pipe(remote.download, concurrency=_REQUESTS, output_order="input")
    builder.pipe(remote.decode, concurrency=2 * _CORES, output_order="input")
    builder.aggregate(_BATCH).pipe(default_collate).add_sink(3)
    pipeline = builder.build(num_threads=_REQUESTS + 2 * _CORES + 1, use_thread_output_queue=True)
    with pipeline.auto_stop():
        yield from pipeline


def _nodes(port: int) -> Any:
    from torchdata import nodes

    remote = Remote(port, torch.from_numpy)
    files = nodes.ParallelMapper(
        nodes.SamplerWrapper(range(len(remote))), remote.download, _REQUESTS
    )
    samples = nodes.ParallelMapper(files, remote.decode, 2 * _CORES)
    batches = nodes.Mapper(nodes.Batcher(samples, _BATCH), default_collate)
    return nodes.Loader(nodes.Prefetcher(batches, 2))


def _grain(port: int) -> Iterator[Any]:
    import grain
    from absl import flags

    flags.FLAGS.mark_as_parsed()
    threads = grain.ReadOptions(num_threads=_REQUESTS // _CORES, prefetch_buffer_size=_REQUESTS)
    samples = grain.MapDataset.source(Remote(port, np.asarray)).to_iter_dataset(threads)
    processes = grain.MultiprocessingOptions(num_workers=_CORES)
    with contextlib.closing(iter(samples.batch(_BATCH).mp_prefetch(processes))) as batches:
        yield from batches


_CONTENDERS: dict[str, Callable[[int], Any]] = {
    TORCH: _torch,
    OURS: _ours,
    "SPDL threads": _spdl,
    "torchdata threads": _nodes,
    "Grain": _grain,
}


def measure(contender: str, seconds: float) -> Figures:
    """The server's own CPU and memory count too, alike for all."""
    torch.set_num_threads(1)  # an OpenMP pool would spin beside the decoding
    with socket.create_server(("127.0.0.1", 0), backlog=256) as listener:
        arguments, port = (listener, Jpegs(np.asarray).files), listener.getsockname()[1]
        context = multiprocessing.get_context("fork")
        context.Process(target=_serve, args=arguments, daemon=True).start()
    group = 16 if contender == TORCH else _CORES
    return throughput.of_loader(_CONTENDERS[contender](port), 2 * seconds, group, least=2)
