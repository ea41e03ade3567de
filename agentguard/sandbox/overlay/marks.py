"""How an overlay's layers say that something is gone."""

import os
import stat

_OPAQUE = "user.overlay.opaque"


def make_whiteout(path: str) -> None:
    os.mknod(path, stat.S_IFCHR, 0)


def can_hold_layers(probe: str) -> bool:
    """Of the file system on which the new folder `probe` is made."""
    os.mkdir(probe, 0o700)
    try:
        make_opaque(probe)
        make_whiteout(f"{probe}/whiteout")
    except OSError:
        return False
    return True


def is_whiteout(status: os.stat_result) -> bool:
    return stat.S_ISCHR(status.st_mode) and not status.st_rdev


def make_opaque(folder: str) -> None:
    """The folder no longer shows what the layers beneath have in it."""
    os.setxattr(folder, _OPAQUE, b"y", follow_symlinks=False)


def make_transparent(folder: str) -> None:
    if is_opaque(folder):
        os.removexattr(folder, _OPAQUE, follow_symlinks=False)


def is_opaque(folder: str | int) -> bool:
    held_open = isinstance(folder, int)
    marks = os.listxattr(folder, follow_symlinks=held_open)
    return _OPAQUE in marks and os.getxattr(folder, _OPAQUE) == b"y"
