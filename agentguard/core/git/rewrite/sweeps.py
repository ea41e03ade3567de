"""Commits of a plan that hold what the person had changed and not committed, as `git commit -a` makes."""

import hashlib
from contextlib import suppress

from agentguard.base.earlier_versions import shares_an_edit
from agentguard.core.files import View
from agentguard.core.git.formats import lfs
from agentguard.core.git.formats.index import BadData
from agentguard.core.git.formats.packs import object_id
from agentguard.core.git.objects import SUBMODULE, Leaf, file_leaf
from agentguard.core.git.rewrite.git_plan import GitPlan
from agentguard.core.git.rewrite.moves import Moves, before_plan
from agentguard.core.git.rewrite.rewriting import git_plans

_LARGEST_COMPARED = 64 << 20


def swept(view: View, noted: Moves) -> list[str]:
    """The paths of that work."""
    with suppress(BadData, OSError):  # the review says what it cannot read
        return sorted(path for plan in git_plans(view, noted) for path in swept_by(plan, plan.tips()))
    return []


def swept_by(plan: GitPlan, tips: list[str]) -> set[str]:
    store, before, found = plan.store, before_plan(plan.view), set()
    now = plan.on_disk.resolve("HEAD")
    start = plan.start(otherwise=now)
    for commit in plan.commits(tips).values():
        for name in store.changed(commit.first_parent, commit.oid):
            path, leaf = plan.repository.path_of(name), store.leaf(commit.oid, name)
            committed = [store.leaf(start, name), store.leaf(now, name)]
            if path is None or path in found or leaf in committed or (leaf and leaf.mode == SUBMODULE):
                continue
            if plan.earlier_area.leaf(name) == leaf or _holds_saved(plan, before, path, leaf, committed):
                found.add(path)
    return found


def _holds_saved(
    plan: GitPlan, before: View, path: str, leaf: Leaf | None, committed: list[Leaf | None]
) -> bool:
    """Whether the file differs from the person's commits, and `leaf` has some of that difference."""
    algorithm, node = plan.repository.algorithm, before.stat(path)
    saved = file_leaf(before, path, algorithm)
    if saved is None or leaf is None or node is None:
        return saved == leaf
    forms, data = {saved.oid}, b""
    ids = {each.oid for each in committed if each}
    if forms.isdisjoint(ids) and node.type == "file" and node.size <= _LARGEST_COMPARED:
        data = before.read(path)
        converted = data.replace(b"\r\n", b"\n"), lfs.pointer(hashlib.sha256(data).hexdigest(), len(data))
        forms |= {object_id(algorithm, "blob", form) for form in converted}
    if not forms.isdisjoint(ids):
        return False
    versions = plan.store.content(committed[0]) or b"", data, plan.store.content(leaf) or b""
    return leaf.oid in forms or (
        bool(data) and shares_an_edit(*(it.replace(b"\r\n", b"\n") for it in versions))
    )
