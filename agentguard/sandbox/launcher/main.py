"""For each request from the host, fork a process that prepares one sandbox and runs one command in it."""

import contextlib
import functools
import gc
import os
import resource
import select
import signal
import sys

from . import isolated, linux, read_only, seccomp, supervised
from .children import lower_limit
from .loopback import give_socket
from .stages import IGNORED_BY_PYTHON
from .wire import Message, Socket, receive, send

_SERVERS = {"namespaces": isolated.serve, "read_only": read_only.serve}


def main() -> None:
    """The host's socket is standard input."""
    gc.disable()  # a collection in a child would copy every page
    # The host may have ignored or blocked signals, and left descriptors open. Commands inherit none of it.
    left_alone = {signal.SIGKILL, signal.SIGSTOP, *IGNORED_BY_PYTHON}
    for number in signal.valid_signals() - left_alone:
        signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel reaps
    highest_fd = max(map(int, os.listdir("/dev/fd")))
    os.closerange(3, highest_fd + 1)
    os.chdir("/")
    control = Socket(fileno=os.dup(0))
    os.dup2(1, 0)
    # The socket alone would stay open in a fork of the host. The parent-death signal would follow a thread.
    watched = [control.fileno()]
    with contextlib.suppress(AttributeError, OSError):
        watched.append(os.pidfd_open(os.getppid()))
    ended, held_open = os.pipe()  # tells a child that we ended before it could ask for a signal
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            ready, _, _ = select.select(watched, [], [])
            if ready != [control.fileno()]:  # the host has ended
                break
            spec, (fd, *loopback) = receive(control)
            host = Socket(fileno=fd)
            try:
                if "socket" in spec:
                    _fork_for_socket(host, spec["socket"], *loopback)
                else:
                    calls = _filter(spec["backend"], spec["host_loopback"])
                    isolate = spec["backend"] == "namespaces"
                    if (linux.fork_into_namespaces(*loopback) if isolate else os.fork()) == 0:
                        _child(host, spec, calls, [*watched, held_open], ended)
            except OSError as error:
                _report(host, error)
            for fd in (host.detach(), *loopback):
                os.close(fd)
    os._exit(0)


def _fork_for_socket(host: Socket, family: int, loopback: int) -> None:
    if os.fork() == 0:  # since there is no way back out of a user namespace
        try:
            give_socket(host, family, loopback)
        except OSError as error:
            _report(host, error)
        finally:
            os._exit(0)


@functools.cache
def _filter(backend: str, host_loopback: bool) -> bytes:
    if backend in ("none", "read_only"):
        return b""
    if backend == "namespaces":
        return seccomp.build(isolated.FAMILIES, shares_host=False, watched=True)
    return seccomp.build(supervised.families(host_loopback), shares_host=True, watched=True)


def _child(host: Socket, spec: Message, calls: bytes, inherited: list[int], launcher_ended: int) -> None:
    try:
        for fd in inherited:
            os.close(fd)
        os.setsid()
        isolate = spec["backend"] == "namespaces"
        if sys.platform == "linux":
            # PID 1 takes its namespace with it. A supervisor has to end the command itself.
            linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL if isolate else signal.SIGTERM)
            with contextlib.suppress(OSError):
                linux.write_setting("/proc/self/oom_score_adj", "1000")
        if select.select([launcher_ended], [], [], 0)[0]:
            return
        os.close(launcher_ended)
        lower_limit(resource.RLIMIT_CORE, 0)
        lower_limit(resource.RLIMIT_FSIZE, spec["file_bytes"])
        serve = _SERVERS.get(spec["backend"], supervised.serve)
        serve(host, spec, calls)
    except Exception as error:
        _report(host, error)
    finally:
        os._exit(0)


def _report(host: Socket, error: Exception) -> None:
    text = repr(error)
    if isinstance(error, OSError):
        text = f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror)
    with contextlib.suppress(OSError):
        send(host, {"error": text})
