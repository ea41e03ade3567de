"""Run a command with no namespaces: under Landlock and seccomp, or with no confinement at all.

This process stays outside the confinement, where the command cannot signal it, and outlives the command.
"""

import _socket
import functools
import os
import resource
import signal
import sys

from . import landlock, linux, metadata, mounts, notifications, seccomp, shm, stages
from .children import Children, lower_limit
from .wire import Message, Socket, hand_over, receive, send


def families(host_loopback: bool) -> tuple[int, ...]:
    local = (seccomp.AF_UNIX,) if landlock.abi() >= landlock.UNIX_ABI else ()
    return (*local, seccomp.AF_INET, seccomp.AF_INET6) if host_loopback else local


def serve(host: Socket, spec: Message, calls: bytes) -> None:
    children = Children(host)
    if sys.platform == "linux":
        linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
    rules = _rules(spec["read"]) if calls else None
    send(host, {"pid": os.getpid()})

    job, streams = receive(host)
    signal.signal(signal.SIGTERM, lambda *_: None)  # from here on, `Children.wait` sees it and stops
    for_host = {}
    if job.get("terminal"):
        for_host["terminal"], own = stages.open_terminal(job["terminal"])
        streams = [own, own]
    if rules:
        rules.grant_terminals(streams)
        rules.grant(landlock.ALL, *job["write"])
        rules.grant(landlock.READ, *job["read"])
        rules.grant(landlock.LIST, *job["list"])
        linux.drop_privileges()  # here, since this process acts for the command
    ours, theirs = _socket.socketpair()
    children.group = os.fork()
    if children.group == 0:
        try:
            host.close()
            ours.close()
            os.setsid()
            signal.set_wakeup_fd(-1)
            # It is in the command's process group, which a script's `kill 0` signals.
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            _confine(theirs, rules, calls, spec["processes"])
            code = stages.run(job, streams, children.statuses.fileno(), _wait)
            os._exit(code)
        finally:
            os._exit(126)
    theirs.close()
    report, listeners = receive(ours)
    if "error" in report:
        return send(host, report)
    for listener in listeners:
        notifications.hasten(listener)
        for_host["calls"] = os.dup(listener)
        for_host["forwarded"], to_host = os.pipe()
        children.requests[listener] = functools.partial(_take_call, job["write"], job["shm"], to_host)
    hand_over(host, for_host)
    report = children.see_through(lambda: children.wait(children.group))
    return send(host, report)


def _take_call(writable: list[str], shared: str, to_host: int, listener: int) -> None:
    call = notifications.receive(listener)
    if call and call.name in seccomp.EXECS:
        os.write(to_host, call.request)
    elif call and call.name in seccomp.SHM:
        shm.answer(call, shared)
    elif call:
        metadata.answer(call, [*writable, shared])


def _wait(pid: int) -> int:
    _, status = os.waitpid(pid, 0)
    return stages.exit_code(status)


def _rules(read: list[str]) -> landlock.Ruleset:
    version = landlock.abi()
    if version < landlock.TRUNCATE_ABI:  # before it, any file of the user's could be emptied
        raise OSError(0, f"this kernel has Landlock ABI {version}, and {landlock.TRUNCATE_ABI} is needed")
    rules = landlock.Ruleset(version)
    rules.grant(landlock.READ, *read)
    rules.grant(landlock.DEVICE, *mounts.DEVICES)
    return rules


def _confine(supervisor: Socket, rules: landlock.Ruleset | None, calls: bytes, tasks: int) -> None:
    listeners = []
    try:
        if rules:
            # Here the kernel counts all of the user's tasks. The machine's total is an upper bound on those.
            with open("/proc/loadavg", "rb") as file:
                _, _, existing = file.read().split()[3].partition(b"/")  # running/existing
            lower_limit(resource.RLIMIT_NPROC, int(existing) + tasks)
            rules.enforce()
            listeners.append(seccomp.enforce(calls, listen=True))
    except OSError as error:
        send(supervisor, {"error": str(error.strerror)})
        raise
    send(supervisor, {}, *listeners)
    for fd in (*listeners, supervisor.detach()):
        os.close(fd)
