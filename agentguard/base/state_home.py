"""Where state is kept. This imports next to nothing, so a wrapper can find its server at once."""

import hashlib
import os


def state_home() -> str:
    named = os.environ.get("AGENTGUARD_STATE_DIR")
    xdg = os.environ.get("XDG_STATE_HOME", "")
    default = os.path.join(xdg if os.path.isabs(xdg) else "~/.local/state", "agentguard")
    return os.path.realpath(os.path.expanduser(named or default))


def named_after(workspace: str) -> str:
    name = os.path.basename(workspace)[:40]
    label = "".join(char if char.isascii() and (char.isalnum() or char == "-") else "_" for char in name)
    return f"{state_home()}/{label}-{hashlib.sha256(os.fsencode(workspace)).hexdigest()[:16]}"
