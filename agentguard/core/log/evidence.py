"""Large fields of events, kept beside the log and named by their hash."""

import os
import re
from hashlib import file_digest, sha256
from typing import Any

from agentguard.base.storage import write_atomic
from agentguard.core.log.chain import decode

FOLDER = "evidence"


def _path(folder: str, name: object) -> str:
    # The name comes from a log, which may be anyone's.
    if not isinstance(name, str) or not re.fullmatch(r"[0-9a-f]{64}", name):
        raise ValueError("its name is not a hash")
    return os.path.join(folder, FOLDER, name + ".json")


def store(folder: str, data: bytes) -> str:
    """Synced, or a power cut could keep the line and lose its evidence."""
    name = sha256(data).hexdigest()
    path = _path(folder, name)
    if not os.path.exists(path):
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        write_atomic(path, data, sync=True)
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
