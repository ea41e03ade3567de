"""What a wrapped client's sandbox has of this host, for choosing what of a set-up can work there."""

import os
from functools import cached_property
from urllib.parse import urlsplit

from agentguard.base.state_home import state_home
from agentguard.base.storage import is_within
from agentguard.core.files import trace
from agentguard.core.files.credentials import holds
from agentguard.core.policy import always, credentials, hosts
from agentguard.core.policy.programs import trusted_path
from agentguard.core.session import Session
from agentguard.sandbox.hostenv.toolchains import Grants, find_grants

_NO_FILES = ("/proc", "/sys", "/dev")


class SandboxSight:
    def __init__(self, session: Session) -> None:
        self._session, self._policy = session, session.policy
        self._rules = session.workspace.rules_from("/")
        self.workspace = session.path
        self.variables = self._policy.sandbox.env

    def hides(self, path: str, content: bytes | None = None) -> bool:
        trail, workspace = trace(path), self._session.workspace
        if trail.real is None or any(is_within(trail.real, it) for it in (state_home(), *_NO_FILES)):
            return True
        if is_within(trail.real, self.workspace):
            inner = trail.real[len(self.workspace) + 1 :]
            if workspace.is_hidden(inner, content is None) or ".git" in inner.split("/"):
                return True
        elif any(is_within(link, self.workspace) for link in trail.links):
            return True  # a link in the workspace must not choose what is opened
        return any(self._is_hidden_name(name[1:], content) for name in {path, trail.real, *trail.links})

    def is_projects(self, path: str) -> bool:
        trail = trace(path)
        return any(is_within(step, self.workspace) for step in (trail.real or path, *trail.links))

    def _is_hidden_name(self, path: str, content: bytes | None) -> bool:
        if self._rules.matches(path, content is None):
            return True
        kind = credentials.suspect(path)
        return bool(kind and content and holds(kind, content))

    @cached_property
    def _grants(self) -> Grants:
        return find_grants(self.workspace, trusted_path(self.workspace), [], self._policy.sandbox.read)

    def reads(self, path: str) -> bool:
        real = os.path.realpath(path)
        if any(is_within(real, secret) for secret in self._grants.secret):
            return False
        is_granted = any(is_within(real, folder) for folder in self._grants.read)
        return is_granted or self._session.workspace.commands_may_read(real)

    @cached_property
    def hosts(self) -> tuple[str, ...]:
        if self._policy.approvals.network == "deny":
            return ()
        return (*self._policy.network.allow, *always.hosts(self._session.state, self._policy))

    def reaches(self, url: str) -> bool:
        parts = urlsplit(url)
        if not (place := hosts.parse(parts.netloc)):
            return False
        host, port = place[0], place[1] or (443 if parts.scheme == "https" else 80)
        is_opened = host in ("localhost", "127.0.0.1") and port in self._policy.network.host_ports
        return is_opened or hosts.listing(self.hosts, host, port) is not None
