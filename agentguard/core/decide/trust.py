"""A person's decision to trust the workspace's own policy."""

import os
from collections.abc import Callable

from agentguard.core.policy.beyond_default import beyond_default
from agentguard.core.policy.load import WORKSPACE_POLICY, merge, read_sources
from agentguard.core.policy.schema import is_preset
from agentguard.core.policy.trust import Trust, record_trust, trust_hash, trusted
from agentguard.core.review.diff import diff_bytes
from agentguard.core.session import Session
from agentguard.errors import Denied, Invalid


def trust(session: Session, agrees: Callable[[str], bool]) -> list[str]:
    """`agrees` is shown what the policy allows, or what changed in it. Returns its files."""
    path = os.path.join(session.path, WORKSPACE_POLICY)
    if not os.path.lexists(path):
        hint = "`agentguard init` writes one. A policy named with --policy needs no trust."
        raise Invalid("not_found", f"the workspace has no {WORKSPACE_POLICY}", hint)
    sources = read_sources(path)
    own = [source for source in sources if not is_preset(source.name)]
    texts = {os.path.relpath(source.name, session.path): source.text for source in own}
    earlier = trusted(session.state)
    if earlier is None or earlier.hash != trust_hash(sources):
        shown = _changes(earlier, texts) if earlier else _allowances(beyond_default(sources))
        if not agrees(shown):
            raise Denied("declined", "the policy is not trusted", "change it, and run this again.")
    session.log.append("policy_trusted", sync=True, by=session.approver_name, policy=merge(sources).hash)
    record_trust(session.state, trust_hash(sources), texts)
    return [source.name for source in own]


def _changes(earlier: Trust, texts: dict[str, str]) -> str:
    old, new = ({name: text.encode() for name, text in side.items()} for side in (earlier.texts, texts))
    diffs = (diff_bytes(name, old.get(name), new.get(name)) for name in old | new)
    return "Changed since it was last trusted:\n" + "".join(diffs)


def _allowances(lines: list[str]) -> str:
    if not lines:
        return f"{WORKSPACE_POLICY} allows nothing beyond the default preset.\n"
    return f"Beyond the default preset, {WORKSPACE_POLICY} allows:\n" + "".join(f"  {it}\n" for it in lines)
