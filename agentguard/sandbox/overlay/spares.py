"""A command's new files, set aside under their hashes. The plan's layer takes them in place of copies."""

import os
from collections.abc import Mapping
from contextlib import suppress

from agentguard.base.storage import remove_tree

_SLACK = 1 << 16  # for a file's last block, and those that list the others


class Spares:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def keep(self, hashes: Mapping[str, str]) -> None:
        """By where each file lies. No command runs meanwhile, and no link leads to one."""
        os.makedirs(self._folder, 0o700, exist_ok=True)
        for source, hash in hashes.items():
            with suppress(OSError):
                if _is_only_content(source):
                    os.rename(source, f"{self._folder}/{hash}")

    def place(self, hash: str, where: str, mode: int) -> bool:
        """False if there is none with that content."""
        try:
            os.rename(f"{self._folder}/{hash}", where)
        except FileNotFoundError:
            return False
        os.chmod(where, mode)
        os.utime(where)
        return True

    def clear(self) -> None:
        remove_tree(self._folder)


def _is_only_content(path: str) -> bool:
    """A plan holds no attributes, and its limits count no blocks that were reserved past a file's end."""
    status = os.lstat(path)
    has_attributes = any(name.startswith(("user.", "system.")) for name in os.listxattr(path))
    return not has_attributes and status.st_blocks * 512 <= status.st_size + _SLACK
