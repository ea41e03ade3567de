"""What approval writes of a plan's git data: only objects that something names, and signed commits."""

import os
import re
from contextlib import suppress
from functools import partial

from agentguard.base.display import count
from agentguard.core.files import Change, View
from agentguard.core.git.formats.index import BadData
from agentguard.core.git.layout import stands_for
from agentguard.core.git.objects import Commit
from agentguard.core.git.repository import text_in
from agentguard.core.git.rewrite.git_plan import GitPlan
from agentguard.core.git.rewrite.moves import Moves, repositories
from agentguard.core.git.rewrite.rewriting import git_plans, rewriting, updated
from agentguard.core.git.rewrite.store import commit_data, unsigned
from agentguard.core.git.rewrite.strays import without_strays
from agentguard.core.git.setup.signing import Signer, may_sign, signer_for
from agentguard.errors import Invalid

_IDENTITY = re.compile(r"^(?:committer|tagger) (.*>)", re.MULTILINE)


def landing(view: View, noted: Moves, branch: str = "") -> list[Change]:
    """Raises if signing fails, or if git would go on to apply patches.

    The settings are those that hold on `branch`, or else on the one that the plan has checked out.
    """
    _check_no_patches_wait(view)
    if _anyone_signs(view):
        return list(
            updated(view, rewriting(view, noted, partial(_sign, branch=branch)).changes).staged.values()
        )
    return list(without_strays(view).staged.values())


def _check_no_patches_wait(view: View) -> None:
    """A mail can change any path, a hook too. A rebase's patches stand for commits, which are checked."""
    for repository, places in repositories(view).items():
        state = f"{repository.folder}/rebase-apply"
        is_changed = any(found.name.startswith("rebase-apply/") for found in places)
        if is_changed and not view.stat(f"{state}/rebasing"):
            now, last = (text_in(view, f"{state}/{name}") for name in ("next", "last"))
            if now != last:
                message = "the plan leaves `git am` stopped, with more patches to apply; nothing was written"
                raise Invalid("invalid_arguments", message, "have the agent finish or abort it.")


def signing_lines(view: View, noted: Moves) -> list[str]:
    """For the review."""
    commits = tags = 0
    with suppress(BadData):  # the review says what it cannot read
        for plan in git_plans(view, noted) if _anyone_signs(view) else ():
            signer = _signer(plan)
            commits += len(_commits_to_sign(plan, signer))
            tags += len(_tags_to_sign(plan, signer))
    parts = [count(number, noun) for number, noun in ((commits, "commit"), (tags, "tag")) if number]
    return [f"approval signs {' and '.join(parts)} with your key, which changes their ids"] if parts else []


def _anyone_signs(view: View) -> bool:
    """On some branch. This is much quicker to ask than what there is to sign."""
    tops = (repository.top(view.workspace.path) for repository in repositories(view))
    return any(map(may_sign, tops))


def _signer(plan: GitPlan, branch: str = "") -> Signer:
    workspace = plan.view.workspace.path
    branch = branch or stands_for(plan.value("HEAD")).removeprefix("refs/heads/")
    return signer_for(plan.repository.top(workspace), branch, workspace)


def _commits_to_sign(plan: GitPlan, signer: Signer) -> set[str]:
    names = [name for name in plan.moves if name == "HEAD" or name.startswith(("refs/heads/", "refs/tags/"))]
    return set(plan.commits(plan.value(name) or "" for name in names)) if signer.signs_commits else set()


def _tags_to_sign(plan: GitPlan, signer: Signer) -> dict[str, bytes]:
    values = {name: move.new or "" for name, move in plan.moves.items() if name.startswith("refs/tags/")}
    own = plan.store.new.difference(plan.ids_in_records("FETCH_HEAD")) if signer.signs_tags else set()
    objects = {name: plan.objects.read(oid) for name, oid in values.items() if oid in own}
    return {
        name: data for name, (kind, data) in objects.items() if kind == "tag" and b"\n-----BEGIN " not in data
    }


def _sign(plan: GitPlan, branch: str) -> None:
    signer = _signer(plan, branch)
    wanted = _commits_to_sign(plan, signer)
    header = "gpgsig" if plan.repository.algorithm == "sha1" else "gpgsig-sha256"

    def text_for(commit: Commit) -> str:
        if commit.oid not in wanted:
            return commit.text
        text = unsigned(commit)
        signature = os.fsdecode(signer.sign(commit_data(commit.tree, commit.parents, text), _identity(text)))
        headers, gap, message = text.partition("\n\n")
        folded = signature.rstrip("\n").replace("\n", "\n ")
        return f"{headers}\n{header} {folded}{gap}{message}"

    plan.rewrite(plan.commits() if wanted else {}, text_for=text_for)
    for name, data in _tags_to_sign(plan, signer).items():
        signed = plan.store.put("tag", data + signer.sign(data, _identity(os.fsdecode(data))))
        plan.moves[name] = plan.moves[name]._replace(new=signed)
        plan.is_changed = True


def _identity(text: str) -> str:
    found = _IDENTITY.search(text)
    return found[1] if found else ""
