"""Take what was rejected out of a plan's commits, stashes and index."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from agentguard.base.display import some
from agentguard.base.earlier_versions import without_cut
from agentguard.core.files import Entry, View
from agentguard.core.git.objects import Commit, Leaf, file_leaf
from agentguard.core.git.rewrite.git_plan import GitPlan
from agentguard.core.git.rewrite.moves import Moves, holder_of
from agentguard.core.git.rewrite.revising import Revised, names_in, revise
from agentguard.core.git.rewrite.rewriting import Rewritten, rewriting
from agentguard.core.git.rewrite.store import Store
from agentguard.errors import Invalid

_COPIES = re.compile(r"rr-cache/.*|MERGE_RR|rebase-merge/patch")  # of files' lines, which git does without


class Cut(NamedTuple):
    """A file of which some lines go."""

    old: Entry | None  # as the workspace has it
    whole: Entry | None
    left: Entry | None


def take_out(
    view: View, noted: Moves, is_going: Callable[[str], bool], cuts: Mapping[str, Cut]
) -> tuple[Rewritten, set[str]]:
    """Also the paths that git's data held. Commits that are left empty go."""
    held: set[str] = set()

    def act(plan: GitPlan) -> None:
        in_git = names_in(plan)
        paths = {name: path for name in in_git | _moved_over(plan) if (path := plan.repository.path_of(name))}
        in_part = {name: cuts[path] for name, path in paths.items() if path in cuts}
        whole = {name for name, path in paths.items() if name not in in_part and is_going(path)}
        earlier = earlier_names(plan, whole, in_git) - whole

        def revised(name: str, base: Leaf | None, leaf: Leaf | None) -> Leaf | None:
            if name in in_part:
                return cut_down(plan.store, in_part[name], base, leaf)
            return None if name in earlier and leaf is None else base  # its deletion was not rejected

        names = whole | earlier | in_part.keys()
        _check_own(plan, names, revised)
        revise(plan, names, revised, drops_emptied=True)
        held.update(paths[name] for name in (names - earlier) & in_git)
        drop_copies(plan)

    return rewriting(view, noted, act), held


def cut_down(store: Store, cut: Cut, base: Leaf | None, leaf: Leaf | None) -> Leaf | None:
    """A version that a filter has made unlike the file loses the whole change."""
    version, without_plan = store.content(leaf), store.content(base)
    if leaf is None or version is None:
        return leaf
    old, whole, left = (store.draft.blobs.read(entry.hash) if entry else b"" for entry in cut)
    if b"\r\n" not in version + (without_plan or b""):  # git converts the line ends
        old, whole, left = (data.replace(b"\r\n", b"\n") for data in (old, whole, left))
    data = without_cut(old if without_plan is None else without_plan, version, whole, left)
    return leaf._replace(oid=store.put("blob", data))


def drop_copies(plan: GitPlan) -> None:
    for found in [found for found in plan.records if _COPIES.fullmatch(found.name)]:
        del plan.records[found]
        plan.is_changed = True
    if plan.value("AUTO_MERGE") != plan.on_disk.value("AUTO_MERGE"):  # the tree that a merge wrote out
        plan.moves["AUTO_MERGE"] = plan.moves["AUTO_MERGE"]._replace(new=None)
        plan.is_changed = True


def _moved_over(plan: GitPlan) -> set[str]:
    """The files that differ between the two ends of the move of the branch that is checked out."""
    branch = holder_of(plan.value("HEAD"))
    old, new = plan.moves.get(branch, (None, None))
    return plan.store.changed(old, new) if branch != "HEAD" and old and new else set()


def _check_own(plan: GitPlan, names: Collection[str], revised: Revised) -> None:
    branch, tip = holder_of(plan.value("HEAD")), plan.tip()
    if tip is None or plan.commits([tip]):
        return
    stuck = []
    for name in sorted(_moved_over(plan).intersection(names)):
        leaf = plan.store.leaf(tip, name)
        if revised(name, plan.store.leaf(plan.moves[branch].old, name), leaf) != leaf:
            stuck.append(name)
    if stuck:
        message = (
            f"the change to {some(stuck)} comes from moving {branch.removeprefix('refs/heads/')} to a commit"
            " that the plan did not make, and so cannot rewrite; nothing was changed"
        )
        raise Invalid("invalid_arguments", message, "name `.git` too, which drops the plan's git data.")


def earlier_names(plan: GitPlan, names: Collection[str], in_git: set[str]) -> set[str]:
    """Of the same file, in commits from before it was moved."""
    store, repository = plan.store, plan.repository
    paths = {name: repository.path_of(name) or "" for name in in_git}
    passing = [it for it in in_git if not plan.view.stat(paths[it])]
    commits = plan.commits() if names and passing else {}
    leaves = [store.leaf(commit, name) for commit in commits for name in names]
    leaves += [file_leaf(plan.view, paths[it], repository.algorithm) for it in in_git.intersection(names)]
    ids = {leaf.oid for leaf in leaves if leaf} - {store.put("blob", b"")}
    versions = ((name, store.leaf(commit, name)) for commit in commits for name in passing)
    found = {name for name, leaf in versions if leaf and leaf.oid in ids}
    for commit in reversed(commits.values()):
        found |= _moved_with_edits(plan, commit, found.union(names)).intersection(passing)
    return found


def _moved_with_edits(plan: GitPlan, commit: Commit, names: set[str]) -> set[str]:
    """The files that it deletes, and most of whose lines are in those of `names` that it adds."""

    def lines_of(leaf: Leaf | None) -> set[bytes]:
        return set((plan.store.content(leaf) or b"").splitlines()) - {b""}

    changes = plan.objects.differences(plan.objects.tree_of(commit.first_parent), commit.tree)
    deleted = {name: lines_of(old) for name, (old, new) in changes.items() if new is None}
    added = (new for name, (old, new) in changes.items() if deleted and old is None and name in names)
    lines = {line for leaf in added for line in lines_of(leaf)}
    return {name for name, own in deleted.items() if 2 * len(own & lines) > len(own)}
