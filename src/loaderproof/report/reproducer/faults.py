"""A schedule's steps, as lines for the process that reaches each point."""

import itertools
import re

from loaderproof.model.schedule import Action, Point, Step
from loaderproof.report.reproducer.source import InexpressibleError, Source, block, lines

_AWAIT_SECONDS = 0.5
_LEAD_SECONDS = 0.2  # by which the process at a point outstays what is done to it meanwhile
# The trainer leads the session. Its pid can't pass to a stranger while a process is in there.
_TRAINER = "os.getsid(0)"
_STEP_ASIDE = "os.setpgid(0, 0)  # out of the way of signals to the job"
_LEAVING = ("release", "hold", "perform")
_MAY_BE_REFUSED = re.compile(r"\b(os\.(?!_exit)|resource\.|shutil\.|mount\(|in_child\()")

_ERRANDS = {
    "segfault": "ctypes.string_at(0)  # a segfault",
    "exit": "os._exit(3)",
    "raise": 'raise ValueError("this sample is damaged")',
    "unpicklable": 'sample["tag"] = type("Local", (str,), {})()  # can\'t be pickled',
    "hog-gil": "ctypes.PyDLL(None).sleep(600)  # holds the GIL",
    "fork-sleeper": "in_child(lambda: (os.close(alive), time.sleep(600)))  # not the loader's",
    "fork-and-exit": """
        if (child := os.fork()) == 0:
            sys.exit()
        os.waitpid(child, 0)""",
    "fill-descriptors": """
        with contextlib.suppress(OSError):
            for _ in range(4096):
                os.open(os.devnull, os.O_RDONLY)""",
    "starve-next-fork": """
        def use_up_descriptors():
            with contextlib.suppress(OSError):
                while due:
                    resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
                    os.open(os.devnull, os.O_RDONLY)
            due.clear()
        due = [True]  # only the next fork
        os.register_at_fork(after_in_child=use_up_descriptors, after_in_parent=due.clear)""",
    "interrupt-openings": """
        class CtrlC:  # sent as it is dropped, which is after the hook's last line
            __del__ = staticmethod(functools.partial(libc["raise"], int(signal.SIGINT)))
        def hook(frame, *_, tried=set(), free=[1 << 20]):
            os.close(lowest := os.dup(0))
            opened, free[0], line = lowest > free[0], lowest, (frame.f_code, frame.f_lineno)
            if opened and os.getpid() == os.getsid(0) and line not in tried and len(tried) < 8:
                tried.add(line)
                _ = CtrlC()
        sys.setprofile(hook)""",
    "lengthen-tmpdir": """
        os.environ["TMPDIR"] = tempfile.tempdir = os.path.join(tmp, "long" * 40)
        os.mkdir(tempfile.tempdir)""",
    "zombie-child": "os.waitid(os.P_PID, in_child(int), os.WEXITED | os.WNOWAIT)  # a zombie",
    "exiting-child": """
        for _ in range(100):  # catch a child in mid-exit
            child = in_child(lambda: (_ := b"x" * 50_000_000, os._exit(0)))
            while not os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG):
                read()""",
    "undumpable-child": """
        libc.prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)  # for the child to inherit
        in_child(time.sleep, 600)
        libc.prctl(PR_SET_DUMPABLE, 1, 0, 0, 0)""",
    "oddly-named-child": """
        libc.prctl(PR_SET_NAME, b"a) Z (\\xff\\n1 2", 0, 0, 0)  # a name for the child to inherit
        in_child(time.sleep, 600)
        libc.prctl(PR_SET_NAME, b"python", 0, 0, 0)""",
    "churn": """
        # Short-lived processes come and go.
        in_child(os.execv, "/bin/sh", ["sh", "-c", "while :; do /bin/sh -c :; done"])""",
}


class _Translator:
    """``afar``: the code runs in a child of the process at the point, and not in that process."""

    def __init__(self, source: Source, *, afar: bool = False) -> None:
        self._source = source
        self._afar = afar
        self.elapsed = 0.0

    def translate(self, actions: list[Action]) -> list[str]:
        code = []
        # To release is just to go on, and a deadline is the supervisor's business.
        moves = (action for action in actions if action.verb not in ("release", "deadline"))
        for waits, run in itertools.groupby(moves, key=lambda action: action.verb == "await"):
            if waits:
                states = " and ".join(action.what for action in run)
                code += self.sleep(_AWAIT_SECONDS, f"until: {states}")
            else:
                for action in run:
                    code += getattr(self, "_" + action.verb.replace("-", "_"))(action)
        return code

    def sleep(self, seconds: float, reason: str = "") -> list[str]:
        self.elapsed += seconds
        return [f"time.sleep({seconds:g})" + (f"  # {reason}" if reason else "")]

    def _signal(self, action: Action) -> list[str]:
        number = f"signal.{action.what}"
        if action.target == "group":
            return [f"os.killpg({_TRAINER}, {number})" + "  # Ctrl+C" * (action.what == "SIGINT")]
        if action.target == "trainer":
            return [f"os.kill({_TRAINER}, {number})  # the trainer"]
        if action.target in ("self", "writer"):
            if self._afar:
                return block("if os.getppid() == worker:", [f"os.kill(worker, {number})"])
            return [f"signal.raise_signal({number})"]
        count = 1 if action.target == "worker" else self._source.workload.settings.workers
        if action.target in ("helpers", "shm-manager"):
            self._source.isolated = True  # a killed helper may strand files in /dev/shm
            # Not by session, which helpers may leave, and which is the shell's if the supervisor
            # has been edited away.
            return lines(f"""
                ours = descendants(int(os.environ["REPRO_TRAINER"]))
                for pid in ours - {{os.getpid(), *workers[:{count}]}}:
                    with machinery():
                        os.kill(pid, {number})""")
        checked = block(f"if pid and os.getsid(pid) == {_TRAINER}:", [f"os.kill(pid, {number})"])
        return block(f"for pid in workers[:{count}]:", block("with machinery():", checked))

    def _storm(self, action: Action) -> list[str]:
        send = "os.kill" if action.target == "trainer" else "os.killpg"
        return lines(f"""
            def storm():
                {_STEP_ASIDE}
                while os.getppid() == {_TRAINER}:
                    {send}({_TRAINER}, signal.{action.what})
                    time.sleep(0.0002)
            atexit.register(os.kill, in_child(storm), signal.SIGKILL)""")

    def _pause(self, action: Action) -> list[str]:
        return self.sleep(action.amount)

    def _hold(self, action: Action) -> list[str]:
        return ["time.sleep(600)  # a slow sample"]

    def _perform(self, action: Action) -> list[str]:
        if action.what not in _ERRANDS:
            raise InexpressibleError(f"it has the unknown errand {action.what!r}")
        code = _ERRANDS[action.what]
        if self._source.finding.kind != "processes":  # nobody counts it, so there is no such pipe
            code = code.replace("lambda: (os.close(alive), time.sleep(600))", "time.sleep, 600")
        elif self._source.workload.settings.start_method != "fork" and "alive" in code:
            raise InexpressibleError("a script can't tell the trainer's fork from a worker here")
        return lines(code)

    def _limit(self, action: Action) -> list[str]:
        if not action.what.isidentifier():
            raise InexpressibleError(f"it limits the unknown resource {action.what!r}")
        amount = int(action.amount)
        self._source.isolated |= action.what == "RLIMIT_FSIZE"  # which strands files in /dev/shm
        return [f"resource.setrlimit(resource.{action.what}, ({amount}, {amount}))"]

    def _mount(self, filesystem: str, path: str, options: str) -> list[str]:
        self._source.isolated = True
        return [f'mount("{filesystem}", "{path}", "{options}")']

    def _shrink_shm(self, action: Action) -> list[str]:
        return self._mount("tmpfs", "/dev/shm", f"size={int(action.amount)}")

    def _remove_tmpdir(self, action: Action) -> list[str]:
        return ["shutil.rmtree(tmp)"]

    def _revoke_proc(self, action: Action) -> list[str]:
        if action.what.startswith("hidepid"):
            hidden_child = lines(_ERRANDS["undumpable-child"])
            return [*self._mount("proc", "/proc", action.what), "become_nobody()", *hidden_child]
        if action.what == "denied":  # without capabilities, even root can't pass mode 0
            return [*self._mount("tmpfs", "/proc", "mode=0"), "drop_capabilities()"]
        return self._mount("tmpfs", "/proc", "mode=555")


def _needs_background(actions: list[Action]) -> bool:
    """Whether a signal is due when the process at the point has left it, or can no longer send."""
    for position, action in enumerate(actions):
        disables = action.what in ("SIGSTOP", "SIGINT") and action.target in ("group", "trainer")
        if (disables or action.verb in _LEAVING) and any(
            later.verb == "signal" for later in actions[position + 1 :]
        ):
            return True
    return False


def _translate(source: Source, step: Step) -> list[str]:
    actions = list(step.actions)
    if any(action.what == "stuck samples" for action in actions):
        actions = [action for action in actions if action.verb != "hold"]  # the waits hold it
    here = _Translator(source)
    # torch's workers take a SIGTERM from their own parent for an order to leave quietly.
    from_outside = any(a.what == "SIGTERM" and a.target != "trainer" for a in actions)
    if not (from_outside or _needs_background(actions)):
        code = here.translate(actions)
        source.slept += here.elapsed
        return code

    leaving = next((n for n, a in enumerate(actions) if a.verb in _LEAVING), len(actions))
    in_worker = step.point in ("init", "sample")
    stops = any(action.what == "SIGSTOP" for action in actions)
    # A thread would be stopped, killed or starved of the GIL along with its process.
    in_child = in_worker or stops or from_outside
    afar = _Translator(source, afar=in_child)
    remote = afar.translate(actions[:leaving])
    stay = afar.elapsed + _LEAD_SECONDS
    remote += afar.translate(actions[leaving + 1 :])
    source.slept += max(afar.elapsed, stay)
    if in_child:
        aims_here = any("(worker, " in line for line in remote)
        header = "def disturb(worker):" if aims_here else "def disturb():"
        start = "in_child(disturb, os.getpid())" if aims_here else "in_child(disturb)"
        code = [*block(header, [_STEP_ASIDE, *remote]), start]
    else:
        code = [*block("def disturb():", remote), "in_thread(machinery()(disturb))"]
    last = actions[leaving : leaving + 1]
    stopped_for = sum(action.amount for action in actions[:leaving] if action.verb == "pause")
    if stops and stopped_for:  # or the sample would be that slow even with no fault
        code += here.sleep(round(stay - stopped_for, 3), "the stop comes meanwhile")
        code += here.sleep(_LEAD_SECONDS, "the rest of the sample")
    elif not last or last[0].verb != "hold":
        code += here.sleep(stay)
    return code + here.translate(last)


def at(source: Source, point: Point, variable: str = "") -> list[str]:
    """The code for one point. ``variable`` holds the index there, if the point has one."""
    steps = [(n, step) for n, step in enumerate(source.schedule.steps) if step.point == point]
    counting, code = [], []
    # Steps that differ only in their index share their code.
    for _, run in itertools.groupby(steps, key=lambda item: (item[1].actions, item[1].always)):
        numbered = list(run)
        repeats = point in ("fork", "init", "sample")
        for group in [[item] for item in numbered] if repeats else [numbered]:
            number, step = group[0]
            slept = source.slept
            body = _translate(source, step)
            if _MAY_BE_REFUSED.search("\n".join(body)):
                body = block("with machinery():", body)
            source.slept += (source.slept - slept) * (len(group) - 1)
            indices = tuple(item.index for _, item in group)
            tests = []
            if variable:
                tests.append(
                    f"{variable} in {indices}" if indices[1:] else f"{variable} == {indices[0]}"
                )
            if step.visit > 1:  # counted first, since an earlier step may end the process
                tests.append(f"visit({number}) {'>=' if step.always else '=='} {step.visit}")
                counting.append(f"is_due_{number} = {' and '.join(tests)}")
                tests = [f"is_due_{number}"]
            elif repeats and not step.always:
                tests.append(f"not fired[{number}]")
                body.insert(0, f"fired[{number}] = 1")
            code += block(f"if {' and '.join(tests)}:", body) if tests else body
    return counting + code
