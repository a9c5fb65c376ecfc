"""The part of a script that its reader cares about: the dataset and the training loop."""

import textwrap

from loaderproof.faults.resuming import Resume, Resuming
from loaderproof.faults.waits import AwaitInterrupted
from loaderproof.harness import effects
from loaderproof.harness.subjects.monitor import NEVER_ZERO
from loaderproof.model import events
from loaderproof.model.action import Point
from loaderproof.model.adapter import Adapter
from loaderproof.model.bounds import LEAK_SECONDS
from loaderproof.model.schedule import Schedule
from loaderproof.model.workload import HABITS
from loaderproof.standalone import sweeps
from loaderproof.standalone.carrying import home_of
from loaderproof.standalone.parts import BLANK, NOTHING, Part, block, code, function, join, when
from loaderproof.standalone.supervisor import give_up_root, tell
from loaderproof.standalone.symptoms import FAIL, OVER, Symptom, fail_if

_HABITS = "loaderproof.harness.probe.habits"  # named and not imported, since it needs torch
# What the lines below define at the top of a script.
NAMES = "Samples Stream collate init_worker save_checkpoint in_thread loop train kept habits read"
_SIZES = {
    "tensor": "The size decides how a batch travels. The values show whether it has arrived whole.",
    "many-tensors": "Many tensors, since torch needs a descriptor for each.",
    "bytes": "Bytes, which go through the queue itself and not through shared memory.",
}
_IN_THREAD = code(
    """
    def in_thread(work):
        (thread := threading.Thread(target=work, daemon=True)).start()
        return thread""",
    "threading",
)
_FORWARD_LOGS = code(
    """
    logging.getLogger().addHandler(handler := logging.Handler(logging.WARNING))
    handler.emit = lambda record: tell(Log(record.getMessage()))
    logging.captureWarnings(True)""",
    "logging",
    events.Log,
    tell,
)


class Program:
    """``subject`` is the name that the script has for it, and ``name`` its MODULE:ATTR."""

    def __init__(
        self, schedule: Schedule, symptom: Symptom, subject: str, name: str, adapter: Adapter | None
    ) -> None:
        self.keeps_order = not adapter or "order" in adapter.promises
        self.keeps_draws = not adapter or "draws" in adapter.promises
        self.schedule, self.symptom, self.subject, self.name = schedule, symptom, subject, name
        self.pinpoint = sweeps.line_of(schedule)
        self.workload = workload = schedule.workload
        self.dataset, self.settings, self.trainer = (
            workload.dataset,
            workload.settings,
            workload.trainer,
        )

    def stops_at(self, point: Point) -> bool:
        return any(step.point == point for step in self.schedule.steps)

    def reach(self, point: Point, variable: str = "", more: str = "") -> Part:
        """``variable`` holds the index there, if the point has one."""
        call = when(
            self.stops_at(point), f'reach("{point}"{f", {variable}" if variable else ""}{more})'
        )
        indices = tuple(dict.fromkeys(s.index for s in self.schedule.steps if s.point == point))
        if not (variable and indices):
            return call
        return block(
            f"if {variable} {f'in {indices}' if indices[1:] else f'== {indices[0]}'}:", call
        )

    def supervised(self, setup: Part, loop: Part) -> Part:
        """``train``, with whatever has to happen around the loop for the symptom to be seen."""
        symptom = self.symptom
        start = when(self.schedule.steps, 'reach("start")  # the faults are due from here on')
        start += when(self.pinpoint, "sweep.begin()")
        ending = when(symptom.says_over, f"print({OVER!r}, file=sys.stderr)", "sys")
        error = 'tell(Error(f"{type(error).__name__}: {error}", type(error).__name__))'
        catching = join(
            block("try:", "loop()"),
            block(
                "except Exception as error:" if symptom.has_history else "except Exception:",
                code("traceback.print_exc()", "traceback"),
                when(symptom.has_history, error, events.Error, tell),
            ),
            code("gc.collect()", "gc"),
        )
        if symptom.census:
            run = join(
                symptom.census.within("count = lambda: {}"),
                "before = count()",
                start + catching,
                "cleanup.close()  # what a fault holds is no leak",
                block(
                    f"for _ in range({LEAK_SECONDS * 10:.0f}):  # time to tidy up",
                    code("time.sleep(0.1 if count() > before else 0)", "time"),
                ),
                fail_if("(after := count()) > before", 'before, "before,", after, "after"'),
            )
        elif symptom.data == "changed":
            seeded = code("torch.manual_seed(0)\nloop()", "torch")
            complaint = '"The same seed gave other batches after the fault."'
            run = join(
                seeded,
                "sound, kept[:] = kept[:], []",
                start,
                seeded,
                fail_if("kept != sound", complaint),
            )
        elif symptom.catches:
            run = start + catching
        elif self.trainer.consumer == "thread":
            run = join(start, "in_thread(loop).join()")
        else:
            return function("train()", setup, start, loop, ending)
        return function("loop()", loop) + function("train()", setup, run, ending)


class MonitorProgram(Program):
    def write(self) -> Part:
        subject, call = self.subject, code("return sample()")
        if self.symptom.raises:
            handler = block("except Exception:", code("traceback.print_exc()", "traceback"), FAIL)
            call = block("try:", call) + handler
        setup = join(
            "global read",
            f"sample = {subject}().sample if isinstance({subject}, type) else {subject}",
            block("def read():", call),
            when(self.symptom.has_history, _FORWARD_LOGS),
            "read()",
            when(self.trainer.unprivileged, "give_up_root()", give_up_root),
        )
        zero = f"0 in map((reading := read()).get, {NEVER_ZERO})"
        check = fail_if(zero, '"A zero stands for what could not be read:", reading')
        body = join(check if self.symptom.data else "read()", self.reach("step", "step"))
        return self.supervised(
            setup, block(f"for step in range(1, {self.dataset.batches + 1}):", body)
        )


class LoaderProgram(Program):
    def _dataset(self) -> Part:
        dataset, words = self.dataset, self.dataset.sample_bytes // 4
        data = {
            "tensor": code(f"torch.full(({words},), index, dtype=torch.int32)", "torch"),
            "many-tensors": code(
                f"[torch.full(({max(words // 50, 1)},), index) for _ in range(50)]", "torch"
            ),
            "bytes": code(f"bytes([index % 256]) * {dataset.sample_bytes}"),
        }[dataset.payload]
        tag = ', "tag": ""' if any(a.fails_a_sample for a in self.schedule.actions) else ""
        draw = 'sample["draw"] = random.random() + numpy.random.randn() + torch.rand(1).item()'
        work = self.reach("sample", "index", ", sample")
        work += when(
            dataset.sample_seconds, f"time.sleep({dataset.sample_seconds:g})  # a slow read", "time"
        )
        if dataset.habits:
            work = block("with self.habits.around_sample(index, sample):", work or "pass")
        holder = when(dataset.habits, block("def __init__(self, habits):", "self.habits = habits"))
        samples = block(
            "class Samples:",
            holder,
            when(self.pinpoint and self.settings.start_method != "fork", sweeps.JOINING),
            block("def __len__(self):", f"return {self.workload.samples}"),
            block(
                "def __getitem__(self, index):",
                f"# {_SIZES[dataset.payload]}",
                data.within(f'sample = {{"index": index, "data": {{}}{tag}}}'),
                when(self.symptom.data == "changed", draw, "random", "numpy", "torch"),
                when(dataset.factory, 'sample["theirs"] = theirs()[index % len(theirs())]'),
                work,
                "return sample",
            ),
        )
        deal = code(
            f"""
            me = torch.utils.data.get_worker_info()
            for index in range({self.workload.samples}):
                if index // {self.settings.batch_size} % me.num_workers == me.id:
                    yield Samples({"self.habits" if dataset.habits else ""})[index]""",
            "torch",
        )
        deal = block("with self.habits.around_stream():", deal) if dataset.habits else deal
        header = "class Stream(torch.utils.data.IterableDataset):"
        stream = block(header, holder, block("def __iter__(self):", deal))
        theirs = code(
            f"""
            @functools.cache
            def theirs():
                return pkgutil.resolve_name({dataset.factory!r})()""",
            "functools",
            "pkgutil",
        )
        return (
            when(dataset.factory, theirs + BLANK)
            + samples
            + BLANK
            + when(dataset.iterable, stream + BLANK)
        )

    def _collate(self) -> Part:
        data = code('[s["data"] for s in samples]')
        if self.dataset.payload == "tensor":
            data = data.within("torch.stack({})", "torch")
        batch = 'return {key: [s[key] for s in samples] for key in samples[0]} | {"data": data}'
        return when(
            self.settings.custom_collate,
            function("collate(samples)", data.within("data = {}"), batch),
        )

    def _construction(self, has_init: bool) -> Part:
        dataset, settings = self.dataset, self.settings
        collate = "collate" if settings.custom_collate else ""
        # A sweep's line may lie in the sampler.
        shuffles = dataset.random and (self.symptom.data == "changed" or self.pinpoint)
        options = {
            "batch_size": settings.batch_size,
            "num_workers": settings.workers,
            "shuffle": bool(shuffles) and not dataset.iterable,
            "multiprocessing_context": settings.start_method != "fork"
            and repr(settings.start_method),
            "prefetch_factor": settings.prefetch,
            "persistent_workers": settings.persistent,
            "timeout": settings.timeout,
            "worker_init_fn": has_init and "init_worker",
            "collate_fn": f"habits.collating({collate or 'torch.utils.data.default_collate'})"
            if dataset.habits
            else collate,
        }
        arguments = ", ".join(f"{name}={value}" for name, value in options.items() if value)
        resumes = Resume() in self.schedule.actions
        call = f"{'build = lambda:' if resumes else 'loader ='} {self.subject}("
        built = (
            f"{'Stream' if dataset.iterable else 'Samples'}({'habits' if dataset.habits else ''})"
        )
        rows = textwrap.wrap(
            f"{call}{built}, {arguments})",
            88,
            subsequent_indent=" " * len(call),
            break_long_words=False,
        )
        made = Part(tuple(rows), ("torch",) if dataset.habits and not collate else ())
        return made + when(resumes, "loader = Resuming(build, tell)", Resuming, tell)

    def _data_checks(self) -> tuple[Part, Part, Part]:
        """Lines for the start of an epoch, for each batch, and for the end of one that ran out."""
        kind, indices = self.symptom.data, 'list(map(int, batch["index"]))'
        each = when(self.symptom.has_history, f"tell(Batch({indices}))", events.Batch, tell)
        if self.dataset.habits and (method := {"corrupt": "values", "layout": "layout"}.get(kind)):
            complaint = f"complaint := habit.wrong_{method}(batch)"
            each += block("for habit in habits.all:", fail_if(complaint, "complaint"))
        if kind in ("corrupt", "overwritten") and self.dataset.payload == "tensor":
            view = ".numpy()" if self.trainer.keep == "numpy-views" else ""
            changed = (
                "wrong := [i for pair in kept[:] for i, row in zip(*pair) if (row != i).any()]"
            )
            keep = f'kept.append(({indices}, batch["data"]{view}))'
            return NOTHING, join(keep, each), fail_if(changed, '"Damaged samples:", wrong')
        if kind == "changed":
            more = ', *batch.keys() & {"drawn", "hidden"}' if self.dataset.habits else ""
            keep = f'kept.append([list(map(float, batch[key])) for key in ("index", "draw"{more})])'
            keeping = code(keep if self.keeps_draws else f"kept.append({indices})")
            digest = (
                'kept.append(digest_of(batch["theirs"]))',
                "loaderproof.harness.probe.digest:digest_of",
            )
            return NOTHING, keeping + when(self.dataset.factory, *digest), NOTHING
        if kind and kind != "layout":
            seen = "seen" if self.keeps_order else "sorted(seen)"
            seen = "sorted(seen)" if self.pinpoint and self.dataset.random else seen
            check = fail_if(
                f"{seen} != list(range({self.workload.samples}))", '"The epoch held:", seen'
            )
            return code("seen = []"), join(f"seen += {indices}", each), check
        return NOTHING, when(self.trainer.keep != "recent", "kept.append(batch)") + each, NOTHING

    def _epoch(self) -> Part:
        trainer = self.trainer
        before, each, after = self._data_checks()
        steps = self.reach("step", "step") + when(
            self.stops_at("checkpoint"), "save_checkpoint(step)"
        )
        if trainer.consumer == "prefetch":
            return join(
                code("started = threading.Event()", "threading"),
                "in_thread(lambda: [started.set() for _ in loader])  # prefetches",
                "started.wait()",
                block(
                    "for step in range(1, 100):",
                    code("time.sleep(0.05)  # the training step", "time"),
                    steps,
                ),
            )
        # A fault that waits for the interrupt must hear of it before the iterator is dropped.
        tells = AwaitInterrupted() in self.schedule.actions
        batches = "loader"
        if trainer.consumer == "handover":
            before, batches = (
                join(before, "in_thread(lambda: kept.append(iter(loader))).join()"),
                "kept.pop()",
            )
        elif trainer.exit_with_iterator:
            before, batches = (
                join(before, "kept.append(batches := iter(loader))  # still alive at exit"),
                "batches",
            )
        elif self.pinpoint:
            batches = "batches"
        elif tells:
            before, batches = join(before, "batches = iter(loader)"), "batches"
        count = "count" if trainer.epochs > 1 else "step"
        body = each + when(steps and trainer.epochs > 1, "step += 1") + steps
        if trainer.break_after:
            first = " and epoch == 0" if trainer.epochs > 1 and not trainer.recreate else ""
            body += block(
                f"if {count} == {trainer.break_after}{first}:", self.reach("teardown"), "break"
            )
            after = block("else:", after)
        loop = block(f"for {count}, batch in enumerate({batches}, 1):", body or "pass") + after
        if self.pinpoint:
            phase = 'sweep.phase = "{}"'.format
            loop = block("try:", phase("start-up"), "batches = iter(loader)", phase("next"), loop)
            loop += block("finally:", phase("teardown"), "batches = None")
        elif tells:
            telling = block(
                "except KeyboardInterrupt:",
                code("tell(Interrupted())", events.Interrupted),
                "raise",
            )
            loop = block("try:", loop) + telling + block("finally:", "batches = None")
        return self.reach("epoch") + before + loop

    def _loop(self, construction: Part) -> Part:
        trainer, epoch = self.trainer, self._epoch()
        if trainer.catches_interrupt:
            caught = block(
                "except KeyboardInterrupt:", code('print("Caught Ctrl+C", file=sys.stderr)', "sys")
            )
            epoch = block("try:", epoch) + caught
        epoch += when(
            self.stops_at("epoch"), "sys.setprofile(None)  # which the fault has set", "sys"
        )
        dropping = join(
            "kept.clear()", "batch = None", code("gc.collect()", "gc"), self.reach("dropped")
        )
        epoch += when(trainer.keep == "epoch" and not self.symptom.data, dropping)
        if trainer.epochs == 1:
            return construction + epoch
        epoch = when(self.dataset.habits, "habits.begin_epoch(epoch)") + epoch
        counter = when(self.stops_at("step") or self.stops_at("checkpoint"), "step = 0")
        header = f"for epoch in range({trainer.epochs}):"
        if trainer.recreate:
            return counter + block(header, construction, epoch)
        return construction + counter + block(header, epoch)

    def _habits(self) -> Part:
        chosen = [name for name in HABITS if name in self.dataset.habits]
        classes = [name.title().replace("-", "") for name in chosen]
        fields = f"{self.name!r}, {self.settings.start_method!r}, {self.workload.samples}"
        ignores_term = self.dataset.workers_ignore_term
        return when(
            chosen,
            f"""
            global habits
            os.mkdir(folder := os.environ["REPRO_FOLDER"] + "/{effects.FOLDER}")
            setting = Setting(folder, {fields}, os.getpid(), {ignores_term}, tell)
            habits = Habits({", ".join(f"{name}(setting)" for name in classes)})""",
            "os",
            tell,
            *(home_of(_HABITS, name) for name in ("Setting", "Habits", *classes)),
        )

    def write(self) -> Part:
        dataset, settings, trainer = self.dataset, self.settings, self.trainer
        forks = (
            'multiprocessing.set_start_method("fork", force=True)  # the default before Python 3.14'
        )
        sharing = 'torch.multiprocessing.set_sharing_strategy("file_system")'
        warm_up = f"list({self.subject}(range(8), num_workers=2))  # does what is done only once"
        setup = join(
            when(settings.start_method == "fork", forks, "multiprocessing"),
            self._habits(),
            *(
                code(f"signal.signal(signal.{name}, lambda *_: None)", "signal")
                for name in trainer.handles
            ),
            when(settings.sharing == "file_system", sharing, "torch"),
            when(trainer.idle_thread, "in_thread(threading.Event().wait)", "threading"),
            when(self.symptom.has_history, _FORWARD_LOGS),
            self.reach("ready"),
            when(self.pinpoint, "global sweep\nsweep = new_sweep()"),
            when(dataset.factory, "theirs()"),
            when(self.symptom.census or trainer.unprivileged or self.pinpoint, warm_up),
            when(trainer.unprivileged, "give_up_root()", give_up_root),
            when(
                self.stops_at("fork"),
                'os.register_at_fork(after_in_parent=lambda: reach("fork"))',
                "os",
            ),
            when(self.stops_at("exit"), 'atexit.register(reach, "exit")', "atexit"),
        )
        init = join(
            when(
                self.schedule.steps,
                "tell(WorkerStarted())  # so that faults can find it",
                events.WorkerStarted,
            ),
            when(
                dataset.workers_ignore_term,
                "signal.signal(signal.SIGTERM, lambda *_: None)",
                "signal",
            ),
            self.reach("init"),
        )
        return join(
            self._dataset(),
            self._collate(),
            function("init_worker(worker_id)", init),
            function("save_checkpoint(step)", self.reach("checkpoint", "step")),
            when(trainer.consumer != "main" or trainer.idle_thread, _IN_THREAD + BLANK),
            code("kept = []  # whatever must outlive its turn of the loop") + BLANK,
            self.supervised(setup, self._loop(self._construction(bool(init)))),
        )
