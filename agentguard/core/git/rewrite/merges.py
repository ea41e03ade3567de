"""Git's merges, with what it left unmerged settled as the files of a plan are. Clashes go to the plan."""

from collections.abc import Sequence
from typing import NamedTuple

from agentguard.base.merge import merge3
from agentguard.core.git.formats import lfs
from agentguard.core.git.objects import Leaf
from agentguard.core.git.rewrite.git_plan import GitPlan
from agentguard.core.git.rewrite.sandboxed import Merged, SandboxedGit


class Sides(NamedTuple):
    base: Leaf | None
    mine: Leaf | None
    plan: Leaf | None


class Settled(NamedTuple):
    tree: str
    clashes: dict[str, Sides]  # by name


def settled_merges(plan: GitPlan, git: SandboxedGit, pairs: Sequence[tuple[str, str]]) -> list[Settled]:
    """Of commits: the person's, and the plan's."""
    return [_settled(plan, merged, pair) for merged, pair in zip(git.merge(pairs), pairs, strict=True)]


def _settled(plan: GitPlan, merged: Merged, pair: tuple[str, str]) -> Settled:
    leaves: dict[str, Leaf | None] = {}
    clashes = {}
    for name, stages in merged.unmerged.items():
        leaves.setdefault(name, None)
        sides = Sides(stages.get(1), stages.get(2), stages.get(3))
        if name.endswith(tuple(f"~{commit}" for commit in pair)):  # git moved it out of the way of a folder
            if sides.plan is None and sides.base is None:  # the plan's folder stays
                continue
            name = name.rpartition("~")[0]
        leaf, is_clash = merged_leaf(plan, name, sides)
        leaves[name] = leaf or leaves.get(name)
        if is_clash:
            clashes[name] = sides
    return Settled(plan.store.tree_with(merged.tree, leaves) if leaves else merged.tree, clashes)


def merged_leaf(plan: GitPlan, name: str, sides: Sides) -> tuple[Leaf | None, bool]:
    """Also whether the two clash."""
    base, mine, theirs = sides
    if mine in (base, theirs):
        return theirs, False
    path = plan.repository.path_of(name)
    if theirs == base or path is None or plan.view.workspace.is_hidden(path):
        return mine, False
    was, ours, other = (
        plan.store.base_content(base) or b"",
        plan.store.content(theirs),
        plan.store.content(mine),
    )
    if theirs is None or mine is None or ours is None or other is None or lfs.pointed_to(ours):
        return theirs, True
    clean = merge3(was, ours, other)
    data = merge3(was, ours, other, ours_win=True) if clean is None else clean
    if data is None:
        return theirs, True
    mode = mine.mode if base and theirs.mode == base.mode else theirs.mode
    return Leaf(mode, plan.store.put("blob", data)), clean is None
