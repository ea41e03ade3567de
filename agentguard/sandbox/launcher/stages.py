"""Run a checked script: pipes, redirections, && and ||, with no shell."""

import errno
import os
import signal
from collections.abc import Callable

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
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


def exit_code(wait_status: int) -> int:
    code = os.waitstatus_to_exitcode(wait_status)
    return code if code >= 0 else 128 - code


def run(pipelines: Pipelines, outputs: list[int], wait: Callable[[int], int], via: Argv = ()) -> int:
    """`wait(pid)` gives a child's exit code. `via` is a command that starts each program."""
    # Opened here, inside: through a descriptor of the host's, root could change the device's mode.
    streams = [os.open(os.devnull, os.O_RDONLY), *outputs]
    code = 0
    for after, stages in pipelines:
        if (after == "&&" and code) or (after == "||" and not code):
            continue
        started = []
        source = streams[0]
        for index, stage in enumerate(stages, 1):
            following, sink = os.pipe() if index < len(stages) else (-1, streams[1])
            started.append(_start(stage, [source, sink, streams[2]], via))
            for fd in {source, sink}.difference(streams):
                os.close(fd)
            source = following
        for pid, failure in started:
            code = wait(pid) if pid else failure
    return code


def _start(stage: Stage, streams: list[int], via: Argv) -> tuple[int, int]:
    """The process ID; or 0, and the exit code of a stage that started none."""
    argv, program, folder, environment, redirections = stage
    opened = []
    subject, failure = folder, 1
    try:
        os.chdir(folder)
        for fd, mode, subject in redirections:
            if mode == "dup":
                streams[fd] = streams[int(subject)]
                continue
            opened.append(os.open(subject, _FLAGS[mode] | _WARY, 0o666))
            os.set_blocking(opened[-1], True)
            streams[fd] = opened[-1]
        if not argv:
            return 0, 0
        subject, failure = argv[0], 126
        if program is None:
            raise FileNotFoundError(errno.ENOENT, "command not found")
        actions = [(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in enumerate(streams)]
        # Given its bare name, an interpreter would search PATH for itself and might find another.
        argv = (*via, program, *argv[1:]) if via or _locates_itself(program) else argv
        return os.posix_spawn(
            via[0] if via else program,
            argv,
            environment,
            file_actions=actions,
            setsigdef=_IGNORED_BY_PYTHON,
            setsigmask=(),
        ), 0
    except OSError as error:
        os.write(streams[2], os.fsencode(f"{subject}: {error.strerror}\n"))
        return 0, 127 if failure == 126 and error.errno == errno.ENOENT else failure
    finally:
        for fd in opened:
            os.close(fd)


def _locates_itself(program: str) -> bool:
    return os.path.dirname(program) not in ("/bin", "/usr/bin") or "python" in os.path.basename(program)
