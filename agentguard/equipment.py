"""Join the core with the tools and sandboxes that lie above it.

Each is imported on first use, since a call from the shell is mostly start-up.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from agentguard.core import git
from agentguard.core.backend import Backend, Proxy
from agentguard.core.policy.model import Policy
from agentguard.core.run.publish import Publication
from agentguard.core.session import Equipment, Session
from agentguard.errors import GuardError
from agentguard.tools.builtin import BUILT_IN
from agentguard.tools.registry import ToolRegistry
from agentguard.tools.tool import Tool

if TYPE_CHECKING:
    from socket import socket

    from agentguard.sandbox.local.read_only import ReadOnlyProject


def with_tools(custom: Iterable[Tool]) -> Equipment:
    toolbox = partial(_tools, ToolRegistry([*BUILT_IN, *custom]).list())
    return Equipment(toolbox, _backend, _untried_backend, _proxy, _salvage)


def _tools(given: list[Tool], policy: Policy, workspace: str) -> tuple[ToolRegistry, list[str]]:
    sources: list[str] = []
    if policy.tools.modules or policy.tools.folders:
        from agentguard.tools.discovery import discover

        given, sources = discover(policy, workspace, given)
    return ToolRegistry(given), sources


def _backend(policy: Policy, workspace: str, confined: bool) -> Backend:
    from agentguard.sandbox.backends import choose, unconfined

    return choose(policy, workspace) if confined else unconfined(policy)


def _untried_backend(policy: Policy) -> Backend:
    from agentguard.sandbox.backends import make

    return make(policy.sandbox.backend, policy)


def _proxy(*arguments: Any) -> Proxy:
    from agentguard.sandbox.network.proxy import make_proxy

    return make_proxy(*arguments)


def _salvage(session: Session) -> None:
    from agentguard.core.wrap.turns import salvage

    salvage(session)


@contextmanager
def publishing(
    session: Session, plan: str, listeners: Sequence["socket"], tell: Callable[[str], None]
) -> Iterator[None]:
    from agentguard.sandbox.local.launch import Launcher
    from agentguard.sandbox.network import ports

    target = Publication(session, plan, [listener.getsockname()[1] for listener in listeners], tell)
    with (
        closing(Launcher()) as launcher,
        ports.publishing(listeners, target.open_loopback, launcher.socket_in),
    ):
        yield


def read_only_project(session: Session, top: str, project: str, left_out: Sequence[str]) -> "ReadOnlyProject":
    from agentguard.sandbox.local.read_only import ReadOnlyProject

    def hidden() -> set[str]:
        with suppress(GuardError):  # while the policy cannot be read, the last one holds
            session.load()
        return session.workspace.hidden_under(project)

    def disguise() -> dict[str, str | None]:
        return git.disguise_under(session.workspace, project)

    common = [git.common_folder(checkout.folder) for checkout in git.checkouts(session.path)]
    return ReadOnlyProject(top, session.path, list(filter(os.path.isdir, common)), hidden, left_out, disguise)
