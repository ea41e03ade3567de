"""Log what a client sends out, and keep what was refused for the person, whose terminal the client holds."""

from collections import Counter
from typing import Any

from agentguard.base.display import count, some
from agentguard.core.backend import Proxy
from agentguard.core.run.hosts import HostQuestions
from agentguard.core.wrap.given import Program
from agentguard.core.wrap.models import Models
from agentguard.core.wrap.turns import Turns

_MOST_SHOWN, _MOST_HOSTS = 5, 1000


class Traffic:
    def __init__(self, turns: Turns) -> None:
        self._turns = turns
        self._requests: Counter[str] = Counter()
        self._other_requests = 0
        self._hosts: dict[str, str] = {}  # each with why it was not reached

    def proxy(self, program: Program, models: Models) -> Proxy:
        """The hosts that a person has saved are not on its list: they are looked up for each connection."""
        context = self._turns.context
        session, policy = context.session, context.session.policy
        allow = policy.network.allow if policy.approvals.network != "deny" else ()
        ask = HostQuestions(
            session, context.call, program.command, {}, may_ask=False, telemetry=program.telemetry
        )
        return session.equipment.proxy(allow, self.connection, ask, models)

    def connection(self, **facts: Any) -> None:
        self._record("network_connection", facts)
        authority = f"{facts['host']}:{facts['port']}"
        if facts["allowed"]:
            self._hosts.pop(authority.removesuffix(":443"), None)
        elif facts["host"] and len(self._hosts) < _MOST_HOSTS:
            why = (facts["reason"] or "the client had ended").removeprefix(f"{authority}: ")
            self._hosts[authority.removesuffix(":443")] = why

    def request(self, **facts: Any) -> None:
        self._record("model_request", facts)
        if facts["allowed"]:
            return
        refusal = f"{facts['route']}: {facts['reason']}"
        if refusal in self._requests or len(self._requests) < _MOST_SHOWN:
            self._requests[refusal] += 1
        else:
            self._other_requests += 1

    def _record(self, event: str, facts: dict[str, Any]) -> None:
        context = self._turns.context
        context.session.record(event, call=context.call, **facts)

    def refusals(self) -> list[str]:
        lines = [
            f"Refused {count(times, 'request')} to the model's server, {refusal}."
            for refusal, times in self._requests.items()
        ]
        if self._other_requests:
            others = count(self._other_requests, "other request")
            lines.append(f"Refused {others}: see `agentguard audit show --status denied`.")
        for why, _ in Counter(self._hosts.values()).most_common(_MOST_SHOWN):
            hosts = sorted(host for host in self._hosts if self._hosts[host] == why)
            lines.append(f"Not reached: {some(hosts, _MOST_SHOWN)} ({why}).")
        return [self._turns.context.masker.mask(line) for line in lines]
