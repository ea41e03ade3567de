"""Hints for a command that may have failed for want of a hidden file."""

import os

from agentguard.base.display import some
from agentguard.core import git
from agentguard.core.backend import Outcome
from agentguard.core.files import View, parent, parents
from agentguard.core.policy.script import Script
from agentguard.core.run.run import Run

_STUBBED = (
    "that object is a hidden file's, and commands get a stub in its place. The repository is not damaged."
    " Leave checking, cloning or pushing that part of the history to the person."
)


def hidden_hints(view: View, run: Run, outcome: Outcome) -> list[str]:
    if not outcome.exit_code:
        return []
    hints = [_STUBBED] if git.withheld_in(view, outcome.complaints) else []
    if git.stubs_among(view, {path: effect.entry for path, effect in outcome.effects.items()}):
        hints.append("git takes a stub that it has just written for an edit. Run the rest in a new call.")
    hints += [
        f"{path} is hidden, and commands get a copy without its credentials. Leave what needs those to the"
        " person. Run a git command that would change the file by itself, with no other program."
        for path in view.workspace.stand_ins()
        if os.fsencode(os.path.basename(path)) in outcome.stderr + outcome.stdout
    ]
    missed = (it for it in view.workspace.last_hidden() if _may_have_missed(it, run.script, outcome))
    if paths := sorted(it for it in missed if not (run.layers.stat(it) or it in outcome.effects)):
        own = " A command can write its own there, such as a copy of .env.example." * run.script.shell
        hints.append(f"the person's {some(paths)} is hidden, so the command ran without it.{own}")
    return hints


def _may_have_missed(path: str, script: Script, outcome: Outcome) -> bool:
    """The error names it; or it holds variables, in or above the command's folder or in one that is named."""
    name = os.path.basename(path)
    if os.fsencode(name) in outcome.complaints:
        return True
    if script.read_only or outcome.stopped or not name.startswith(".env"):
        return False
    folders = {up for stage in script.stages for up in ("", stage.cwd, *parents(stage.cwd))}
    return parent(path) in folders or parent(path) in script.text
