"""Run a checked script: pipes, redirections, && and ||, with no shell."""

import errno
import fcntl
import os
import signal
from collections.abc import Callable

from .wire import Message

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

Argv = tuple[str, ...]
# argv, program, folder, environment, redirections (descriptor, mode, absolute target)
Stage = tuple[Argv, str | None, str, dict[str, str], list[tuple[int, str, str]]]
Pipelines = list[tuple[str, list[Stage]]]

_FLAGS = {
    "read": os.O_RDONLY,
    "write": os.O_WRONLY | os.O_CREAT | os.O_TRUNC,
    "append": os.O_WRONLY | os.O_CREAT | os.O_APPEND,
}
# An earlier stage may have left a FIFO, or a link to what /proc/self shows of this process.
_WARY = os.O_NONBLOCK | os.O_NOCTTY | os.O_NOFOLLOW
_TIOCSWINSZ = 0x5414  # not from termios: once inside, Python's own files may be out of reach
IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


def exit_code(wait_status: int) -> int:
    code = os.waitstatus_to_exitcode(wait_status)
    return code if code >= 0 else 128 - code


def open_terminal(size: bytes) -> tuple[int, int]:
    """The master's and the command's side of a new pseudo-terminal."""
    master, own = os.openpty()
    fcntl.ioctl(master, _TIOCSWINSZ, size)
    return master, own


def run(job: Message, streams: list[int], statuses: int, wait: Callable[[int], int], via: Argv = ()) -> int:
    """`wait(pid)` gives a child's exit code. `via` is a command that starts each program.

    A pipeline in which a stage failed is recorded on the descriptor `statuses`.
    """
    stdout, stderr, *given = streams
    # Opened here, inside: through a descriptor of the host's, root could change the device's mode.
    stdin = given[0] if given else os.open(os.devnull, os.O_RDONLY)
    stdin = fcntl.fcntl(stdin, fcntl.F_DUPFD_CLOEXEC, 5)  # above all that a stage is given
    pipelines: Pipelines = job["pipelines"]
    code = 0
    for after, stages in pipelines:
        if (after == "&&" and code != 0) or (after == "||" and code == 0):
            continue
        started = []
        source = stdin
        for number, stage in enumerate(stages, 1):
            is_last = number == len(stages)
            next_source, sink = (-1, stdout) if is_last else os.pipe()
            started.append(_start(stage, [source, sink, stderr], statuses, via, bool(job.get("terminal"))))
            for pipe_end in {source, sink} - {stdin, stdout}:
                os.close(pipe_end)
            source = next_source
        codes = [wait(pid) if pid else code_if_none for pid, code_if_none in started]
        code = codes[-1]
        if len(codes) > 1 and any(codes):
            os.write(statuses, f";{' '.join(map(str, codes))};".encode())
    return code


def _start(stage: Stage, streams: list[int], statuses: int, via: Argv, at_terminal: bool) -> tuple[int, int]:
    """The process ID; or 0, and the exit code of a stage that started none."""
    argv, program, folder, environment, redirections = stage
    opened = []
    subject, spawning = folder, False  # what an error is about
    try:
        os.chdir(folder)
        for fd, mode, target in redirections:
            if mode == "dup":
                streams[fd] = streams[int(target)]
                continue
            if mode == "statuses":
                streams += [statuses, streams[0]]
                continue
            if mode == "text":
                streams[fd] = _document(target, environment["TMPDIR"])
            else:
                subject = target
                streams[fd] = os.open(target, _FLAGS[mode] | _WARY, 0o666)
            opened.append(streams[fd])
            os.set_blocking(streams[fd], True)
        if not argv:
            return 0, 0
        subject, spawning = argv[0], True
        return _spawn(argv, program, environment, streams, via, at_terminal), 0
    except OSError as error:
        os.write(streams[2], os.fsencode(f"{subject}: {error.strerror}\n"))
        if not spawning:
            return 0, 1
        return 0, 127 if error.errno == errno.ENOENT else 126
    finally:
        for fd in opened:
            os.close(fd)


def _document(text: str, folder: str) -> int:
    path = f"{folder}/{os.urandom(8).hex()}"
    with open(path, "xb") as file:
        file.write(os.fsencode(text))
    fd = os.open(path, _FLAGS["read"] | _WARY)
    os.unlink(path)
    return fd


def _spawn(
    argv: Argv, program: str | None, env: dict[str, str], streams: list[int], via: Argv, at_terminal: bool
) -> int:
    if program is None:
        raise FileNotFoundError(errno.ENOENT, "command not found")
    # Given its bare name, an interpreter would search PATH for itself and might find another.
    folder, name = os.path.split(program)
    if via or folder not in ("/bin", "/usr/bin") or "python" in name:
        argv = (*via, program, *argv[1:])
        program = argv[0]
    dups: list[tuple[Any, ...]] = [(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in enumerate(streams)]
    at_terminal = at_terminal and os.isatty(streams[1])
    if at_terminal:  # a session's leader that opens one takes it as its controlling terminal
        dups[0] = (os.POSIX_SPAWN_OPEN, 0, os.readlink(f"/proc/self/fd/{streams[1]}"), os.O_RDWR, 0)
    return os.posix_spawn(
        program, argv, env, file_actions=dups, setsid=at_terminal, setsigdef=IGNORED_BY_PYTHON, setsigmask=()
    )
