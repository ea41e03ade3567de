"""A person's yes to a plan as commits on a new branch."""

from agentguard.base.display import count, some, visible_line
from agentguard.core import git
from agentguard.core.apply.apply import Branch, apply, check_standing
from agentguard.core.decide.transaction import Report, occupied
from agentguard.core.files import Staged, View, parents
from agentguard.core.plan.notes import LAST_WORDS
from agentguard.core.run.own_git import sandbox_of
from agentguard.core.session import Session
from agentguard.errors import Invalid


def approve_as_branch(session: Session, name: str) -> Report:
    """What no commit can hold stays in the plan. The caller holds `writing()`."""
    version = occupied(session)
    view = View(session.workspace, version.staged)
    git.check_branch_name(view, name)
    if version.notes.actions:
        message = "the plan has actions, which would run on files that are not applied; nothing was changed"
        hint = "run them first with `agentguard approve --actions`, or have the agent withdraw them."
        raise Invalid("invalid_arguments", message, hint)
    check_standing(session, version, list(version.staged.values()))
    # Filters and hooks are about to run. What commands left can hold code, and no review showed it.
    session.plan.caches.drop_all_but_downloads()
    session.plan.clear_scratch()
    summary = None if version.notes.summary_format == LAST_WORDS else version.notes.summary
    made = git.new_branch(
        view,
        version.notes.moves,
        name,
        (summary or f"Apply the plan {session.plan.name}").replace("\0", ""),
        sandbox_of(session),
        session.protections.covers,
        lambda path: session.is_scratch(View(session.workspace), path, False),
    )
    folders = {folder for path in made.left_out for folder in parents(path)}
    staying = folders.union(made.left_out)
    taken = [change for change in version.staged.values() if change.path not in staying]
    shown = visible_line(name)
    notice = f"the person put your plan on the new branch {shown}. The workspace's files do not have it"
    writes = git.landing(made.view, {}, name)
    moves = git.moves_in(View(session.workspace, Staged({change.path: change for change in writes})), {})
    (own,) = moves.values()
    branch = Branch(name=name, commit=own[f"refs/heads/{name}"].new or "", changes=writes)
    apply(session, taken, session.approver_name, {}, notice, branch)
    lines = [f"The new branch {shown} has {count(len(made.subjects), 'commit')}: {some(made.subjects)}."]
    if made.left_out:
        lines.append(f"Left out, since git ignores or cannot hold that: {some(made.left_out, 20)}.")
        lines.append("It stays in the plan.")
    lines.append("Your files, index and HEAD are as they were. `agentguard undo` removes the branch.")
    data = {"paths": [], "actions": [], "branch": name, "left_out": made.left_out}
    return Report("\n".join(lines), data)
