"""A seccomp filter for what namespaces and Landlock leave open."""

import ctypes
import errno
import functools
import os
import struct

from . import linux

# Machine: (its audit architecture, its column below).
_MACHINES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}

# Each call's number on x86_64 and on aarch64.
Calls = dict[str, tuple[int, int | None]]

_NEVER: Calls = {
    "ptrace": (101, 117),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "pidfd_getfd": (438, 438),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
    "syslog": (103, 116),
    "open_by_handle_at": (304, 265),
    "setns": (308, 268),
}
# Refused as if the kernel lacked them, so that libraries fall back. Their arguments cannot be inspected.
_ABSENT: Calls = {"clone3": (435, 435), "io_uring_setup": (425, 425)}
# Without an IPC namespace these reach the host's objects.
_SHARED_IPC: Calls = {
    "shmget": (29, 194),
    "shmat": (30, 196),
    "shmctl": (31, 195),
    "semget": (64, 190),
    "semop": (65, 193),
    "semctl": (66, 191),
    "semtimedop": (220, 192),
    "msgget": (68, 186),
    "msgsnd": (69, 189),
    "msgrcv": (70, 188),
    "msgctl": (71, 187),
    "mq_open": (240, 180),
    "mq_unlink": (241, 181),
}
# Landlock does not govern these, and without a mount namespace they reach any file of the user's.
_ATTRIBUTES: Calls = {
    "setxattr": (188, 5),
    "lsetxattr": (189, 6),
    "fsetxattr": (190, 7),
    "removexattr": (197, 14),
    "lremovexattr": (198, 15),
    "fremovexattr": (199, 16),
    "setxattrat": (463, 463),
    "removexattrat": (466, 466),
    "file_setattr": (469, 469),
    "utime": (132, None),  # C libraries have used utimensat for these three for years
    "utimes": (235, None),
    "futimesat": (261, None),
}
# Nor these, but builds need them: see metadata.py.
_SUPERVISED: Calls = {
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "chown": (92, None),
    "lchown": (94, None),
    "fchown": (93, 55),
    "fchownat": (260, 54),
    "utimensat": (280, 88),
}
# Some of these are held, for a /dev/shm of the command's own: see shm.py.
SHM: Calls = {
    "open": (2, None),
    "openat": (257, 56),
    "link": (86, None),
    "linkat": (265, 37),
    "unlink": (87, None),
    "unlinkat": (263, 35),
}
# Not for confinement: the host looks at these, and lets them go on. See sandbox/local/watch/.
EXECS: Calls = {"execve": (59, 221), "execveat": (322, 281)}
_RENAMES: Calls = {"rename": (82, None), "renameat": (264, 38), "renameat2": (316, 276)}
_BY_ARGUMENT: Calls = {
    "ioctl": (16, 29),
    "socket": (41, 198),
    "socketpair": (53, 199),
    "clone": (56, 220),
    "unshare": (272, 97),
    "prlimit64": (302, 261),
    "prctl": (157, 167),
}

_TIOCSTI, _TIOCLINUX, _FS_IOC_SETFLAGS, _FS_IOC_FSSETXATTR = 0x5412, 0x541C, 0x40086602, 0x401C5820
AF_UNIX, AF_INET, AF_INET6, AF_NETLINK = 1, 2, 10, 16
_SOCK_STREAM, _SOCK_SEQPACKET, _SOCK_TYPE_MASK = 1, 5, 0xF
_THIS_PROCESS = 0
_AT_FDCWD, _UNCHANGED = 0xFFFFFF9C, 0xFFFFFFFF

# Where a call's facts lie. Of an argument it is the low half, all that the kernel reads of those tested here.
_NUMBER, _ARCHITECTURE, _FIRST, _SECOND, _THIRD, _FOURTH = 0, 4, 16, 24, 32, 40
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x45, 0x06
_ALLOW, _NOTIFY, _ERRNO, _KILL = 0x7FFF0000, 0x7FC00000, 0x50000, 0x80000000
_SET_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 1, 8, 32
_SKIP = _ERRNO | 0  # the call is not made, and succeeds
_X32 = 0x40000000

Program = list[tuple[int, int, int, int]]  # operation, jump if true, jump if false, operand
_STEP = struct.Struct("HBBI")


@functools.cache
def held_call(number: int) -> str:
    _, column = _MACHINES[linux.MACHINE]
    held = _SUPERVISED | SHM | EXECS | _RENAMES
    return next(name for name, numbers in held.items() if numbers[column] == number)


def _answer(action: int) -> Program:
    return [(_RETURN, 0, 0, action)]


def _when(test: int, operand: int, then: Program) -> Program:
    return [(test, 0, len(then), operand), *then]


def _load(offset: int) -> Program:
    return [(_LOAD, 0, 0, offset)]


def _one_of(values: tuple[int, ...], then: Program, otherwise: Program) -> Program:
    program = []
    for value in values:
        program += _when(_IF_EQUAL, value, then)
    return program + otherwise


def _shm_rules() -> dict[str, Program]:
    """Hold what `sem_open`, `shm_open` and their unlinking could be, and as little else as flags can tell."""
    allow, hold = _answer(_ALLOW), _answer(_NOTIFY)
    by_flags = _when(_IF_ANY_BIT, os.O_DIRECTORY | os.O_PATH, allow)
    by_flags += _when(_IF_ANY_BIT, os.O_RDWR | os.O_NOFOLLOW, hold) + allow

    def with_no_folder(then: Program) -> Program:
        return _load(_FIRST) + _one_of((_AT_FDCWD,), then, allow)

    return {
        "open": _load(_SECOND) + by_flags,
        "openat": with_no_folder(_load(_THIRD) + by_flags),
        **dict.fromkeys(("link", "unlink"), hold),
        **dict.fromkeys(("linkat", "unlinkat"), with_no_folder(hold)),
    }


def _owner_rules() -> dict[str, Program]:
    """Root's programs expect to give files away. The sandbox has no other user, and a plan holds no owner."""
    allow, skip = _answer(_ALLOW), _answer(_SKIP)

    def only_to_itself(user: int, group: int) -> Program:
        by_group = _load(group) + _one_of((os.getegid(), _UNCHANGED), allow, skip)
        return _load(user) + _one_of((0, _UNCHANGED), by_group, skip)

    return {
        **dict.fromkeys(("chown", "lchown", "fchown"), only_to_itself(_SECOND, _THIRD)),
        "fchownat": only_to_itself(_THIRD, _FOURTH),
    }


def build(families: tuple[int, ...], *, shares_host: bool, watched: bool = False) -> bytes:
    """`families` may have sockets. `shares_host`: there are no namespaces around the process.

    With `watched`, or `shares_host`, the filter needs a listener.
    """
    if linux.MACHINE not in _MACHINES:
        raise OSError(0, f"there is no system call filter for {linux.MACHINE}")
    architecture, column = _MACHINES[linux.MACHINE]
    allow, refuse, absent = _answer(_ALLOW), _answer(_ERRNO | errno.EPERM), _answer(_ERRNO | errno.ENOSYS)
    no_namespaces = _load(_FIRST) + _when(_IF_ANY_BIT, linux.NEW_NAMESPACES, refuse) + allow
    requests = (_TIOCSTI, _TIOCLINUX, _FS_IOC_SETFLAGS, _FS_IOC_FSSETXATTR)
    rules = {
        **dict.fromkeys(_NEVER, refuse),
        **dict.fromkeys(_ABSENT, absent),
        "clone": no_namespaces,
        "unshare": no_namespaces,
        "ioctl": _load(_SECOND) + _one_of(requests, refuse, allow),
        "socket": _load(_FIRST) + _one_of(families, allow, _answer(_ERRNO | errno.EACCES)),
    }
    if shares_host:
        rules |= dict.fromkeys(_SHARED_IPC, refuse)
        rules |= dict.fromkeys(_ATTRIBUTES, _answer(_ERRNO | errno.ENOTSUP))
        rules |= dict.fromkeys(_SUPERVISED, _answer(_NOTIFY))
        rules |= _shm_rules()
        rules["prlimit64"] = _load(_FIRST) + _one_of((_THIS_PROCESS,), allow, refuse)
        # With no user namespace, nobody could read the calls of a process that has made itself undumpable.
        rules["prctl"] = _load(_FIRST) + _one_of((linux.PR_SET_DUMPABLE,), _answer(_SKIP), allow)
    elif os.geteuid() == 0:
        rules |= _owner_rules()
    if watched:
        rules |= dict.fromkeys(EXECS if shares_host else EXECS | _RENAMES, _answer(_NOTIFY))
    if AF_UNIX not in families:
        # One end of a datagram pair can still send to any path.
        socket_type = [*_load(_SECOND), (_AND, 0, 0, _SOCK_TYPE_MASK)]
        rules["socketpair"] = socket_type + _one_of((_SOCK_STREAM, _SOCK_SEQPACKET), allow, refuse)
    # A foreign architecture numbers its calls differently, and would pass every rule.
    skip_if_ours = [(_IF_EQUAL, 1, 0, architecture)]
    program = _load(_ARCHITECTURE) + skip_if_ours + _answer(_KILL)
    program += _load(_NUMBER) + _when(_IF_AT_LEAST, _X32, absent)
    numbers = (
        _NEVER | _ABSENT | _SHARED_IPC | _ATTRIBUTES | _SUPERVISED | SHM | EXECS | _RENAMES | _BY_ARGUMENT
    )
    for name, rule in rules.items():
        number = numbers[name][column]
        if number is not None:
            program += _when(_IF_EQUAL, number, rule)
    program += allow
    return b"".join(_STEP.pack(*step) for step in program)


def enforce(program: bytes, *, listen: bool = False) -> int:
    """With `listen`, returns the descriptor on which supervised calls arrive."""
    buffer = ctypes.create_string_buffer(program)
    linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
    header = struct.pack("HP", len(program) // _STEP.size, ctypes.addressof(buffer))
    flags = _NEW_LISTENER if listen else 0
    if listen and linux.kernel_is_at_least(5, 19):
        flags |= _WAIT_KILLABLE
    return linux.call("seccomp", _SET_FILTER, flags, header)
