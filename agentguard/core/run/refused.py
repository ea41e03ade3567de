"""The hosts that programs were lately refused in this workspace, and a person's answer to them."""

import time
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from agentguard.base.display import visible_line
from agentguard.base.storage import load_if_sound, locked, save
from agentguard.core.log.redact import redact_value
from agentguard.core.policy import always, hosts
from agentguard.core.session import Session
from agentguard.errors import Denied, Invalid
from agentguard.results import RefusedHost

_MOST_KEPT, _LONGEST_PROGRAM = 20, 80
_SHOWN_SECONDS = 24 * 3600


class _Refusal(Struct, frozen=True):
    seconds: float
    refused: RefusedHost


class _Refusals(Struct, frozen=True):
    latest: list[_Refusal] = []  # oldest first


def _recent(state: str) -> list[_Refusal]:
    stored = load_if_sound(f"{state}/refused.json", _Refusals) or _Refusals()
    return [it for it in stored.latest if time.time() - it.seconds < _SHOWN_SECONDS]


def note(session: Session, host: str, program: Callable[[], list[str]]) -> None:
    """The program is looked for only the first time, since that is slow and it may try without pause."""
    refused = RefusedHost(host, session.plan.name, program="", barred=always.why_barred(session.policy, host))
    if any(replace(it.refused, program="") == refused for it in _recent(session.state)):
        return
    words = " ".join(redact_value(program(), session.log.masker)).strip()
    refused = replace(refused, program=words[:_LONGEST_PROGRAM] + "..." * (len(words) > _LONGEST_PROGRAM))
    with locked(f"{session.state}/always.lock"):
        others = [
            it for it in _recent(session.state) if (it.refused.host, it.refused.plan) != (host, refused.plan)
        ]
        latest = [*others, _Refusal(time.time(), refused)]
        save(f"{session.state}/refused.json", _Refusals(latest[-_MOST_KEPT:]))


def refused_hosts(session: Session) -> list[RefusedHost]:
    """Without those that the policy has come to list."""
    found = (it.refused for it in _recent(session.state))
    return [it for it in found if it.barred or not hosts.covers(session.policy.network.allow, it.host)]


def dismiss(session: Session, host: str) -> None:
    """Until it is refused again."""
    with locked(f"{session.state}/always.lock"):
        rest = [it for it in _recent(session.state) if not hosts.covers([host], it.refused.host)]
        save(f"{session.state}/refused.json", _Refusals(rest))


def allow(session: Session, text: str) -> None:
    """Every run looks at the saved hosts for each connection, and holds them to its own policy."""
    if not (host := hosts.spelling(text)):
        message = f'"{visible_line(text[:80])}" is not a host'
        raise Invalid("invalid_arguments", message, "give HOST or HOST:PORT, with no scheme or wildcard.")
    if why := always.why_barred(session.policy, host):
        raise Denied("command_denied", f"{host}: {why}", "`agentguard policy show` has the policy's files.")
    session.change_always(always.Saved(hosts=[host]))
    dismiss(session, host)
