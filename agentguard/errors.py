"""Refusals and failures. Each says what happened, why, and what works instead."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar, Literal

Status = Literal["ok", "pending", "denied", "invalid", "conflict", "failed"]

_EXIT_STATUS = {"ok": 0, "pending": 0, "failed": 1, "denied": 2, "invalid": 2, "conflict": 4}
SHORTAGES = {errno.ENOMEM: "-v", errno.EMFILE: "-n", errno.ENFILE: "-n"}  # each with its flag of `ulimit`
_NO_ROOM_TO_LOAD = (
    *("failed to map segment", "cannot map zero-fill pages", "cannot allocate memory"),
    *("without exception set", "without setting an exception"),  # no room for the MemoryError itself
)
_RESERVE = [bytes(2 << 20)]  # address space, never touched, that is given up to report a shortage


def exit_status(status: Status, code: str | None = None) -> int:
    return 3 if code == "outside_workspace" else _EXIT_STATUS[status]


class GuardError(Exception):
    """Raised inside; `Guard.call` turns it into a result.

    `content` is text from a file or a command that goes with the message. It is kept apart so that it
    can be framed as untrusted.
    """

    status: ClassVar[Status] = "failed"

    def __init__(self, code: str, message: str, hint: str = "", *, content: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.hint = hint
        self.content = content

    def __str__(self) -> str:
        return f"{self.status}: {self.message}" + (f"\nhint: {self.hint}" if self.hint else "")


class Denied(GuardError):
    """The policy, a limit or a person said no."""

    status = "denied"


class Invalid(GuardError):
    """The request, or the policy, is malformed."""

    status = "invalid"


class Conflict(GuardError):
    """Something changed since it was read or reviewed."""

    status = "conflict"


class Failed(GuardError):
    """An allowed, well-formed request could not be carried out."""


class ToolConfigurationError(ValueError):
    """A custom tool is defined wrongly."""


@contextmanager
def shortage_as_os_error() -> Iterator[None]:
    """Python has other exceptions for some of what the system runs out of."""
    try:
        yield
    except (MemoryError, RuntimeError, ImportError, SystemError) as error:
        _RESERVE.clear()
        said = str(error).lower()
        if isinstance(error, MemoryError) or any(words in said for words in _NO_ROOM_TO_LOAD):
            raise OSError(errno.ENOMEM, "out of memory") from None
        if "start new thread" in said:
            raise OSError(errno.ENOMEM, "no thread can start: out of memory, or too many processes") from None
        if "too many open files" in said:
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE)) from None
        raise


def from_os_error(error: OSError, path: str = "") -> Failed:
    name = path or error.filename
    cause = error.strerror or str(error)
    if flag := SHORTAGES.get(error.errno or 0):
        return Failed(
            "io_error", cause, f"end other programs or raise the limit (`ulimit {flag}`), and try again."
        )
    if error.errno in (errno.ENOSPC, errno.EDQUOT) and isinstance(name, str) and os.path.isabs(name):
        message = f"{name}: {cause}: the disk that is mounted at {mount_point(name)} has no room"
        hint = (
            "free some space there, and try again. If that is the state folder's disk, `agentguard gc` shows"
            " what takes the space, and AGENTGUARD_STATE_DIR names another place."
        )
        return Failed("io_error", message, hint)
    hint = "check permissions and free space in the workspace and the state folder, then try again."
    if name:
        hint = "check that path, its permissions and the free space there, then try again."
    return Failed("io_error", f"{name}: {cause}" if name else cause, hint)


def mount_point(path: str) -> str:
    path = os.path.abspath(path)
    while path != "/" and not os.path.ismount(path):
        path = os.path.dirname(path)
    return path
