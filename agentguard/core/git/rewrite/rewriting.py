"""Change what a plan does to each of its repositories, and turn the result back into files."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from agentguard.base.display import visible_line
from agentguard.core.files import Change, Staged, View
from agentguard.core.git.formats.index import BadData
from agentguard.core.git.objects import SUBMODULE, Leaf
from agentguard.core.git.rewrite.git_plan import GitPlan, Successors
from agentguard.core.git.rewrite.moves import Moves, moves_in, repositories
from agentguard.core.git.rewrite.revising import names_in, revise
from agentguard.core.git.rewrite.strays import without_strays
from agentguard.errors import Failed


class Rewritten(NamedTuple):
    changes: dict[str, Change | None]  # to the plan's; None takes a path out
    moves: Moves  # all of the plan's, afterwards
    commits: int  # how many got another id
    emptied: list[str]  # the subjects of those that went, since nothing was left of them


def git_plans(view: View, noted: Moves) -> list[GitPlan]:
    found = repositories(view)
    is_all_noted = all(repository.folder in noted for repository in found)  # an earlier release noted none
    moves = noted if is_all_noted else moves_in(view, noted)
    return [
        GitPlan(view, repository, places, moves[repository.folder]) for repository, places in found.items()
    ]


@contextmanager
def explained() -> Iterator[None]:
    """Turns `BadData` into an error for a person."""
    try:
        yield
    except BadData as error:
        message = f"the plan's git data cannot be rewritten: {visible_line(str(error))}"
        raise Failed(
            "git_failed", message, "`agentguard reject --only .git` drops it, and keeps the files."
        ) from None


@explained()
def rewriting(view: View, noted: Moves, act: Callable[[GitPlan], None]) -> Rewritten:
    """Objects that nothing names afterwards leave the plan."""
    changes: dict[str, Change | None] = {}
    successors: Successors = {}
    moves, emptied = {}, []
    for plan in git_plans(view, noted):
        _follow_submodules(plan, successors)
        act(plan)
        if plan.is_changed:
            changes |= plan.laid_out()
        successors |= plan.successors
        moves[plan.repository.folder] = plan.moves
        emptied += plan.emptied
    after = without_strays(updated(view, changes))
    paths = view.staged.keys() | after.staged.keys()
    changes = {path: after.change(path) for path in paths if after.change(path) != view.change(path)}
    return Rewritten(changes, moves_in(after, moves), len(successors) - len(emptied), emptied)


def updated(view: View, changes: Mapping[str, Change | None]) -> View:
    staged = {path: change for path, change in {**view.staged, **changes}.items() if change}
    return View(view.workspace, Staged(staged))


def _follow_submodules(plan: GitPlan, successors: Mapping[str, str | None]) -> None:
    """A commit names its submodules' commits, which may just have got other ids."""

    def revised(name: str, base: Leaf | None, leaf: Leaf | None) -> Leaf | None:
        if leaf is None or leaf.mode != SUBMODULE or leaf.oid not in successors:
            return leaf
        return Leaf(SUBMODULE, oid) if (oid := successors[leaf.oid]) else base

    names: Collection[str] = names_in(plan) if successors else ()
    revise(plan, names, revised, drops_emptied=True)
