"""The lines of a script that list its faults, and that set up a trap for those of storage."""

from collections.abc import Iterable

from loaderproof.faults.expectations import Deadline
from loaderproof.linux.seccomp import Trap
from loaderproof.model.action import Action, Step
from loaderproof.model.events import Unavailable
from loaderproof.standalone.parts import Part, block, code, join


def _step(step: Step) -> Part:
    actions = [action for action in step.actions if not isinstance(action, Deadline)]
    more = (", always=True" if step.always else "") + (
        f", visit={step.visit}" if step.visit > 1 else ""
    )
    calls = [
        code(f"{action!r},{f'  # timing: {action.timing}' if action.timing else ''}", type(action))
        for action in actions
    ]
    head = code(f"Step({step.point!r}, {step.index}, (", Step)
    if len(calls) > 1 or any(action.timing for action in actions):
        return join(block(head, *calls), f"){more}),")
    return join(*calls).within(f"{head.lines[0]}{{}}){more}),", Step)


def listing(steps: Iterable[Step]) -> Part:
    return join(*map(_step, steps))


def needs_namespaces(actions: Iterable[Action]) -> bool:
    return any(action.needs == "namespaces" or action.strands_files() for action in actions)


def trap(names: Iterable[str]) -> Part:
    return code(f"calls = Trap({' '.join(names)!r}.split())", Trap)


def serving_calls(folder: str) -> Part:
    """``folder`` is an expression for where the faults' paths start."""
    return code(
        f"""
        job.calls, job.data_folder = calls, os.path.realpath({folder})
        calls.listen()
        calls.serve(lambda error: job.record(Unavailable(repr(error))))""",
        "os",
        Unavailable,
    )
