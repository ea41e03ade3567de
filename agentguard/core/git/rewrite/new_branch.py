"""A plan as commits on a new branch from HEAD. The work tree, the index and HEAD are no part of that."""

import os
import re
from collections.abc import Callable, Collection
from typing import NamedTuple

from agentguard.base.display import some, visible_line
from agentguard.core.files import Change, Staged, View, parent, parents
from agentguard.core.git.config.text import changes_between, section_of, values_in, with_values
from agentguard.core.git.effects.checks import Checks, PathTest
from agentguard.core.git.layout import Place, is_planned, is_ref
from agentguard.core.git.repository import UNFINISHED, Repository, by_repository, index_path
from agentguard.core.git.rewrite.git_plan import OF_FETCHES, GitPlan
from agentguard.core.git.rewrite.last_commit import Uncommitted
from agentguard.core.git.rewrite.moves import Move, Moves, holder_of, is_record, repositories
from agentguard.core.git.rewrite.rewriting import explained, git_plans
from agentguard.core.git.rewrite.sandboxed import Sandbox, SandboxedGit
from agentguard.core.git.rewrite.sweeps import swept_by
from agentguard.errors import Conflict, Invalid

_APPROVE = "approve the plan without --branch, or have the agent change that."


class NewBranch(NamedTuple):
    view: View  # the workspace, with all that is to be written
    subjects: list[str]  # of its commits, oldest first
    left_out: list[str]  # the paths of the plan that no commit can hold


@explained()
def check_branch_name(view: View, name: str) -> None:
    """That there is a repository, and that it can get a branch of this name."""
    ref, shown = f"refs/heads/{name}", visible_line(name[:100])
    is_spelt_well = is_ref(ref) and not re.search(r"\.\.|@\{|\.\Z|\A-|\A(?:HEAD|@)\Z|[\ud800-\udfff]", name)
    if not is_spelt_well or len(name.encode()) > 250:
        hint = "choose one that `git check-ref-format --branch` accepts, such as fix/login."
        raise Invalid("invalid_arguments", f"{shown} cannot name a branch; nothing was changed", hint)
    refs = GitPlan(View(view.workspace), _repository(view), [], {}).on_disk
    folder = f"{refs.home(ref)}/{ref}"
    beneath = [listed for listed in refs.listed if listed.startswith(f"{ref}/")]
    on_disk = View(view.workspace)
    if (node := on_disk.stat(folder)) and node.type == "dir":
        beneath += [path for path, kind in on_disk.walk(folder) if kind != "dir"]
    if (
        beneath
        or any(refs.value(it) for it in (ref, *parents(ref)[:-2]))
        or refs.value("HEAD") == f"ref: {ref}"
    ):
        message = f"a branch {shown} exists, or one whose name is in its way; nothing was changed"
        raise Invalid("invalid_arguments", message, "choose another name.")


@explained()
def new_branch(
    view: View,
    noted: Moves,
    name: str,
    message: str,
    sandbox: Sandbox,
    is_protected: PathTest,
    is_scratch: Callable[[str], bool],
) -> NewBranch:
    """What the agent left uncommitted comes last, with `message`. Its other branches and tags come along."""
    ref, repository = f"refs/heads/{name}", _repository(view)
    plans = git_plans(view, noted)
    if others := [it.repository.tree or it.repository.folder for it in plans if it.repository != repository]:
        raise _refusal(f"it changes another repository, {some(others)}")
    plan = plans[0] if plans else GitPlan(view, repository, [], {})
    head, tip = plan.on_disk.resolve("HEAD"), plan.tip()
    _check_line(plan, ref, head, tip)
    uncommitted = Uncommitted(plan, SandboxedGit(plan, sandbox), head, is_scratch)
    if dependent := sorted(swept_by(plan, [tip] if tip else []) | uncommitted.dependent):
        fault = f"the plan depends on your uncommitted changes to {some(dependent)}; nothing was changed"
        hint = "commit those and `agentguard refresh`, or take them out with `agentguard reject --only PATH`."
        raise Conflict("uncommitted_work", fault, hint)
    tip = uncommitted.commit(ref, message)
    if tip is None or tip == head:
        ignored = f", since git would leave out {some(uncommitted.left_out)}" if uncommitted.left_out else ""
        raise _refusal(f"it has nothing to commit{ignored}")
    subjects = [commit.subject for commit in plan.commits([tip]).values()]
    stays = ("HEAD", holder_of(plan.value("HEAD")), holder_of(plan.on_disk.value("HEAD")))
    unmade = [key for key, move in plan.moves.items() if key in stays and key != ref and None in move]
    plan.moves = {key: move for key, move in plan.moves.items() if key not in stays and not is_record(key)}
    for key, move in plan.moves.items():
        if move.new and (key in parents(ref) or ref in parents(key)):
            raise _refusal(f"its own branch {_shown(key)} is in the way of that name")
    plan.moves[ref] = Move(None, tip)
    plan.logs = {key: logged for key, logged in plan.logs.items() if key in plan.moves and key != ref}
    plan.records = {
        found: _without_settings_of(view, change, unmade) if found.role == "config" else change
        for found, change in plan.records.items()
        if found.role == "config" or found.name in OF_FETCHES
    }
    plan.index = None
    after = View(view.workspace, Staged({path: it for path, it in plan.laid_out().items() if it}))
    refs = [found for found in repositories(after)[repository] if found.role == "ref"]
    Checks(View(view.workspace), after, repository, is_protected).run(refs)
    return NewBranch(after, subjects, uncommitted.left_out)


def _without_settings_of(view: View, change: Change, refs: Collection[str]) -> Change:
    """A branch that is not made, renamed or deleted after all keeps the settings that it has."""
    assert change.old and change.new
    old, new = (os.fsdecode(view.blobs.read(entry.hash)) for entry in (change.old, change.new))
    sections = {f"branch.{ref.removeprefix('refs/heads/')}" for ref in refs}
    changes = changes_between(values_in(old), values_in(new))
    data = os.fsencode(
        with_values(old, {key: changes[key] for key in changes if section_of(key) not in sections})
    )
    return change._replace(new=change.new._replace(hash=view.blobs.put(data), size=len(data)))


def _repository(view: View) -> Repository:
    folder = parent(index_path(view.workspace) or "")
    found = by_repository(view, [Place(folder, "HEAD", "ref")]) if folder else {}
    repository = next(iter(found), None)
    if repository is None or is_planned(view.workspace, folder):
        message = "the workspace is in no git repository that a plan can reach; nothing was changed"
        raise Invalid(
            "invalid_arguments", message, "approve without --branch. `agentguard doctor` says more."
        )
    return repository


def _check_line(plan: GitPlan, ref: str, head: str | None, tip: str | None) -> None:
    """That one branch from `head` can hold all that the plan does to the branches which are checked out."""
    records: dict[str, Change | Move] = {
        **{it.name: change for it, change in plan.records.items()},
        **plan.moves,
    }
    if plan.is_in_sequence() or any(name in records and records[name].new for name in UNFINISHED):
        raise _refusal("it leaves a merge, rebase or cherry-pick unfinished")
    if head and not (tip and plan.store.is_ancestor(head, tip)):
        raise _refusal("it goes to commits that do not follow from HEAD")
    for name in (holder_of(plan.on_disk.value("HEAD")), ref):
        other = plan.value(name) if name != "HEAD" else None
        if other and not (tip and plan.store.is_ancestor(other, tip)):
            raise _refusal(f"it has other commits on {_shown(name)} than those that it ends on")


def _shown(ref: str) -> str:
    return visible_line(ref.removeprefix("refs/heads/"))


def _refusal(why: str) -> Invalid:
    return Invalid("invalid_arguments", f"the plan cannot be a branch: {why}; nothing was changed", _APPROVE)
