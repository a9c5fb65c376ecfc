"""A program's trainer: builds the loader, iterates over it, and reports what it sees."""

import contextlib
import gc
import itertools
import multiprocessing
import os
import pickle
import random
import signal
import tempfile
import warnings
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash
from torch.utils.data import Subset, WeightedRandomSampler

from loaderproof.harness.probe.diff import datasets, errors, handling
from loaderproof.harness.probe.diff.collating import Collate
from loaderproof.harness.probe.diff.journal import Journal, Topic
from loaderproof.harness.probe.diff.looking import Look
from loaderproof.harness.probe.link import Link
from loaderproof.model import events, observation
from loaderproof.model.observation import BATCH, END, NO_ERROR, OVER, PLANTED_ERROR, Facts
from loaderproof.model.program import Program
from loaderproof.model.schedule import Schedule

Report = Callable[[str, dict[str, Facts]], None]

_DETAILS_PER_EVENT = 64
_MAX_STEPS = 600  # of one epoch; no program has as many batches
_MAX_LIST = 2000


def _sampling(program: Program) -> dict[str, Any]:
    count, size = program.samples, program.batch_size
    batching = {"batch_size": size, "drop_last": program.drop_last}
    listed = [index * 5 % count for index in range(count)]  # out of order, and may repeat some
    match program.order:
        case "shuffle":
            return batching | {"shuffle": True}
        case "own-generator":
            generator = torch.Generator().manual_seed(program.seed)
            return batching | {"shuffle": not program.is_stream, "generator": generator}
        case "weighted":
            return batching | {"sampler": WeightedRandomSampler(range(1, count + 1), count)}
        case "listed":
            return batching | {"sampler": listed}
        case "batch-sampler":
            cuts = [0, *range(1, count, size or 1), count]
            return {"batch_sampler": [listed[a:b] for a, b in itertools.pairwise(cuts)]}
    return batching


def _options(program: Program, source: datasets.Source) -> dict[str, Any]:
    """Only what differs from the default, so that a loader that lacks an option can still run."""
    raises_in = program.error != "none" and program.error_in
    options = _sampling(program) | {
        "num_workers": program.workers,
        "collate_fn": (program.collate != "default" or raises_in == "collate") and Collate(program),
        "worker_init_fn": (program.seeds_workers or raises_in == "init") and source.init_worker,
        "persistent_workers": program.persistent,
        "prefetch_factor": program.prefetch or False,
        "multiprocessing_context": program.start_method != "fork" and program.start_method,
    }
    return {name: value for name, value in options.items() if value is not False}


@contextlib.contextmanager
def _in_mode(program: Program) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        if program.mode == "no-grad":
            undo.enter_context(torch.no_grad())
        elif program.mode == "inference":
            undo.enter_context(torch.inference_mode())
        elif program.mode == "float64":
            undo.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(torch.float64)
        elif program.mode == "handles-signals":
            for number in (signal.SIGTERM, signal.SIGUSR1):
                before = signal.signal(number, lambda number, _: datasets.handled.append(number))
                undo.callback(signal.signal, number, before)
        yield


def _random_state() -> Facts:
    states = {
        "random": pickle.dumps(random.getstate()),
        "numpy": pickle.dumps(np.random.get_state()),
        "torch": torch.get_rng_state().numpy().tobytes(),
    }
    digests = (f"{name} #{xxhash.xxh32_hexdigest(state)}" for name, state in states.items())
    return {"random state": ", ".join(digests)}


def _listing(texts: Iterator[str]) -> str:
    return "; ".join(sorted(texts))[:_MAX_LIST] or "nothing"


class _Run:
    """One program, once."""

    def __init__(self, subject: Any, program: Program, folder: Path, report: Report) -> None:
        self._subject = subject
        self._program = program
        self._folder = folder
        self._report = report
        self._journal = Journal(folder / "journal")
        self._journal.path.touch()
        self._kept: dict[str, Look] = {}
        self._dataset = Look({})
        self._read_everything = True  # if not, what was fetched ahead is a matter of timing

    def run(self) -> None:
        program = self._program
        random.seed(program.seed)
        np.random.seed(program.seed)
        torch.default_generator.manual_seed(program.seed)
        with _in_mode(program):
            source = datasets.build(program, self._journal, self._subject)
            self._dataset = Look(list(source.maker.lasting.values()), "the dataset's memory")
            self._train(source)
            dataset = weakref.ref(source)
            del source
            gc.collect()
            self._journal.wait_for_endings()
            for moment, look in self._kept.items():
                self._report(f"{moment}, when the loader is gone", look.values())
        self._report(OVER, {"": self._side_effects(dataset() is not None)})

    def _train(self, source: datasets.Source) -> None:
        program = self._program
        is_subset = program.source == "subset"
        dataset: Any = source
        if is_subset:
            dataset = Subset(dataset, range(program.samples)[::-1])
        try:
            loader = self._subject(dataset, **_options(program, source))
            has_length = hasattr(dataset, "__len__")
            facts: Facts = {"result": NO_ERROR, "loader length": str(has_length and len(loader))}
        except Exception as error:
            self._report("making the loader", {"": errors.describe(error)})
            return
        self._report("making the loader", {"": facts})
        for epoch in range(program.epochs):
            if not self._epoch(loader, epoch):
                return
            self._report(f"after epoch {epoch}", {"": _random_state()})

    def _epoch(self, loader: Any, epoch: int) -> bool:
        """False after an error from which a loader need not go on."""
        program = self._program
        try:
            batches = iter(loader)
        except Exception as error:
            self._report(f"epoch {epoch}, the start", {"": errors.describe(error)})
            return False
        self._report(f"epoch {epoch}, the start", {"": {"result": NO_ERROR}})
        breaks = epoch == 0 and program.break_after is not None
        for step in range((program.break_after or 0) if breaks else _MAX_STEPS):
            moment = f"epoch {epoch}, batch {step}"
            try:
                batch = next(batches)
            except StopIteration:
                self._report(moment, {"": {"result": END}})
                self._read_everything &= program.error != "stop-iteration"
                return True
            except Exception as error:
                facts = errors.describe(error)
                self._report(moment, {"": facts})
                if facts["result"] != PLANTED_ERROR or program.error_in == "init":
                    self._read_everything = False
                    return False
            else:
                self._take(moment, batch)
                del batch
        self._read_everything = False
        if program.habit == "naps":
            self._journal.wait_for_beginning(datasets.NAP)
        return True

    def _take(self, moment: str, batch: Any) -> None:
        look, how = Look(batch), self._program.handling
        outside = self._dataset.memories()
        for earlier, kept in self._kept.items():
            outside |= {f"{earlier}, {path}": memory for path, memory in kept.memories().items()}
        self._report(moment, {"": {"result": BATCH}, **look.describe(outside)})
        if how in ("changes", "shares"):
            attempts = handling.change(look) if how == "changes" else handling.share(look)
            self._report(f"{moment}, as the trainer {how} it", attempts)
            self._report(f"{moment}, after the trainer {how} it", look.values())
        elif how == "forks":
            handling.fork()
        if self._program.keeps:
            self._kept[moment] = look
        elif how == "resizes":
            self._report(f"{moment}, as the trainer resizes it", handling.resize(look))

    def _side_effects(self, dataset_lives: bool) -> Facts:
        def noted(topic: Topic) -> str:
            return _listing(note.text for note in self._journal.read(topic))

        undone = {note.text for note in self._journal.undone()}
        undone |= {"freeing the dataset"} if dataset_lives else set()
        facts: Facts = {"left undone": _listing(iter(undone))}
        if self._read_everything:
            files = self._folder.glob("*.cache")
            facts["fetched"] = noted("fetched")
            facts["files"] = _listing(f"{file.name} {file.stat().st_size}" for file in files)
            facts["worker state"] = noted("worker state")
            facts["child's signals"] = noted("child's signals")
        return facts


class Programs:
    """Takes the place of ``Training`` in a trial whose schedule has programs."""

    def __init__(self, subject: Any, schedule: Schedule, link: Link) -> None:
        self._subject = subject
        self._programs = schedule.programs
        self._link = link
        os.mkdir(link.spec.effects_folder)
        torch.set_num_threads(1)  # a pool of threads would be taken for a leak, and slows forks
        warnings.simplefilter("ignore")  # odd tensors bring many, and a spawned worker prints them
        if not multiprocessing.get_start_method(allow_none=True):
            multiprocessing.set_start_method("fork")  # which Python 3.14 does not default to
        multiprocessing.set_forkserver_preload([__name__])  # or each worker would import torch

    def _run(self, program: Program, report: Report) -> None:
        with tempfile.TemporaryDirectory(dir=self._link.spec.effects_folder) as folder:
            _Run(self._subject, program, Path(folder), report).run()

    def warm_up(self) -> None:
        """So that what a loader sets up once is not taken for a leak."""
        for method in {program.start_method for program in self._programs}:
            self._run(Program(start_method=method), lambda *_: None)

    def run(self) -> None:
        for number, program in enumerate(self._programs):

            def report(moment: str, found: dict[str, Facts], number: int = number) -> None:
                details = list(itertools.starmap(observation.encode, found.items()))
                for start in range(0, len(details), _DETAILS_PER_EVENT):
                    chunk = details[start : start + _DETAILS_PER_EVENT]
                    self._link.tell(events.Seen(number, moment, tuple(chunk)))

            self._run(program, report)

    def report_interrupt(self) -> None:
        self._link.tell(events.Interrupted())

    def let_go(self) -> None:
        """Each program has already dropped its loader."""
