"""System calls that Python's `os` lacks."""

import contextlib
import ctypes
import os
import signal
import struct

# PyDLL keeps the interpreter lock over a call, so a cloned child owns it too.
_libc = ctypes.PyDLL(None, use_errno=True)

MACHINE = os.uname().machine
# Calls added since Linux 5.1 have one number everywhere.
_NUMBERS = {
    "clone": 56 if MACHINE == "x86_64" else 220,
    "seccomp": 317 if MACHINE == "x86_64" else 277,
    "renameat2": 316 if MACHINE == "x86_64" else 276,
    "open_tree": 428,
    "move_mount": 429,
    "fsopen": 430,
    "fsconfig": 431,
    "fsmount": 432,
    "fspick": 433,
    "openat2": 437,
    "pidfd_getfd": 438,
    "mount_setattr": 442,
    "landlock_create_ruleset": 444,
    "landlock_add_rule": 445,
    "landlock_restrict_self": 446,
}
NEW_USER, NEW_MOUNTS = 0x10000000, 0x20000
# With PID, network, IPC, UTS and cgroup.
NEW_NAMESPACES = NEW_USER | NEW_MOUNTS | 0x20000000 | 0x40000000 | 0x8000000 | 0x4000000 | 0x2000000
_NEW_NETWORK, _CLONE_PARENT, _NS_GET_USERNS = 0x40000000, 0x8000, 0xB701

PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4
_PR_CAPBSET_READ, _PR_CAPBSET_DROP = 23, 24
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION_3 = 0x20080522
CAP_DAC_OVERRIDE = 1


def call(name: str, *arguments: int | str | bytes | None, about: str = "") -> int:
    values = map(_for_c, arguments)
    if name in _NUMBERS:
        result: int = _libc.syscall(ctypes.c_long(_NUMBERS[name]), *values)
    else:
        result = getattr(_libc, name)(*values)
    if result < 0:
        code = ctypes.get_errno()
        doing = f"{name} {about}".strip()
        raise OSError(code, f"{doing}: {os.strerror(code)}")
    return result


def _for_c(value: int | str | bytes | None) -> ctypes.c_long | bytes | None:
    if isinstance(value, int):
        return ctypes.c_long(value)
    return None if value is None else os.fsencode(value)


def prctl(option: int, value: int) -> None:
    call("prctl", option, value, 0, 0, 0)


def fork_into_namespaces(loopback: int | None = None) -> int:
    """Unlike `unshare`, this makes the child PID 1 with no second fork. It may share a network namespace."""
    if loopback is None:
        return call("clone", NEW_NAMESPACES | signal.SIGCHLD, 0, 0, 0, 0, about="with new namespaces")
    if go_between := os.fork():  # since there is no way back out of a user namespace
        return go_between
    with contextlib.suppress(OSError):  # the host then hears nothing, and says so
        join_network(loopback)
        # Its own user namespace lies beneath the shared one, so it has no power over the network.
        if call("clone", NEW_NAMESPACES & ~_NEW_NETWORK | _CLONE_PARENT | signal.SIGCHLD, 0, 0, 0, 0) == 0:
            return 0
    os._exit(0)


def join_network(loopback: int) -> None:
    """By way of the user namespace that owns it, in which its maker has every capability."""
    owner = call("ioctl", loopback, _NS_GET_USERNS)
    for namespace in (owner, loopback):
        call("setns", namespace, 0)
        os.close(namespace)


def become(uid: int, gid: int) -> None:
    """In a new user namespace, be who we were outside it."""
    write_setting("/proc/self/setgroups", "deny")  # or the kernel refuses gid_map
    write_setting("/proc/self/uid_map", f"{uid} {uid} 1")
    write_setting("/proc/self/gid_map", f"{gid} {gid} 1")


def overrides_modes() -> bool:
    """Whether the programs that this process starts would."""
    return os.geteuid() == 0 and bool(call("prctl", _PR_CAPBSET_READ, CAP_DAC_OVERRIDE, 0, 0, 0))


def drop_bounding_set(*kept: int) -> None:
    capability = 0
    # Until one that the kernel does not know.
    while capability in kept or _libc.prctl(_PR_CAPBSET_DROP, capability, 0, 0, 0) == 0:
        capability += 1


def drop_privileges(*kept: int) -> None:
    """With no_new_privs, `exec` gives none back, not even to root or through a setuid file."""
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    this_process = struct.pack("Ii", _CAPABILITY_VERSION_3, 0)
    bits = sum(1 << capability for capability in kept)
    call("capset", this_process, struct.pack("II16x", bits, bits))  # effective and permitted


def kernel_is_at_least(major: int, minor: int) -> bool:
    parts = os.uname().release.replace("-", ".").split(".")  # such as 6.1.0-18 or 6.2+
    running = int(parts[0]), int(parts[1].rstrip("+"))
    return running >= (major, minor)


def write_setting(path: str, text: str) -> None:
    fd = os.open(path, os.O_WRONLY)
    try:
        os.write(fd, text.encode())
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        os.close(fd)
