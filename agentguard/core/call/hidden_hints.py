"""Hints for a command that may have failed for want of a hidden file."""

import os

from agentguard.base.display import some
from agentguard.core import git
from agentguard.core.backend import Outcome
from agentguard.core.files import View, parent, parents
from agentguard.core.run.run import Run

_STUBBED = (
    "that object is a hidden file's, and commands get a stub in its place. The repository is not damaged."
    " Leave checking, cloning or pushing that part of the history to the person."
)


def hidden_hints(view: View, run: Run, outcome: Outcome, *, only_read: bool) -> list[str]:
    if not outcome.exit_code:
        return []
    hints = [_STUBBED] if git.withheld_in(view, outcome.stderr) else []
    if git.stubs_among(view, {path: effect.entry for path, effect in outcome.effects.items()}):
        hints.append("git takes a stub that it has just written for an edit. Run the rest in a new call.")
    hints += [
        f"{path} is hidden, and commands get a copy without its credentials. Leave what needs those to the"
        " person. Run a git command that would change the file by itself, with no other program."
        for path in view.workspace.stand_ins()
        if os.fsencode(os.path.basename(path)) in outcome.stderr + outcome.stdout
    ]
    could_need_one = not (only_read or outcome.stopped) or b".env" in outcome.stderr
    if could_need_one and (paths := _missing_variables(view, run, outcome)):
        own = "; or write your own there with a command, such as a copy of .env.example" * run.script.shell
        hints.append(
            f"the person's {some(paths)} is hidden, so the command ran without it."
            f" If it needs those variables, set made-up ones{own}."
        )
    return hints


def _missing_variables(view: View, run: Run, outcome: Outcome) -> list[str]:
    """The hidden files of variables in or above the command's folder, or in one that it names."""
    script = run.script
    folders = {up for stage in script.stages for up in ("", stage.cwd, *parents(stage.cwd))}
    hidden = (path for path in view.workspace.last_hidden() if os.path.basename(path).startswith(".env"))
    near = (path for path in hidden if parent(path) in folders or parent(path) in script.text)
    return sorted(path for path in near if not (run.given.view.stat(path) or path in outcome.effects))
