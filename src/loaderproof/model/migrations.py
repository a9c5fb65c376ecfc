"""Brings a failure file of versions 1 to 3 up to version 4, before its types are checked.

Those versions had one flat workload, and one shape each for all actions and all events.
"""

import re
from typing import Any

from loaderproof.model.workload import Workload

Plain = dict[str, Any]

# An old verb, or a verb and its "what": the type, and its fields with the old ones that fill them.
_ACTIONS = {
    "signal": "Signal name=what target=target",
    "storm": "Storm name=what target=target",
    "pause": "Pause seconds=amount",
    "await quiet": "AwaitQuiet",
    "await trainer blocked": "AwaitTrainerBlocked",
    "await stuck sample": "AwaitStuck",
    "await blocked write": "AwaitBlockedWrite",
    "await fault": "AwaitFault",
    "await interrupted": "AwaitInterrupted",
    "hold": "StayStuck",
    "release": "Release",
    "release stuck samples": "ReleaseStuck",
    "perform exit": "ExitWorker",
    "perform raise": "RaiseError",
    "deadline": "Deadline goal=what seconds=amount",
    "weigh": "MemoryBound size=amount",
    "limit": "LowerLimit name=what amount=amount",
    "shrink-shm": "ShrinkShm size=amount",
    "remove-tmpdir": "RemoveTmpdir",
    "revoke-proc": "RevokeProc how=what",
}
# The same for events. "number" and "detail" are the first of "numbers" and "details".
_EVENTS = {
    "worker": "WorkerStarted",
    "own-child": "OwnChild child=number",
    "epoch": "EpochBegan handles_interrupt=has_text",
    "batch": "Batch indices=numbers digest=text stream=detail",
    "hidden-state": "HiddenState digest=text",
    "epoch-end": "EpochEnded stream=detail",
    "bad-data": "BadData kind=head text=tail",
    "bad-layout": "BadLayout text=text",
    "log": "Log text=whole_text",
    "error": "Error text=text exception=head traceback=detail",
    "sites": "Sites visits=visits",
    "seen": "Seen program=number moment=text facts=details",
    "fault": "Fault text=text victims=numbers signal=signal target=target message=message",
    "released": "Released workers=numbers",
    "missed": "Missed text=text traceback=detail",
    "unavailable": "Unavailable text=text",
    "absent": "Absent text=text",
    "stall": "Stall text=text goal=goal idle=waited wall=waited retries=retries stacks=details",
    "late": "Late text=text goal=goal idle=seconds",
    "leak": "Leak kind=text count=number items=details",
    "limit": "Limit text=text",
    "cut": "Cut size=number",
    "damage": "Damage kind=text owner=number text=detail",
    "exit": "Exit status=number",
}
_GOALS = {" exit within": "exit", " to exit;": "exit", "past the loader": "done", "stayed": "tidy"}


def _typed(rule: str, old: Plain) -> Plain:
    name, *fields = rule.split()
    return {"type": name, **{new: old[source] for new, source in (f.split("=") for f in fields)}}


def _type_name(word: str) -> str:
    return word.title().replace("-", "")


def _action(old: Plain) -> Plain:
    old = {"what": "", "target": None, "amount": 0} | old
    rule = _ACTIONS.get(f"{old['verb']} {old['what']}") or _ACTIONS.get(old["verb"])
    return _typed(rule or _type_name(old["what"] if old["verb"] == "perform" else old["verb"]), old)


def _event(old: Plain) -> Plain:
    kind, text = old["kind"], old.get("text", "")
    numbers, details = old.get("numbers", []), old.get("details", [])
    first, second = [*details, "", ""][:2]
    head, _, tail = text.partition(":")
    figure = float((re.findall(r"\d+(?:\.\d+)?", text) or [0])[0])  # a stall had only its words
    is_retry = "was tried more than" in text
    sources = {
        "text": text,
        "has_text": bool(text),
        "whole_text": first or text,
        "head": head,
        "tail": tail.strip(),
        "details": details,
        "detail": first,
        "numbers": numbers,
        "number": [*numbers, 0][0],
        "seconds": [*numbers, 0][0] / 1000,
        "signal": "" if first == "raises" else first,
        "target" if first != "raises" else "message": second,
        "goal": next((goal for words, goal in _GOALS.items() if words in text), "progress"),
        "waited": 0 if is_retry else figure + 0.1,
        "retries": int(figure) + 1 if is_retry else 0,
        "visits": {d.partition(" ")[2]: int(d.split()[0]) for d in details if kind == "sites"},
    }
    event = _typed(_EVENTS.get(kind) or _type_name(kind), {"target": "", "message": ""} | sources)
    return event | {name: old[name] for name in ("pid", "time") if name in old}


def _workload(flat: Plain) -> Plain:
    flat["factory"] = flat.pop("dataset", "")
    parts = {
        name: {key: flat.pop(key) for key in vars(part) if key in flat}
        for name, part in vars(Workload()).items()
    }
    return flat | parts  # what is left over is reported as unknown


def upgrade_failure(content: Plain) -> None:
    schedule, history = content["scenario"]["schedule"], content["trial"]["history"]
    schedule["workload"] = _workload(schedule["workload"])
    for step in schedule.get("steps", []):
        step["actions"] = list(map(_action, step["actions"]))
        if step["actions"] == [{"type": "InterruptOpenings"}]:  # it used to last for all epochs
            step.update(point="epoch", always=True)
    history["events"] = list(map(_event, history["events"]))
