"""Merge the person's own changes into the plan."""

from agentguard.base.display import some
from agentguard.core import git
from agentguard.core.decide.transaction import Report, check_unmoved, occupied
from agentguard.core.files import Change
from agentguard.core.plan.conflicts import find_conflicts
from agentguard.core.plan.drop import GIT_WENT, dropping
from agentguard.core.plan.notes import Notes
from agentguard.core.plan.operations import Operation
from agentguard.core.plan.version import Update, Version, new_bytes, noting
from agentguard.core.session import Session


def refresh(session: Session, digest: str | None) -> Report:
    from agentguard.core.plan.refresh import refreshed

    plan, workspace, by = session.plan, session.workspace, session.approver_name
    check_unmoved(plan.version(), digest)
    before = occupied(session)
    merge = Update(refreshed(workspace, before.staged), noting(Notes(branch=git.head(workspace) or "")))
    merged = before.updated(before.completed(merge))
    git_data = _clashing_git_data(session, merged)
    after = merged.updated(merged.completed(dropping(merged, git_data))) if git_data else merged
    paths, left = sorted(merge.changes), sorted(find_conflicts(workspace, after, after.staged))
    session.record("plan_refreshed", by=by, digest=after.digest, merged=paths, conflicts=left)
    plan.change(Operation(kind="refresh", by=by), merge)
    lines = [f"Merged your changes to {some(paths)}."] if paths else []
    if paths:
        plan.inbox.tell(f"the person's changes to {some(paths)} were merged into your plan; read them again")
    if git_data:
        operation = Operation(kind="refresh", by=by, is_reversible=True, size=new_bytes(git_data))
        plan.change(operation, dropping(merged, git_data))
        session.limit_rejections()
        plan.inbox.tell(f"the person used git meanwhile, so {GIT_WENT}. Commit again.")
        lines.append(f"Git's data cannot be merged, so {GIT_WENT}; the plan's files stay.")
        lines.append("The agent is told to commit again. `agentguard restore` brings that data back.")
    lines = lines or ["There was nothing to merge."]
    if left:
        lines.append(f"Still in conflict: {some(left)}. `agentguard reject --only PATH` keeps your version.")
    return Report("\n".join(lines), {"paths": paths})


def _clashing_git_data(session: Session, version: Version) -> list[Change]:
    """All of it, if any clashes. Only git could merge it, and the agent can make it again."""
    git_data = [change for change in version.staged.values() if git.role_of(change)]
    clashes = find_conflicts(session.workspace, version, (change.path for change in git_data))
    return git_data if clashes else []
