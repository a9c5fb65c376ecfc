"""The part of a script that its reader cares about: the dataset and the training loop."""

import textwrap

from loaderproof.model.bounds import LEAK_SECONDS
from loaderproof.model.verdict import Outcome
from loaderproof.report.reproducer import faults, habits
from loaderproof.report.reproducer.judge import Symptom, fail_if, fail_if_raises
from loaderproof.report.reproducer.source import Source, block, lines

_CATCHING = lines("""
    try:
        loop()
    except Exception:
        traceback.print_exc()
    gc.collect()""")


def _function(header: str, body: list[str]) -> list[str]:
    return [*block(f"def {header}:", body), ""] if body else []


def _dataset(source: Source, symptom: Symptom) -> list[str]:
    workload = source.workload
    words = workload.dataset.sample_bytes // 4
    data = {
        "tensor": f"torch.full(({words},), index, dtype=torch.int32)",
        "many-tensors": f"[torch.full(({max(words // 50, 1)},), index) for _ in range(50)]",
        "bytes": f"bytes([index % 256]) * {workload.dataset.sample_bytes}",
    }[workload.dataset.payload]
    sample = f'"index": index, "data": {data}'
    body = faults.at(source, "sample", "index")
    draw = []
    if symptom.data == "changed":
        draw.append("draw = random.random() + numpy.random.randn() + torch.rand(1).item()")
        sample += ', "draw": draw'
    if workload.dataset.sample_seconds:
        body.append(f"time.sleep({workload.dataset.sample_seconds:g})")
    if workload.dataset.habits:
        around = block("with self.habits.around_sample(index, sample):", body or ["pass"])
        body = [*draw, f'sample = {{{sample}, "tag": ""}}', *around, "return sample"]
    elif any("sample[" in line for line in body):
        body = [*draw, f'sample = {{{sample}, "tag": ""}}', *body, "return sample"]
    else:
        body = [*draw, *body, f"return {{{sample}}}"]
    methods = [
        *block("def __len__(self):", [f"return {workload.samples}"]),
        *block("def __getitem__(self, index):", body),
    ]
    holder = ["def __init__(self, habits):", "    self.habits = habits"] * bool(
        workload.dataset.habits
    )
    code = [*block("class Samples:", [*holder, *methods]), ""]
    if workload.dataset.iterable:
        header = "class Stream(torch.utils.data.IterableDataset):"
        code += [*block(header, [*holder, *_stream(source)]), ""]
    return code


def _stream(source: Source) -> list[str]:
    workload = source.workload
    body = lines(f"""
        me = torch.utils.data.get_worker_info()
        for index in range({workload.samples}):
            if index // {workload.settings.batch_size} % me.num_workers == me.id:
                yield Samples({"self.habits" * bool(workload.dataset.habits)})[index]""")
    if workload.dataset.habits:
        body = block("with self.habits.around_stream():", body)
    return block("def __iter__(self):", body)


def _collate(source: Source) -> list[str]:
    data = '[s["data"] for s in samples]'
    if source.workload.dataset.payload == "tensor":
        data = f"torch.stack({data})"
    body = [
        f"data = {data}",
        'return {key: [s[key] for s in samples] for key in samples[0]} | {"data": data}',
    ]
    return _function("collate(samples)", body if source.workload.settings.custom_collate else [])


def _construction(source: Source, symptom: Symptom, has_init: bool) -> list[str]:
    workload = source.workload
    options = {
        "batch_size": workload.settings.batch_size,
        "num_workers": workload.settings.workers,
        "shuffle": workload.dataset.random
        and symptom.data == "changed"
        and not workload.dataset.iterable,
        "multiprocessing_context": workload.settings.start_method != "fork"
        and repr(workload.settings.start_method),
        "prefetch_factor": workload.settings.prefetch,
        "persistent_workers": workload.settings.persistent,
        "timeout": workload.settings.timeout,
        "worker_init_fn": has_init and "init_worker",
        "collate_fn": workload.settings.custom_collate and "collate",
    }
    if workload.dataset.habits:
        plainly = options["collate_fn"] or "torch.utils.data.default_collate"
        options["collate_fn"] = f"habits.collating({plainly})"
    arguments = ", ".join(f"{name}={value}" for name, value in options.items() if value)
    call = f"loader = {source.subject}("
    dataset = "Stream" if workload.dataset.iterable else "Samples"
    text = f"{call}{dataset}({'habits' * bool(workload.dataset.habits)}), {arguments})"
    return textwrap.wrap(text, 88, subsequent_indent=" " * len(call), break_long_words=False)


def _data_checks(source: Source, kind: str) -> tuple[list[str], list[str]]:
    """Lines for each batch, and lines for the end of an epoch that ran out."""
    workload = source.workload
    if kind in ("corrupt", "overwritten") and workload.dataset.payload == "tensor":
        view = ".numpy()" if workload.trainer.keep == "numpy-views" else ""
        changed = "wrong := [i for pair in kept[:] for i, row in zip(*pair) if (row != i).any()]"
        keep = f'kept.append((list(map(int, batch["index"])), batch["data"]{view}))'
        return [keep], fail_if(changed, '"Damaged samples:", wrong')
    if kind == "changed":
        keys = '"index", "draw"' + ', *batch.keys() & {"drawn", "hidden"}' * bool(
            workload.dataset.habits
        )
        return [f"kept.append([list(map(float, batch[key])) for key in ({keys})])"], []
    if kind and kind != "layout":
        wrong = f"seen != list(range({workload.samples}))"
        return ['seen += map(int, batch["index"])'], fail_if(wrong, '"The epoch held:", seen')
    return ["kept.append(batch)"] if workload.trainer.keep != "recent" else [], []


def _epoch(source: Source, symptom: Symptom, checkpoints: bool) -> list[str]:
    workload = source.workload
    each_batch, at_end = _data_checks(source, symptom.data)
    each_batch += habits.batch_checks(source, symptom.data)
    steps = faults.at(source, "step", "step")
    if checkpoints:
        steps.append("save_checkpoint(step)")
    if workload.trainer.consumer == "prefetch":
        return [
            "started = threading.Event()",
            "in_thread(lambda: [started.set() for _ in loader])  # prefetches",
            "started.wait()",
            *block("for step in range(1, 100):", ["time.sleep(0.05)  # the training step", *steps]),
        ]
    code = ["seen = []"] if any("seen" in line for line in each_batch) else []
    batches = "loader"
    if workload.trainer.consumer == "handover":
        code.append("in_thread(lambda: kept.append(iter(loader))).join()")
        batches = "kept.pop()"
    elif workload.trainer.exit_with_iterator:
        code.append("kept.append(batches := iter(loader))  # still alive at exit")
        batches = "batches"
    if workload.trainer.break_after:
        only_first = (
            " and epoch == 0"
            if workload.trainer.epochs > 1 and not workload.trainer.recreate
            else ""
        )
        leave = [*faults.at(source, "teardown"), "break"]
        count = "count" if workload.trainer.epochs > 1 else "step"
        steps += block(f"if {count} == {workload.trainer.break_after}{only_first}:", leave)
        at_end = block("else:", at_end)
    if workload.trainer.epochs == 1:
        header = f"for step, batch in enumerate({batches}, 1):"
    else:
        header = f"for count, batch in enumerate({batches}, 1):"
        steps[:0] = (
            ["step += 1"] if any("step " in line or "(step" in line for line in steps) else []
        )
    return [*code, *block(header, each_batch + steps or ["pass"]), *at_end]


def _loop(
    source: Source, symptom: Symptom, construction: list[str], checkpoints: bool
) -> list[str]:
    workload = source.workload
    epoch = _epoch(source, symptom, checkpoints)
    if workload.trainer.catches_interrupt:
        caught = ['print("Caught Ctrl+C", file=sys.stderr)']
        epoch = [*block("try:", epoch), *block("except KeyboardInterrupt:", caught)]
    epoch += habits.after_epoch(source)
    if workload.trainer.epochs == 1:
        return [*construction, *epoch]
    epoch[:0] = ["habits.begin_epoch(epoch)"] * bool(workload.dataset.habits)
    counter = ["step = 0"] if any("step += 1" in line for line in epoch) else []
    header = f"for epoch in range({workload.trainer.epochs}):"
    if workload.trainer.recreate:
        return [*counter, *block(header, [*construction, *epoch])]
    return [*construction, *counter, *block(header, epoch)]


def _supervised(source: Source, symptom: Symptom, setup: list[str], loop: list[str]) -> list[str]:
    """``train``, with whatever has to happen around the loop for the symptom to be seen."""
    ending = ['print("Training is over", file=sys.stderr)'] * ("Training is over" in symptom.test)
    if source.finding.outcome is Outcome.LOST_INTERRUPT:
        ending.append("time.sleep(2)  # the rest of the program")
    if symptom.census:
        run = [
            f"count = machinery()(lambda: {symptom.census})",
            "before = count()",
            *_CATCHING,
            f"until(lambda: count() <= before, {LEAK_SECONDS:g})",
            *fail_if("(after := count()) > before", 'before, "before,", after, "after"'),
        ]
    elif symptom.data == "changed":
        run = lines("""
            fired[:], runs = b"1" * len(fired), []
            for faulty in (False, True):
                torch.manual_seed(0)
                loop(faulty)
                runs.append(kept[:])
                kept[:], fired[:] = [], bytes(len(fired))""")
        run += fail_if("runs[0] != runs[1]", '"The same seed gave other batches after the fault."')
        loop = [line.replace("if step ", "if faulty and step ") for line in loop]
        return [*_function("loop(faulty)", loop), *block("def train():", setup + run)]
    elif "-signal." in symptom.test and source.failure.trial.history.of("error"):
        run = _CATCHING  # it died of letting go of its batches after the error
    elif source.workload.trainer.consumer == "thread":
        run = ["in_thread(loop).join()"]
    else:
        return block("def train():", setup + loop + ending)
    return [*_function("loop()", loop), *block("def train():", setup + run + ending)]


def loader(source: Source, symptom: Symptom) -> list[str]:
    workload = source.workload
    setup = habits.setup(source)
    setup += [f"signal.signal(signal.{name}, lambda *_: None)" for name in workload.trainer.handles]
    if workload.settings.sharing == "file_system":
        source.isolated = True  # or a failure would strand files in the real /dev/shm
        setup.append('torch.multiprocessing.set_sharing_strategy("file_system")')
    if workload.trainer.idle_thread:
        setup.append("in_thread(threading.Event().wait)")
    if symptom.census:
        setup.append(
            f"list({source.subject}(range(8), num_workers=2))  # what is set up once is no leak"
        )
    setup += faults.at(source, "ready") + faults.at(source, "start")
    hooks = []
    for point, name, registration in (
        ("fork", "after_fork", "os.register_at_fork(after_in_parent=after_fork)"),
        ("exit", "at_exit", "atexit.register(at_exit)"),
    ):
        if body := faults.at(source, point):  # type: ignore[arg-type]
            hooks += _function(f"{name}()", body)
            setup.append(registration)
    checkpoint = _function("save_checkpoint(step)", faults.at(source, "checkpoint", "step"))
    dataset = _dataset(source, symptom)

    init = faults.at(source, "init")
    if workload.dataset.workers_ignore_term:
        init.insert(0, "signal.signal(signal.SIGTERM, lambda *_: None)")
    targets = {
        action.target
        for step in source.schedule.steps
        for action in step.actions
        if action.verb == "signal"
    }
    if targets & {"worker", "workers", "helpers", "shm-manager"}:
        init.insert(0, "workers[worker_id] = os.getpid()")
    loop = _loop(source, symptom, _construction(source, symptom, bool(init)), bool(checkpoint))
    return [
        *habits.definitions(source, symptom),
        *dataset,
        *_collate(source),
        *_function("init_worker(worker_id)", init),
        *hooks,
        *checkpoint,
        *_supervised(source, symptom, setup, loop),
    ]


def monitor(source: Source, symptom: Symptom) -> list[str]:
    subject = source.subject
    steps = faults.at(source, "step", "step")
    sample = f"{subject}().sample if isinstance({subject}, type) else {subject}"
    setup = [f"read = {sample}", "read()"]
    if symptom.raises:
        setup[:1] = [f"sample = {sample}", *block("def read():", fail_if_raises(["sample()"]))]
    if source.workload.trainer.unprivileged and not source.isolated:
        setup.append("become_nobody()")
    reading = ["reading = read()" if symptom.data else "read()"]
    if symptom.data:
        zero = '0 in map(reading.get, ("processes", "rss_bytes", "pss_bytes", "open_fds"))'
        reading += fail_if(zero, '"A zero stands for what could not be read:", reading')
    loop = block(f"for step in range(1, {source.workload.dataset.batches + 1}):", reading + steps)
    return _supervised(source, symptom, ["global read"] * bool(symptom.census) + setup, loop)
