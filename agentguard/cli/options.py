"""Which workspace, policy and plan a command works on. This is click's `ctx.obj`."""

import os
import shlex
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

from agentguard.base.state_home import state_home
from agentguard.base.storage import real_workspace
from agentguard.cli.caller import Caller
from agentguard.core.state import state_folder
from agentguard.results import ClientInfo

if TYPE_CHECKING:
    from agentguard.guard import Guard


class Options:
    def __init__(
        self,
        workspace: str | None,
        policy: str | None,
        plan: str | None,
        *,
        prompts: bool = True,
        caller: Caller | None = None,
    ) -> None:
        self._workspace = workspace
        self.caller = caller
        self.policy = policy or None
        self.plan = plan or "default"
        self.plan_was_named = bool(plan)
        self.below = "."  # where the person stands, in a workspace that was found above
        self.is_persons = False  # not a command that an agent may be running
        self.guards: list[Guard] = []
        self.prompts = prompts  # false in the wrappers: the agent may be the one at the terminal

    @property
    def workspace(self) -> str:
        """Checked on use, so that `--help` works anywhere and `call` can report the fault as JSON."""
        return real_workspace(self._workspace or ".")

    def look_upwards(self) -> None:
        """For a person who stands in a subfolder. An agent's tools never do: that would widen their reach."""
        from agentguard.cli.subfolder import project_of

        if not self._workspace and (found := project_of(self.workspace)) != self.workspace:
            self._workspace, self.below = found, os.path.relpath(self.workspace, found)

    def path(self, typed: str) -> str:
        """A path as the person typed it where they stand, from the workspace's top."""
        from agentguard.cli.subfolder import path_from_top

        return path_from_top(typed, self.below, self.workspace)

    def patterns(self, typed: Iterable[str]) -> tuple[str, ...]:
        """The same for patterns."""
        from agentguard.cli.subfolder import pattern_from_top

        return tuple(pattern_from_top(pattern, self.below, self.workspace) for pattern in typed)

    def state(self) -> str:
        return state_folder(self.workspace)

    def flags_for(self, plan: str) -> list[str]:
        """Those that select this workspace and policy, and that plan."""
        flags = ["-C", self.workspace, "--plan", plan]
        if policy := self.policy:
            flags += ["--policy", os.path.abspath(policy) if os.path.isfile(policy) else policy]
        return flags

    def command_for(self, plan: str) -> str:
        """The start of a command that finds this plan from any terminal, whatever our own environment was."""
        command = shlex.join(["agentguard", *self.flags_for(plan)])
        return f"AGENTGUARD_STATE_DIR={shlex.quote(state_home())} {command}"

    def guard(self, **keywords: Any) -> "Guard":
        """A guard that is closed when the command ends."""
        from agentguard.cli.terminal.output import at_terminal
        from agentguard.guard import Guard

        guard = Guard(self._workspace or ".", **{"policy": self.policy, "plan": self.plan, **keywords})
        guard.name_client(ClientInfo(via="cli"))
        if self.prompts and at_terminal():
            from agentguard.cli.terminal.prompts import ask_about_host

            guard.ask_about_hosts(ask_about_host)
        click.get_current_context().call_on_close(guard.close)
        self.guards.append(guard)
        for line in guard.take_interruptions() if self.is_persons else ():
            click.echo(f"note: {line}", err=True)
        return guard
