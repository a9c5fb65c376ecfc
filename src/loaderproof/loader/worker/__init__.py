"""The code that runs in a worker. The trainer uses only what a source has on its class."""

from torch.utils.data import IterableDataset

from loaderproof.loader.job import Job
from loaderproof.loader.worker.map_source import MapSource
from loaderproof.loader.worker.saved_map import SavedMapSource
from loaderproof.loader.worker.saved_stream import SavedStreamSource
from loaderproof.loader.worker.source import Source
from loaderproof.loader.worker.stream_source import StreamSource


def source_of(job: Job) -> type[Source]:
    if isinstance(job.dataset, IterableDataset):
        return SavedStreamSource if job.saves else StreamSource
    return SavedMapSource if job.saves else MapSource
