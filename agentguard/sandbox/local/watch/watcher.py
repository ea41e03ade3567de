"""Answer the calls that the kernel holds for one command."""

import errno
import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from itertools import islice

from agentguard.core.backend import Exec, Job
from agentguard.sandbox.launcher import notifications, seccomp
from agentguard.sandbox.launcher.notifications import AT_FDCWD, Call
from agentguard.sandbox.launcher.stages import Stage
from agentguard.sandbox.local.watch import renames
from agentguard.sandbox.local.watch.builds import Builds
from agentguard.sandbox.local.watch.caller import Memory, absolute, command_line_of, memory_of, open_inside

MAX_PROCESSES = 1000
_MAX_RECORD = 256 << 10  # characters, for all of a command's processes
_MAX_WORDS, _MAX_WORD = 100, 1000  # in the record of one
_MAX_JUDGED = 300_000  # words; the kernel takes no more
_SET_BY_SHELLS = ("PWD", "OLDPWD", "SHLVL", "_")
_UNREADABLE = (
    "a program was not started, since it could not be judged: the kernel lets agentguard read no memory of"
    " the process that asked for it. That happens where the asking program's file cannot be read."
)


class Watcher:
    """`fds` are what the sandbox handed over. `as_known` turns a path in there into the workspace's own."""

    def __init__(
        self, job: Job, fds: dict[str, int], shell: Stage | None, as_known: Callable[[str], str]
    ) -> None:
        self.source = fds.get("forwarded", fds["calls"])
        self.processes: list[tuple[str, ...]] = []
        self.started = 0
        self.hints: tuple[str, ...] = ()
        self.builds = Builds(job.builds)
        self._job, self._fds, self._as_known = job, fds, as_known
        self._room = _MAX_RECORD
        self._deadline = time.monotonic() + job.timeout_seconds
        self._refused = False
        # Until it has started another program, a fork has the command line of the one that forked it. So
        # that says who is calling, even when the parent is gone. These callers' programs are judged.
        self._judged: set[bytes] = set()
        self._shell = command_line(["", *shell[0][1:]]) if shell else None
        self._given = {f"{name}={value}" for name, value in shell[3].items()} if shell else set()

    def serve(self) -> str | None:
        """When `source` is readable. Returns a reason to stop the command."""
        if "forwarded" in self._fds:
            request = os.read(self.source, notifications.REQUEST_BYTES)
            call = Call(self._fds["calls"], request) if request else None
        else:
            call = notifications.receive(self.source)
        if call is None or self._refused:  # unanswered, nothing more starts before the command is ended
            return None
        if call.name in seccomp.EXECS:
            self._exec(call)
        else:
            self._rename(call)
        return "refused" if self._refused else None

    def tend(self) -> None:
        """Between calls, many times a second."""
        self.builds.tend()

    def _rename(self, call: Call) -> None:
        roots = [root.path for root in self._job.view.workspace.roots]
        with suppress(OSError), ExitStack() as stack:
            error = renames.make_way(call, memory_of(call, stack), roots, self._is_over)
            if error is not None:
                return call.answer(error)
        return call.let_go()

    def _is_over(self) -> bool:
        return time.monotonic() > self._deadline or bool(self._job.cancel and self._job.cancel.is_set())

    def _exec(self, call: Call) -> None:
        is_judged = self._shell is not None  # unless it is known not to be
        try:
            with ExitStack() as stack:
                is_judged = is_judged and self._is_judged(call)
                error = self._start(call, is_judged, stack)
        except OSError as caught:
            error = caught.errno or errno.EPERM
            if isinstance(caught, PermissionError) and is_judged:
                self.hints = (_UNREADABLE,)
            elif isinstance(caught, PermissionError):
                self._record(iter(["[a program that could not be seen]"]))
        if error and is_judged:  # for a missing file the kernel would say the same, unless it came just now
            call.answer(error)
        elif not self._refused:
            call.let_go()

    def _is_judged(self, call: Call) -> bool:
        caller = command_line_of(call)
        if caller.endswith(self._shell or b""):
            return True
        # A script's command line starts with its interpreter, and perhaps one flag.
        tails = (caller.split(b"\0", skipped)[-1] for skipped in range(3))
        return not self._judged.isdisjoint(tails)

    def _start(self, call: Call, is_judged: bool, stack: ExitStack) -> int:
        """Returns the error that the call is bound to end in, or 0."""
        arguments = [AT_FDCWD, *call.values] if call.name == "execve" else call.values
        folder_fd, path_at, argv_at, variables_at = arguments[:4]
        try:
            memory = memory_of(call, stack)
            as_spelt = memory.text(path_at)
        except PermissionError:
            if is_judged or not self._is_launcher(call):
                raise
            launcher = Memory(partial(os.pread, self._fds["memory"]))
            self.builds.starting(call.pid, launcher.text(path_at))
            self._record(launcher.texts(argv_at))
            return 0
        path = absolute(call, folder_fd, as_spelt)
        if error := _why_not(call, path):  # as most tries of a search along PATH do
            return error
        if not is_judged:
            self.builds.starting(call.pid, path)
            self._record(memory.texts(argv_at))
            return 0
        argv = list(islice(memory.texts(argv_at), _MAX_JUDGED))
        cwd = os.readlink(call.folder_link(AT_FDCWD))
        variables = self._changed(memory.texts(variables_at))
        call.check_alive()
        known = list(map(self._as_known, [path, *argv[1:]]))
        error = self._rule(call, Exec(known, self._as_known(cwd), variables), argv, as_spelt)
        self.builds.starting(call.pid, "" if error else path)  # last, since a ruling may give files new times
        return error

    def _rule(self, call: Call, start: Exec, argv: list[str], as_spelt: str) -> int:
        assert self._job.judge
        verdict = self._job.judge(start)
        if verdict == "wrapper":
            self._judged |= {command_line(argv), command_line([as_spelt, *argv[1:]])}
        self._refused = verdict == "refused"
        if not self._refused:
            self._record(iter(argv))
        return 0

    def _is_launcher(self, call: Call) -> bool:
        return "memory" in self._fds and b"from launcher.main import" in command_line_of(call)

    def _changed(self, variables: Iterator[str]) -> Iterator[tuple[str, str]]:
        for variable in islice(variables, _MAX_JUDGED):
            name, _, value = variable.partition("=")
            if variable not in self._given and name not in _SET_BY_SHELLS:
                yield name, self._as_known(value)

    def _record(self, argv: Iterator[str]) -> None:
        """A word is kept whole or not at all, since half a secret would not be masked."""
        if len(self.processes) < MAX_PROCESSES and self._room > 0:
            kept = []
            for word in islice(argv, _MAX_WORDS):
                kept.append(self._as_known(word) if len(word) <= _MAX_WORD else f"[{len(word):,} characters]")
            if next(argv, None) is not None:
                kept.append("[more arguments]")
            self._room -= sum(map(len, kept))
            self.processes.append(tuple(kept))
        self.started += 1


def command_line(argv: list[str]) -> bytes:
    return os.fsencode("\0".join(argv) + "\0")


def _why_not(call: Call, path: str) -> int:
    """The error for a path that is surely no program, or 0."""
    if path.startswith(("/proc/", "/dev/", "/memfd:")):  # which mean something else to this process
        return 0
    try:
        fd = open_inside(call, path, os.O_PATH)
    except OSError as error:
        return error.errno if error.errno in (errno.ENOENT, errno.ENOTDIR) else 0
    try:
        mode = os.fstat(fd).st_mode
    finally:
        os.close(fd)
    return 0 if stat.S_ISREG(mode) and mode & 0o111 else errno.EACCES
