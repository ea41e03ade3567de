"""Which workspace, policy and plan a command works on. This is click's `ctx.obj`."""

from typing import TYPE_CHECKING, Any

import click

from agentguard.core.storage import real_workspace, state_folder

if TYPE_CHECKING:
    from agentguard.guard import Guard


class Options:
    def __init__(
        self, workspace: str | None, policy: str | None, plan: str | None, *, prompts: bool = True
    ) -> None:
        self._workspace = workspace or "."
        self.policy = policy or None
        self.plan = plan or "default"
        self.plan_was_named = bool(plan)
        self.prompts = prompts  # false in the wrappers: the agent may be the one at the terminal

    @property
    def workspace(self) -> str:
        """Checked on use, so that `--help` works anywhere and `call` can report the fault as JSON."""
        return real_workspace(self._workspace)

    def state(self) -> str:
        return state_folder(self.workspace)

    def guard(self, **keywords: Any) -> "Guard":
        """A guard that is closed when the command ends."""
        from agentguard.guard import Guard

        guard = Guard(self.workspace, **{"policy": self.policy, "plan": self.plan, **keywords})
        click.get_current_context().call_on_close(guard.close)
        return guard
