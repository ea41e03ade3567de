"""Change some files in each commit, stash and index of a plan that holds a version of them."""

from collections.abc import Callable, Collection, Iterator
from itertools import islice
from typing import NamedTuple

from agentguard.core.git.objects import Commit, Leaf
from agentguard.core.git.rewrite.git_plan import GitPlan
from agentguard.core.git.rewrite.merges import Sides, merged_leaf
from agentguard.core.git.rewrite.staging_area import holding, leaf_of

# From a file's name, its version without the plan, and one that the plan made: what to have instead.
Revised = Callable[[str, Leaf | None, Leaf | None], Leaf | None]


class _Ground(NamedTuple):
    base: str | None  # the commit that has the files as they are without the plan
    others: tuple[str, ...] = ()  # more that are not the plan's work, where it pulls or rewrites a branch


def versions_in(plan: GitPlan) -> Iterator[tuple[str, Leaf | None, Leaf | None]]:
    """Each change that its commits, stashes and index make: a file's name, its old version and its new."""
    objects = plan.objects
    for name in plan.area.differences(plan.earlier_area) if plan.index else ():
        yield name, plan.earlier_area.leaf(name), plan.area.leaf(name)
    for commit in plan.commits().values():
        before = objects.tree_of(commit.first_parent)
        for name, (old, new) in objects.differences(before, commit.tree).items():
            yield name, old, new


def names_in(plan: GitPlan) -> set[str]:
    return {name for name, _, _ in versions_in(plan)}


def revise(plan: GitPlan, names: Collection[str], revised: Revised, *, drops_emptied: bool) -> None:
    if not names:
        return
    commits, store, tip = plan.commits(), plan.store, plan.tip()
    grounds, tips = _grounds(plan, commits), set(plan.tips())

    def tree_for(commit: Commit) -> str:
        ground, leaves = grounds[commit.oid], {}
        others = () if commit.oid in tips else ground.others
        for name in names:
            base, leaf = store.leaf(ground.base, name), store.leaf(commit.oid, name)
            is_plans = leaf != base and all(leaf != store.leaf(other, name) for other in others)
            if is_plans and (new := revised(name, base, leaf)) != leaf:
                leaves[name] = new
        return store.tree_with(commit.tree, leaves) if leaves else commit.tree

    plan.rewrite(commits, tree_for=tree_for, drops_emptied=drops_emptied)
    if plan.index:
        _revise_index(plan, names, revised, tip)


def _grounds(plan: GitPlan, commits: dict[str, Commit]) -> dict[str, _Ground]:
    of_first: dict[str, _Ground] = {}  # by the first of the plan's commits on a branch that it moves
    for name, (old, new) in plan.moves.items():
        if name.startswith("refs/heads/") and old and new in commits:
            *_, first = plan.line_of(new, commits)
            base = plan.base_of(new, commits)
            if base and base != old:
                lost = islice(plan.line_of(old), plan.objects.apart(old, base)[0])
                of_first[first] = _Ground(old, (base, *lost))
    grounds: dict[str, _Ground] = {}
    for oid, commit in commits.items():
        parent = commit.first_parent
        grounds[oid] = of_first.get(oid) or grounds.get(parent or "") or _Ground(parent)
    return grounds


def _revise_index(plan: GitPlan, names: Collection[str], revised: Revised, earlier_tip: str | None) -> None:
    area, store, is_changed = plan.area, plan.store, False
    start = plan.start(otherwise=earlier_tip)
    for name in names:
        before, committed = area.meaning(name), store.leaf(plan.tip(), name)
        # While the file is committed as it was without the plan, what the person had staged holds.
        base = plan.earlier_area.leaf(name) if committed == store.leaf(start, name) else committed
        items = area.items(name)
        versions: list[Leaf | None] = [*map(leaf_of, items)] or [None]
        if versions == [store.leaf(earlier_tip, name)] != [committed]:
            leaves = [base]
        else:
            leaves = [leaf if leaf == base else revised(name, base, leaf) for leaf in versions]
        if leaves != versions and len(set(leaves)) == 1:
            # What the person had staged may have given way to the lines that have now gone.
            sides = Sides(store.leaf(start, name), plan.earlier_area.leaf(name), leaves[0])
            leaf, is_clash = merged_leaf(plan, name, sides)
            area.set_leaf(name, leaves[0] if is_clash else leaf)
        elif leaves != versions:
            area.set_items(name, [holding(item, it) for item, it in zip(items, leaves, strict=True) if it])
        is_changed |= area.meaning(name) != before
    if is_changed | area.forget_resolved(names):
        plan.set_area(area, made_from=plan.index and plan.index.old)
