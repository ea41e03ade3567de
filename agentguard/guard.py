"""What a host program holds: an agent's calls on one side, the person's decisions on the other."""

import os
import threading
from collections.abc import Callable, Iterable
from functools import cache
from types import TracebackType
from typing import Any, Self

from agentguard.core import decisions as host
from agentguard.core.apply import recover
from agentguard.core.call import Approver, Call
from agentguard.core.context import Context
from agentguard.core.plan.parts import git_role
from agentguard.core.record import as_guard_error, error_result
from agentguard.core.session import Session
from agentguard.errors import GuardError
from agentguard.results import Plan, Result
from agentguard.tools.command import run_command
from agentguard.tools.files import FILE_TOOLS
from agentguard.tools.plan import discard_changes, show_plan, submit_plan
from agentguard.tools.tool import Tool

_BUILT_IN = (*FILE_TOOLS, run_command, show_plan, discard_changes, submit_plan)


class Guard:
    """An agent's tools over one workspace. Safe to share between threads.

    `approver` returns True, False, or None when nobody answered.
    """

    def __init__(
        self,
        workspace: str | os.PathLike[str],
        policy: str | os.PathLike[str] | None = None,
        plan: str = "default",
        approver: Approver | None = None,
        *,
        tools: Iterable[Tool] = (),
    ) -> None:
        self._session = Session(workspace, os.fspath(policy) if policy else None, plan, [*_BUILT_IN, *tools])
        self._approver = approver

    def call(
        self,
        tool: str,
        arguments: dict[str, Any] | None = None,
        *,
        approver: Approver | None = None,
        cancel: threading.Event | None = None,
    ) -> Result:
        """Run one tool. A refusal is a result, never an exception. Setting `cancel` ends a command."""
        session = self._session
        try:
            try:
                context = Context(session_of(self), tool, session.masker(), cancel)
            except GuardError as error:
                facts = {"status": error.status, "error": error_result(error).to_dict()["error"]}
                call = os.urandom(6).hex()
                session.record("tool_requested", call=call, tool=tool, arguments=arguments)
                session.record("tool_completed", call=call, tool=tool, **facts)
                raise
            session.record("tool_requested", call=context.call, tool=tool, arguments=arguments)
            return Call(context, None if session.rehearsing else approver or self._approver).run(arguments)
        except (GuardError, OSError) as error:
            return error_result(as_guard_error(error))

    def tools(self) -> list[Tool]:
        """The tools that the policy exposes."""
        session = session_of(self)
        return session.registry.exposed(session.policy)

    def status(self) -> Plan | None:
        """The whole plan, or None when it is empty."""
        return host.status(session_of(self))

    def diff(self, *, patch: bool = False) -> str:
        """The review: a summary with the digest, then every change. With `patch`, text for `git apply`."""
        session = session_of(self)
        if patch:
            from agentguard.core.review.patch import patch as make_patch

            files = [it for it in sorted(session.plan.state().staged.values()) if not git_role(it)]
            return make_patch(files, session.workspace.blobs).decode(errors="surrogateescape")
        from agentguard.core.review.summary import render

        review = host.review(session)
        return "" if review.empty else render(review)

    def approve(self, digest: str, *, only: str | Iterable[str] = ()) -> Result:
        """Apply the plan that has this digest, and run its actions; or apply only the matching paths."""
        return host.approve(self._session, digest, matcher(self._session, only))

    def reject(self, message: str = "", *, only: str | Iterable[str] = ()) -> Result:
        """Drop the plan, or the matching paths. The agent is told, with `message`."""
        return host.reject(self._session, message, matcher(self._session, only))

    def restore(self) -> Result:
        """Bring back what was last rejected."""
        return host.restore(self._session)

    def refresh(self) -> Result:
        """Merge the person's changes into the plan."""
        return host.refresh(self._session)

    def export(self, folder: str | os.PathLike[str]) -> Result:
        """Write the workspace as the plan would leave it into a new folder."""
        return host.export(self._session, folder)

    def undo(self, *, redo: bool = False) -> Result:
        """Take back the last apply; with `redo`, the last undo."""
        return host.undo(self._session, redo)

    def close(self) -> None:
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()


def session_of(guard: Guard) -> Session:
    """For agentguard's own front ends. Raises a GuardError while the policy is broken or not trusted."""
    session = guard._session
    try:
        session.load()
        recover(session)
    except OSError as error:
        raise as_guard_error(error) from None
    return session


def matcher(session: Session, only: str | Iterable[str]) -> Callable[[str], bool] | None:
    if only == ():
        return None

    @cache  # made on first use: the plan is locked by then, and a bad pattern comes back as a result
    def selects() -> Callable[[str], bool]:
        from agentguard.core.plan.selection import selection

        return selection([only] if isinstance(only, str) else list(only), session.plan.state().staged)

    return lambda path: selects()(path)
