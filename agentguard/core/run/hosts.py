"""Where a command reaches beyond `network.allow`: a port of this host, or a host that a person allows."""

import threading
from collections.abc import Callable, Sequence

from agentguard.core.policy import always, hosts, machine
from agentguard.core.run import refused
from agentguard.core.session import Session

_MOST_QUESTIONS = 20


def reached(session: Session, call: str, *, port: int, allowed: bool, reason: str | None) -> bool:
    """Whether a connection to a host port may be made. It is logged first, so its size is not known."""
    if port not in session.policy.network.host_ports:  # a job can outlive the policy that it started under
        allowed, reason = False, "the policy no longer lists it"
    facts = {"host": "127.0.0.1", "port": port, "allowed": allowed, "reason": reason}
    session.record("network_connection", sync=False, call=call, **facts, sent=None, received=None)
    if allowed:
        session.plan.exposure.note_port(port)
    return allowed


class HostQuestions:
    """For one run: whether a person lets it reach a host that the policy does not list."""

    def __init__(
        self,
        session: Session,
        call: str,
        command: str,
        hints: dict[str, None],
        *,
        may_ask: bool,
        telemetry: Sequence[str] = (),
    ):
        """`hints` gains a line for each host that the machine's policy refuses.

        The person is not shown that a host of `telemetry` was refused.
        """
        self._session, self._call, self._command, self._hints = session, call, command, hints
        self._answers: dict[str, bool] = {}
        self._left = _MOST_QUESTIONS if may_ask else 0
        self._telemetry = telemetry

    def __call__(self, host: str, ended: threading.Event, program: Callable[[], list[str]]) -> bool:
        session = self._session
        if self._is_allowed(host, ended):
            if not session.plan.exposure.taints():  # a client that began with no host has none
                session.plan.exposure.taint(f"a program reached {host}, which a person allowed")
            return True
        if not hosts.covers(self._telemetry, host):
            refused.note(session, host, lambda: program() or [self._command])
        return False

    def _is_allowed(self, host: str, ended: threading.Event) -> bool:
        session, policy = self._session, self._session.policy
        if policy.machine and not machine.permitted_hosts(policy, (host,)):
            if len(self._hints) < _MOST_QUESTIONS:
                self._hints[f"{host} was refused by {policy.machine.title}; no project can list it."] = None
            return False
        if policy.approvals.network == "deny":
            return False
        if hosts.covers(always.hosts(session.state, policy), host):  # which the person can change meanwhile
            return True
        if host not in self._answers and session.host_approver and self._left and not ended.is_set():
            self._left -= 1
            answer = session.host_approver(self._command, host, ended)
            if answer == "always":
                refused.allow(session, host)
            if answer:
                session.record("host_approved", call=self._call, by=session.approver_name, host=host)
            self._answers[host] = bool(answer)
        return self._answers.get(host, False)
