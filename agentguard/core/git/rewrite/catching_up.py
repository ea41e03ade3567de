"""Bring a plan's git data up to date with the person's: its refs, then its index and its files."""

import time
from typing import NamedTuple

from agentguard.core.files import UMASK, Change, Entry, View, is_dir, parents
from agentguard.core.git.effects.checks import Checks, PathTest
from agentguard.core.git.formats.index import BadData
from agentguard.core.git.objects import LINK, SUBMODULE, Leaf
from agentguard.core.git.rewrite.git_plan import GitPlan
from agentguard.core.git.rewrite.merges import Sides, merged_leaf
from agentguard.core.git.rewrite.moves import Moves, holder_of, repositories
from agentguard.core.git.rewrite.replay import Replay
from agentguard.core.git.rewrite.rewriting import Rewritten, explained, rewriting, updated
from agentguard.core.git.rewrite.sandboxed import Sandbox, SandboxedGit


class CommitClash(NamedTuple):
    base: str  # the id of the file that both sides started from, or ""
    former: str  # the path at which the person has the file, if the plan renamed it; or ""
    is_in_file: bool  # the plan has the file too. If that merges, it shows how the commits' clash is settled


class CaughtUp(NamedTuple):
    rewritten: Rewritten
    # Git saw more than a merge of each file would, such as a rename. They are yet to meet the disk.
    files: dict[str, Change]
    renamed: dict[str, Change]  # by the plan's path for a file: what the person did to it at its former one
    clashes: dict[str, CommitClash]  # by path
    lapsed: list[str]  # refs


@explained()
def catch_up(
    view: View, noted: Moves, behind: set[str], sandbox: Sandbox, is_protected: PathTest
) -> CaughtUp:
    """For the repositories that have a path among `behind`."""
    files: dict[str, Change] = {}
    renamed: dict[str, Change] = {}
    clashes: dict[str, CommitClash] = {}
    lapsed: list[str] = []
    done = set()

    def act(plan: GitPlan) -> None:
        refs = (f"{plan.on_disk.home(name)}/{name}" for name in plan.moves)
        if behind.isdisjoint([*refs, *(found.path for found in plan.places)]):
            return
        git = SandboxedGit(plan, sandbox)
        replay = Replay(plan, git)
        replay.run()
        if plan.repository.tree is not None:
            if holder_of(plan.value("HEAD")) not in replay.lapsed:  # else its files stay, as edits
                renamed.update(_renamed(plan, replay, git))
                files.update(item for item in _files(plan, replay, git).items() if item[0] not in renamed)
            _merge_index(plan, replay)
        for name, sides in replay.clashes.items():
            if path := plan.repository.path_of(name):
                clashes[path] = _described(plan, replay, name, sides)
        lapsed.extend(replay.lapsed)
        plan.is_changed = True
        done.add(plan.repository)

    rewritten = rewriting(view, noted, act)
    after = updated(view, rewritten.changes)
    for repository, places in repositories(after).items():
        if repository in done:  # a merge driver may have run the agent's code
            named = [found for found in places if found.role in ("ref", "index")]
            Checks(View(view.workspace), after, repository, is_protected).run(named)
    return CaughtUp(rewritten, files, renamed, clashes, lapsed)


def _described(plan: GitPlan, replay: Replay, name: str, sides: Sides) -> CommitClash:
    former = plan.repository.path_of(replay.former_names[name]) if name in replay.former_names else None
    is_checked_out = plan.tip() != replay.tip and plan.store.leaf(replay.tip, name) == sides.plan
    return CommitClash(
        base=sides.base.oid if sides.base else "",
        former=former or "",
        is_in_file=is_checked_out and not former and plan.repository.path_of(name) in plan.view.staged,
    )


def _merge_index(plan: GitPlan, replay: Replay) -> None:
    workspace, store, tip = plan.view.workspace, plan.store, plan.tip()
    on_disk = workspace.entry(plan.index_path, keep=True)
    theirs, earlier, merged = plan.area, plan.earlier_area, plan.area_in(View(workspace))
    is_raced = plan.index is not None and plan.index.stale  # so it was made from an index that is not known
    names = theirs.differences(earlier) | store.changed(replay.onto, tip)
    for name in names:
        was_committed, committed = store.leaf(replay.tip, name), store.leaf(tip, name)
        base = store.leaf(replay.start, name) if is_raced else earlier.leaf(name)
        is_untouched = not is_raced and merged.meaning(name) == earlier.meaning(name)
        if is_untouched and committed == was_committed:
            merged.set_items(name, theirs.items(name))
            continue
        sides = Sides(base, merged.leaf(name), theirs.leaf(name))
        if plan.index is None or sides.plan == was_committed:  # the agent staged nothing beyond its commits
            mine = store.leaf(replay.onto, name)
            sides = Sides(mine, mine if is_untouched else sides.mine, committed)
        leaf, is_clash = merged_leaf(plan, name, sides)
        if is_clash and not _is_saved_since(plan, name):  # so only the index has the person's lines
            leaf, _ = merged_leaf(plan, name, Sides(sides.base, sides.plan, sides.mine))
        merged.set_leaf(name, leaf)
    if not merged.is_a_tree():
        raise BadData("one side has staged a file where the other has a folder")
    plan.set_area(merged, made_from=on_disk)


def _is_saved_since(plan: GitPlan, name: str) -> bool:
    """False if the plan changes the file, and from what the workspace has now."""
    change = plan.view.change(plan.repository.path_of(name) or "")
    return change is None or plan.view.workspace.entry(change.path) != change.old


def _files(plan: GitPlan, replay: Replay, git: SandboxedGit) -> dict[str, Change]:
    """For the files that the agent left as it had committed them: from the person's commit to the plan's."""
    store, view, tip = plan.store, plan.view, plan.tip()
    names = store.changed(replay.onto, tip) | store.changed(replay.start, replay.tip)
    names &= store.changed(replay.start, replay.onto) | store.changed(replay.tip, tip)
    wanted: dict[str, tuple[Leaf | None, ...]] = {}
    for name in names:
        path, committed = plan.repository.path_of(name), store.leaf(replay.tip, name)
        if path is None or view.workspace.is_hidden(path) or plan.area.is_skipped(name):
            continue
        clash, change = replay.clashes.get(name), view.change(path)
        if change and (clash or change.stale):
            continue
        if change is None and committed != store.leaf(replay.start, name):
            continue
        if _is_in_a_file(view, path):  # a conflict of a file with a folder is decided at the folder
            continue
        sides = (clash.base, clash.plan) if clash else (store.leaf(replay.onto, name), store.leaf(tip, name))
        wanted[name] = (*sides, committed if change else None)
    found = {}
    for path, (old, new, committed_file) in _as_files(plan, git, wanted).items():
        change = view.change(path)
        # One that is up to date may hold the person's uncommitted edits, and is then right as it is.
        is_due = (
            change is None
            or _content(change.old) == _content(old)
            or view.workspace.entry(path) != change.old
        )
        if change is None or (is_due and _content(change.new) == _content(committed_file)):
            found[path] = Change(path, old, new, time.time_ns())
    return found


def _is_in_a_file(view: View, path: str) -> bool:
    above = filter(None, map(view.change, parents(path)))
    return any(change.old is None and change.new and not is_dir(change.new) for change in above)


def _renamed(plan: GitPlan, replay: Replay, git: SandboxedGit) -> dict[str, Change]:
    """The files that the person has no path for, and that git has still merged with a change of theirs."""
    store, tip = plan.store, plan.tip()
    wanted: dict[str, tuple[Leaf | None, ...]] = {}
    for name in store.changed(replay.tip, tip).union(replay.clashes):
        path, clash = plan.repository.path_of(name), replay.clashes.get(name)
        change, committed = plan.view.change(path or ""), store.leaf(replay.tip, name)
        is_new = change and change.old is None and not is_dir(change.new)
        is_plans = committed and not (store.leaf(replay.start, name) or store.leaf(replay.onto, name))
        if is_new and is_plans and not plan.view.workspace.stat(path or ""):
            wanted[name] = (clash.base, clash.mine) if clash else (committed, store.leaf(tip, name))
    return {path: Change(path, old, new) for path, (old, new) in _as_files(plan, git, wanted).items()}


def _as_files(
    plan: GitPlan, git: SandboxedGit, wanted: dict[str, tuple[Leaf | None, ...]]
) -> dict[str, list[Entry | None]]:
    """From names and their versions, to paths and the same as files. Submodules are left out."""
    wanted = {name: row for name, row in wanted.items() if all(it.mode != SUBMODULE for it in row if it)}
    contents = git.checked_out((name, it) for name in wanted for it in wanted[name] if it and it.mode != LINK)
    found = {}
    for name, leaves in wanted.items():
        path = plan.repository.path_of(name) or ""
        found[path] = [leaf and as_file(plan, path, leaf, contents.get((name, leaf))) for leaf in leaves]
    return found


def _content(entry: Entry | None) -> tuple[str, str, int] | None:
    return entry and (entry.type, entry.hash, entry.mode & 0o100)


def as_file(plan: GitPlan, path: str, leaf: Leaf, content: Entry | None) -> Entry:
    """`content` is what git wrote out, and None for a link. Git records only one bit of a file's mode."""
    if content is None:
        target = plan.objects.data(leaf.oid, "blob")
        return Entry("link", 0o777, plan.view.blobs.put(target), len(target))
    node = plan.view.workspace.stat(path)
    mode = node.mode if node and node.type == "file" else 0o666 & ~UMASK
    if (leaf.mode ^ mode) & 0o100:
        mode = mode | mode >> 2 & 0o111 if leaf.mode & 0o100 else mode & ~0o111
    return content._replace(mode=mode)
