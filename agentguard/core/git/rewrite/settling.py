"""Put the resolution of a conflict into the plan's commits that had it."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from agentguard.base import markers, text
from agentguard.base.earlier_versions import with_resolution
from agentguard.core.files import Entry, View
from agentguard.core.git.formats.index import BadData
from agentguard.core.git.objects import Leaf
from agentguard.core.git.rewrite.git_plan import GitPlan
from agentguard.core.git.rewrite.moves import Moves
from agentguard.core.git.rewrite.revising import revise, versions_in
from agentguard.core.git.rewrite.rewriting import Rewritten, explained, git_plans, rewriting
from agentguard.core.git.rewrite.sandboxed import Sandbox, SandboxedGit
from agentguard.core.git.rewrite.taking_out import Cut, cut_down, drop_copies


class Resolution(NamedTuple):
    path: str
    width: int  # of the markers, which a commit made meanwhile may hold. 0 if there were none
    base: str | None  # if commits clashed: the id of the file that both sides started from, or ""
    former: str  # its path before the plan renamed it, or ""
    file: Entry | None  # as its lines were settled. None if they were not
    rejected: bool  # the person kept their side
    cut: Cut | None = None  # what that takes out of the file


def settle(view: View, noted: Moves, resolution: Resolution, sandbox: Sandbox) -> Rewritten:
    def act(plan: GitPlan) -> None:
        if (name := plan.name_of(resolution.path)) is None:
            return
        resolved = None
        if resolution.file and resolution.base is not None:
            tree = SandboxedGit(plan, sandbox).tree_with(plan.tip(), {name: resolution.file})
            resolved = plan.objects.leaf(tree, name)

        former = plan.name_of(resolution.former) if resolution.former else None
        moved = _before_rename(plan, name, former) if former else None

        def revised(named: str, base: Leaf | None, leaf: Leaf | None) -> Leaf | None:
            if named == former and leaf is None:
                return None
            leaf = _unmarked(plan, leaf, resolution.width, keeps_mine=resolution.rejected)
            return _settled(plan, resolution, resolved, base or moved, leaf)

        revise(plan, [name, former] if former else [name], revised, drops_emptied=resolution.rejected)
        drop_copies(plan)

    return rewriting(view, noted, act)


def _before_rename(plan: GitPlan, name: str, former: str) -> Leaf | None:
    """The person's version, beneath the commits that rename it."""
    store, commits = plan.store, plan.commits()
    bases = (plan.base_of(tip, commits) for tip in plan.tips() if store.leaf(tip, name))
    return next(filter(None, (store.leaf(base, former) for base in bases)), None)


def marked_in(view: View, noted: Moves, paths: Collection[str]) -> dict[str, int]:
    """The files that these new objects give markers, in a commit or the index. Each with their width."""
    with suppress(BadData):  # the review says what it cannot read
        return dict(found for plan in git_plans(view, noted) for found in _marked_in(plan, paths))
    return {}


def _marked_in(plan: GitPlan, paths: Collection[str]) -> Iterator[tuple[str, int]]:
    store = plan.store
    fresh = {oid for path in paths for oid in store.files.get(path, ())}
    for name, old, new in versions_in(plan) if fresh else ():
        width = markers.width_in(store.content(new) or b"") if new and new.oid in fresh else 0
        path = plan.repository.path_of(name)
        if path and width and not markers.is_marked(store.content(old) or b"", width):
            yield path, width


@explained()
def has_put_markers_aside(view: View, noted: Moves, path: str, width: int) -> bool:
    """Whether a stash, or a branch that is not checked out, still holds them."""
    for plan in git_plans(view, noted):
        name, checked_out = plan.name_of(path), plan.commits([plan.tip() or ""])
        aside = (plan.commits(plan.tips()).keys() - checked_out.keys()).intersection(plan.tips())
        leaves = (plan.store.leaf(commit, name) for commit in (*plan.stashes(), *aside) if name)
        if any(_unmarked(plan, leaf, width) != leaf for leaf in leaves):
            return True
    return False


def _unmarked(plan: GitPlan, leaf: Leaf | None, width: int, *, keeps_mine: bool = False) -> Leaf | None:
    data = plan.store.content(leaf) if width else None
    if leaf and data and markers.is_marked(data, width):
        return leaf._replace(oid=plan.store.put("blob", markers.unmarked(data, width, keeps_mine=keeps_mine)))
    return leaf


def _settled(
    plan: GitPlan, resolution: Resolution, resolved: Leaf | None, base: Leaf | None, leaf: Leaf | None
) -> Leaf | None:
    store = plan.store
    has_clashed = resolution.base not in (None, base.oid if base else "")
    if not has_clashed:
        return cut_down(store, resolution.cut, base, leaf) if resolution.cut else leaf
    if resolved is None and not resolution.rejected:
        return leaf
    resolved = resolved or base
    earlier = plan.objects.data(resolution.base, "blob") if resolution.base and base else b""
    mine, version, wanted = (store.content(it) for it in (base, leaf, resolved))
    if leaf is None or mine is None or version is None or wanted is None:
        return resolved
    if not all(map(text.decode, (mine, version, wanted))):
        return resolved
    return leaf._replace(oid=store.put("blob", with_resolution(mine, version, earlier, wanted)))
