"""Landlock: a process gives up every file access but those granted."""

import os
import stat
import struct

from .linux import call

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_REFER, _TRUNCATE, _IOCTL_DEV, _RESOLVE_UNIX = 1 << 13, 1 << 14, 1 << 15, 1 << 16
_GIVE_VERSION, _PATH_BENEATH, _SIGNALS_AND_ABSTRACT_SOCKETS = 1, 1, 3

READ = _EXECUTE | _READ_FILE | _READ_DIR
LIST = _READ_DIR
DEVICE = _READ_FILE | _WRITE_FILE | _TRUNCATE | _IOCTL_DEV
ALL = -1
_OF_A_FILE = _EXECUTE | DEVICE | _RESOLVE_UNIX

# The first ABI that has each feature.
REFER_ABI = 2  # before it, every rename across folders fails
TRUNCATE_ABI = 3
SCOPE_ABI = 6
UNIX_ABI = 9  # connecting to a socket that has a path
_RIGHTS = {1: _REFER - 1, REFER_ABI: _REFER, TRUNCATE_ABI: _TRUNCATE, 5: _IOCTL_DEV, UNIX_ABI: _RESOLVE_UNIX}


def abi() -> int:
    """0 when the kernel has no Landlock, or has it switched off."""
    try:
        return call("landlock_create_ruleset", None, 0, _GIVE_VERSION)
    except OSError:
        return 0


class Ruleset:
    def __init__(self, version: int) -> None:
        self._handled = sum(rights for since, rights in _RIGHTS.items() if version >= since)
        scoped = _SIGNALS_AND_ABSTRACT_SOCKETS if version >= SCOPE_ABI else 0
        attributes = struct.pack("QQQ", self._handled, 0, scoped)
        self._fd = call("landlock_create_ruleset", attributes, len(attributes), 0)

    def grant(self, rights: int, *paths: str) -> None:
        for path in paths:
            try:
                fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            except (FileNotFoundError, PermissionError):
                continue
            try:
                self._grant(rights, fd, path)
            finally:
                os.close(fd)

    def grant_terminals(self, streams: list[int]) -> None:
        """A command opens its own again, as /dev/stdout."""
        for fd in filter(os.isatty, streams):
            self._grant(DEVICE, fd, "its terminal")

    def _grant(self, rights: int, fd: int, name: str) -> None:
        mode = os.fstat(fd).st_mode
        possible = ALL if stat.S_ISDIR(mode) else _OF_A_FILE
        rule = struct.pack("=Qi", rights & possible & self._handled, fd)
        if not stat.S_ISLNK(mode):
            call("landlock_add_rule", self._fd, _PATH_BENEATH, rule, 0, about=name)

    def enforce(self) -> None:
        call("landlock_restrict_self", self._fd, 0)
        os.close(self._fd)
