"""PID 1 of a sandbox made of namespaces. It prepares all it can before the command is known."""

import contextlib
import os
import resource

from . import landlock, linux, loopback, mounts, notifications, seccomp, stages
from .children import Children, lower_limit
from .wire import Message, Socket, hand_over, receive, send

_FSPICK_CLOEXEC, _FSPICK_EMPTY_PATH = 1, 8
_RESERVED_PIDS = 300  # once its IDs have wrapped, the kernel gives out none below this
# Other families, such as vsock, are not bounded by a network namespace.
FAMILIES = (seccomp.AF_UNIX, seccomp.AF_INET, seccomp.AF_INET6, seccomp.AF_NETLINK)
# This process's /proc/self/exe lies on a mount of the host's. A program that is a link to it could change
# that file's mode, unless Landlock forbids running it, or the link is followed by a process from inside.
_INSIDE = ("/bin/sh", "-c", 'exec "$@"', "sh")


def serve(host: Socket, spec: Message, calls: bytes) -> None:
    pid = int(os.readlink("/proc/self"))  # as the host numbers it
    linux.become(spec["uid"], spec["gid"])
    _limit_processes(spec["processes"])
    if not spec["joins"]:
        loopback.raise_it()
    for folder, mode in spec["renew"]:
        _remove(folder)
        os.mkdir(folder)
        os.chmod(folder, mode)
    _build_root(spec)
    # Root is not stopped by a file's mode. In here that holds only for files of its own user and group, and
    # a read-only mount stays so.
    kept = [linux.CAP_DAC_OVERRIDE] if spec["overrides_modes"] else []
    linux.drop_bounding_set(*kept)
    rules = _rules(spec)
    for_host = _enforce(calls)
    children = Children(host)
    send(host, {"pid": pid})

    job, streams = receive(host)
    try:
        for target, lower, upper, work in job["overlays"]:
            mounts.overlay(target, lower, upper, work)
    except OSError as error:
        return send(host, {"error": error.strerror, "overlay": True})
    for cache in job["caches"]:
        mounts.layer(*cache)
    for source, target, writable in job["binds"]:
        mounts.bind(source, target, mounts.WRITABLE if writable else mounts.READ_ONLY)
    if job["tmp"]:  # last, since a job can change what is in it: no path of the host's may lead through it
        mounts.replace_tmp(job["tmp"])
    mounts.enter()
    for_host |= loopback.openings(job)
    for path in job["views"]:
        view = for_host[f"view {path}"] = os.open(path, os.O_PATH | os.O_DIRECTORY)
        for_host[f"settings {path}"] = linux.call("fspick", view, "", _FSPICK_CLOEXEC | _FSPICK_EMPTY_PATH)
    if job.get("terminal"):
        for_host["terminal"], own = stages.open_terminal(job["terminal"])
        streams = [own, own]
    hand_over(host, for_host)
    # Without this, a command could reach this process's descriptors through /proc/1.
    linux.prctl(linux.PR_SET_DUMPABLE, 0)
    linux.drop_privileges(*kept)
    if rules:
        # Mount first: Landlock rules attach to the merged tree, not to its layers.
        rules.grant(landlock.ALL, "/tmp", *job["write"])
        rules.grant_terminals(streams)
        rules.enforce()
    via = () if rules else _INSIDE
    statuses = children.statuses.fileno()
    report = children.see_through(lambda: stages.run(job, streams, statuses, children.wait, via))
    report["full"] = os.statvfs("/").f_bavail == 0
    return send(host, report)


def _enforce(calls: bytes) -> dict[str, int]:
    """Returns what the host needs to watch the command, if that can be had."""
    try:
        listener = seccomp.enforce(calls, listen=True)
    except OSError:  # a process above us has the one listener, as with WSL2's mirrored networking
        seccomp.enforce(seccomp.build(FAMILIES, shares_host=False))
        return {}
    notifications.hasten(listener)
    # A stage shares this memory until it has started, and by then nobody else may open it.
    return {"calls": listener, "memory": notifications.open_memory("self")}


def _limit_processes(count: int) -> None:
    if os.getuid() != 0:
        if linux.kernel_is_at_least(5, 14):  # before, it counted the user's processes outside as well
            lower_limit(resource.RLIMIT_NPROC, count)
    elif linux.kernel_is_at_least(6, 14):  # before, this setting was the whole machine's
        with contextlib.suppress(OSError):  # /proc/sys is read-only in a container. The host still counts.
            linux.write_setting("/proc/sys/kernel/pid_max", str(_RESERVED_PIDS + count))


def _remove(path: str) -> None:
    try:
        os.unlink(path)
    except FileNotFoundError:
        pass
    except IsADirectoryError:
        for name in os.listdir(path):
            _remove(f"{path}/{name}")
        os.rmdir(path)


def _build_root(spec: Message) -> None:
    mounts.new_root(spec["tmp_bytes"])
    for path in spec["read"]:
        mounts.bind(path, path)
    mounts.add_links(spec["links"])
    for path in spec["folders"]:
        mounts.make_folder(path)
    for path in spec["secret"]:
        mounts.cover(path)
    for source, target in spec["write"]:
        mounts.bind(source, target, mounts.WRITABLE)
    for path, content in spec["files"].items():
        mounts.make_folder(os.path.dirname(path))
        with open("." + path, "wb", buffering=0) as file:
            file.write(content)
            if content.startswith(b"#!"):
                os.fchmod(file.fileno(), 0o700)


def _rules(spec: Message) -> landlock.Ruleset | None:
    """The mounts already confine. This is a second wall, so a kernel that lacks it can do without."""
    version = landlock.abi()
    if version < landlock.REFER_ABI:
        return None
    rules = landlock.Ruleset(version)
    rules.grant(landlock.READ, ".")
    rules.grant(landlock.DEVICE, "./dev")
    rules.grant(landlock.ALL, "./dev/shm", *("." + path for path in spec["private"]))
    return rules
