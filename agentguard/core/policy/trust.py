"""What a person accepted as a workspace's own policy. A cloned repository can bring any."""

from collections.abc import Callable, Iterable

import msgspec

from agentguard.base.storage import load_if_sound, save
from agentguard.core.policy.load import WORKSPACE_POLICY, hash_of
from agentguard.core.policy.model import Source
from agentguard.core.policy.schema import is_preset
from agentguard.core.state import existing_state
from agentguard.errors import Denied


class Trust(msgspec.Struct):
    hash: str
    texts: dict[str, str] = {}  # by file, to show what changes; the first release kept none


def trusted(state: str) -> Trust | None:
    return load_if_sound(f"{state}/trust.json", Trust)


def record_trust(state: str, digest: str, texts: dict[str, str] | None = None) -> None:
    save(f"{state}/trust.json", Trust(digest, texts or {}))


def trust_hash(sources: list[Source]) -> str:
    """Presets are left out: an upgrade of agentguard is not a change to the workspace's policy."""
    return hash_of(source for source in sources if not is_preset(source.name))


def require_trust(sources: list[Source], state: str, worktrees: Callable[[], Iterable[str]]) -> None:
    """In this workspace, or in the same folder of another worktree."""
    wanted, own = trust_hash(sources), trusted(state)
    if own and own.hash == wanted:
        return
    for other in filter(None, map(existing_state, worktrees())):
        if (shared := trusted(other)) and shared.hash == wanted:
            record_trust(state, shared.hash, shared.texts)  # that worktree may move on, or be removed
            return
    changed = "has changed since it was trusted, or a file that it extends has"
    message = f"the workspace's {WORKSPACE_POLICY} {changed if own else 'is not trusted'}"
    hint = "a person reads it and runs `agentguard policy trust`, or names another with --policy."
    raise Denied("untrusted_policy", message, hint)
