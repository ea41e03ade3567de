"""A command's new files, set aside in the store. A plan's layer takes them in place of copies."""

import os
from contextlib import suppress

from agentguard.core.files import Blobs

_SLACK = 1 << 16  # for a file's last block, and those that list the others


def keep(blobs: Blobs, hash: str, source: str) -> None:
    """No command runs meanwhile, and no link leads to `source`."""
    with suppress(OSError):
        if _is_only_content(source):
            os.rename(source, blobs.spare(hash))


def place(blobs: Blobs, hash: str, where: str, mode: int) -> bool:
    """False if there is none with that content."""
    try:
        os.rename(blobs.spare(hash), where)
    except FileNotFoundError:
        return False
    os.chmod(where, mode)
    os.utime(where)
    return True


def _is_only_content(path: str) -> bool:
    """A plan holds no attributes, and its limits count no blocks that were reserved past a file's end."""
    status = os.lstat(path)
    has_attributes = any(name.startswith(("user.", "system.")) for name in os.listxattr(path))
    return not has_attributes and status.st_blocks * 512 <= status.st_size + _SLACK
