"""The hash that a person accepted for the workspace's own policy."""

import json
import os

from agentguard.core.storage import write_atomic


def trusted_hash(state: str) -> str | None:
    """A record that is missing, damaged or of another version trusts nothing."""
    try:
        with open(os.path.join(state, "trust.json"), "rb") as file:
            record = json.load(file)
        return str(record["hash"]) if record["v"] == 1 else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def record_trust(state: str, digest: str) -> None:
    write_atomic(os.path.join(state, "trust.json"), json.dumps({"v": 1, "hash": digest}).encode())
