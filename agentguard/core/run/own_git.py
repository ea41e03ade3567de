"""The sandbox in which agentguard runs git for itself. What git leaves there is not staged."""

import os
from collections.abc import Mapping, Sequence
from functools import partial

from agentguard.core import git
from agentguard.core.files import Change
from agentguard.core.plan.version import EMPTY, Update
from agentguard.core.policy.script import Pipeline, Script, Stage
from agentguard.core.run.run import Run, Ties
from agentguard.core.session import Session


def sandbox_of(session: Session) -> "git.Sandbox":
    """Whoever uses it holds the plan's lock."""
    return partial(_run, session)


def _run(session: Session, changes: Mapping[str, Change], cwd: str, argv: Sequence[str]) -> "git.Ending":
    script = Script((Pipeline((Stage(tuple(argv), "/bin/sh", cwd),)),), "sh", shell=True)
    seconds = session.policy.limits.max_timeout_seconds
    outcome = Run(session, script, seconds, version=EMPTY.updated(Update(changes))).to_end(Ties())
    effects = {path: effect.entry for path, effect in outcome.effects.items()}
    if not outcome.exit_code:
        return git.Ending(None, effects)
    stopped = [f"stopped by {outcome.stopped}"] if outcome.stopped else []
    said = [os.fsdecode(outcome.stdout + outcome.stderr).strip(), *stopped, *outcome.hints]
    return git.Ending(session.masker().mask("\n".join(said)), effects)
