"""Run a command with no namespaces: under Landlock and seccomp, or with no confinement at all.

This process stays outside the confinement, where the command cannot signal it, and outlives the command.
"""

import os
import resource
import signal
import sys

from . import landlock, linux, mounts, seccomp, stages
from .children import Children, Stopped, lower_limit, usage
from .wire import Socket, receive, send

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def serve(host: Socket, spec: "dict[str, Any]", calls: bytes) -> None:
    children = Children(host)
    signal.signal(signal.SIGTERM, lambda *_: None)  # `Children.wait` sees it, and stops
    if sys.platform == "linux":
        linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
    rules = _rules(spec["read"]) if calls else None
    send(host, {"pid": os.getpid()})

    job, streams = receive(host)
    failures, report = os.pipe()
    children.group = os.fork()
    if not children.group:
        try:
            host.close()
            os.setsid()
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            if rules:
                _confine(rules, job["write"], job["read"], calls, spec["processes"])
            os.close(report)
            os._exit(
                stages.run(job["pipelines"], streams, lambda pid: stages.exit_code(os.waitpid(pid, 0)[1]))
            )
        except OSError as error:
            os.write(report, os.fsencode(str(error)))
        finally:
            os._exit(126)
    os.close(report)
    if failure := os.read(failures, 4096):
        return send(host, {"error": os.fsdecode(failure)})
    try:
        code = children.wait(children.group)
    except Stopped:
        code = 137
    children.end_all()
    return send(host, {"code": code, "usage": usage(), "full": False})


def _rules(read: list[str]) -> landlock.Ruleset:
    version = landlock.abi()
    if version < landlock.TRUNCATE_ABI:  # before it, any file of the user's could be emptied
        raise OSError(0, f"this kernel has Landlock ABI {version}, and {landlock.TRUNCATE_ABI} is needed")
    rules = landlock.Ruleset(version)
    for paths, rights in ((read, landlock.READ), (mounts.DEVICES, landlock.DEVICE)):
        for path in paths:
            rules.grant(path, rights)
    return rules


def _confine(rules: landlock.Ruleset, write: list[str], read: list[str], calls: bytes, tasks: int) -> None:
    # Here the kernel counts all of the user's tasks. The machine's total is an upper bound on those.
    with open("/proc/loadavg", "rb") as file:
        lower_limit(resource.RLIMIT_NPROC, int(file.read().split()[3].split(b"/")[1]) + tasks)
    for paths, rights in ((write, landlock.ALL), (read, landlock.READ)):
        for path in paths:
            rules.grant(path, rights)
    linux.drop_privileges()
    rules.enforce()
    seccomp.enforce(calls)


def families(host_loopback: bool) -> tuple[int, ...]:
    local = (seccomp.AF_UNIX,) if landlock.abi() >= landlock.UNIX_ABI else ()
    return (*local, seccomp.AF_INET, seccomp.AF_INET6) if host_loopback else local
