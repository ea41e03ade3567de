"""Large fields of events, kept beside the log and named by their hash."""

import os
import re
from contextlib import suppress
from hashlib import file_digest, sha256
from typing import Any

from agentguard.audit.chain import decode

FOLDER = "evidence"


def _path(folder: str, name: object) -> str:
    # The name comes from a log, which may be anyone's.
    if not isinstance(name, str) or not re.fullmatch(r"[0-9a-f]{64}", name):
        raise ValueError("its name is not a hash")
    return os.path.join(folder, FOLDER, name + ".json")


def sync_folder(folder: str) -> None:
    fd = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def store(folder: str, data: bytes) -> str:
    """Call with the log's lock held. Synced, or a power cut could keep the line and lose its evidence."""
    name = sha256(data).hexdigest()
    path = _path(folder, name)
    if os.path.exists(path):
        return name
    home = os.path.dirname(path)
    os.makedirs(home, 0o700, exist_ok=True)
    partial = os.path.join(home, "partial")
    try:
        with open(partial, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    except OSError:
        with suppress(OSError):
            os.unlink(partial)
        raise
    sync_folder(home)
    return name


def load(folder: str, name: object) -> Any:
    """Raises OSError or ValueError for evidence that is missing or altered."""
    with open(_path(folder, name), "rb") as file:
        data = file.read()
    if sha256(data).hexdigest() != name:
        raise ValueError("it was altered")
    return decode(data)


def fault(folder: str, name: object) -> str | None:
    """Why this evidence does not stand, if it does not."""
    try:
        with open(_path(folder, name), "rb") as file:
            return None if file_digest(file, "sha256").hexdigest() == name else "it was altered"
    except OSError as error:
        return "it is missing" if isinstance(error, FileNotFoundError) else error.strerror
    except ValueError as error:
        return str(error)
