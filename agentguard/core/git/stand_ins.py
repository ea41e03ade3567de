"""The view for a sandbox, in which some files stand in for others. No plan ever holds them."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from agentguard.core.files import Change, Entry, Staged, View, parent
from agentguard.core.git.formats import index
from agentguard.core.git.formats.disk import Checkout, checkouts, common_folder
from agentguard.core.git.formats.index import ASSUME_VALID, SKIP_WORKTREE
from agentguard.core.git.layout import role_of
from agentguard.core.git.repository import plan_path
from agentguard.core.git.secrets.disguise import disguise, not_checked_out
from agentguard.core.git.secrets.survey import last_survey
from agentguard.core.git.tracking import TrackedPaths, listing_in_plan, listing_on_disk, tracks
from agentguard.core.git.worktrees import in_git_folder
from agentguard.core.policy.paths import escape
from agentguard.core.policy.programs import installed
from agentguard.core.policy.script import Pipeline, Script, Stage

_ONLY_GIT = re.compile(r"git [^;&|\n`$]*(?:(?:&&|;)\s*git [^;&|\n`$]*)*")
_SWITCHES = re.compile(r"\b(?:switch|checkout|merge|rebase|reset|pull)\b")
# By the index that it stands in for: the hidden paths, and the stand-in's content if one is needed.
_masks: WeakKeyDictionary[TrackedPaths, tuple[frozenset[str], Entry | None]] = WeakKeyDictionary()


class _Derived(NamedTuple):
    revision: str  # of the plan
    changes: list[Change]  # the stand-ins
    staged: Staged  # both together


# By workspace: the last that `prepare` made.
_derived: WeakKeyDictionary[object, _Derived] = WeakKeyDictionary()


def prepare(view: View, own: Mapping[str, Change] | None = None) -> View:
    """Hidden files of settings are there without their credentials, and git leaves those copies alone.

    The same goes for `own`, files that commands wrote and that no plan can hold.

    Each index tells git not to look for what is absent: hidden files, and the rest of a work tree of which
    the workspace is one folder.
    """
    workspace, hidden = view.workspace, view.workspace.hidden()
    settings = {change.path: change for change in _settings(view)} | dict(own or {})
    of_git = disguise(view)
    # Such as a file that git's settings include.
    in_work_tree = [change.path for change in of_git if change.new and not role_of(change)]
    absent = [*in_work_tree, *not_checked_out(view)]
    changes = [
        *settings.values(),
        *of_git,
        *_indexes(view, hidden.union(absent) if absent else hidden),
        *_exclusions(view, [*(it.path for it in settings.values() if not it.is_folder), *in_work_tree]),
        *(Change(path, None, None) for path in in_git_folder(workspace)),
    ]
    if not changes:
        return view
    last = _derived.get(workspace)
    if last is None or (last.revision, last.changes) != (view.staged.revision, changes):
        facts = sorted((change.path, change.new, change.mtime_ns) for change in changes)
        revision = f"{view.staged.revision}+{hashlib.sha256(ascii(facts).encode()).hexdigest()}"
        stand_ins = {change.path: change for change in changes}
        staged = Staged(view.staged | stand_ins, revision, frozenset(settings))
        last = _derived[workspace] = _Derived(revision=view.staged.revision, changes=changes, staged=staged)
    return View(workspace, last.staged)


def is_masked(view: View, path: str, is_dir: bool) -> bool:
    """Whether `prepare` marks an index's entry for this path of the workspace."""
    return view.workspace.is_hidden(path, is_dir) or path in last_survey(view.workspace).rewritten(view)


def making_way(script: Script, view: View) -> Script:
    """For a script that is only git's, and may switch versions: the copies of tracked files go first.

    Git would take such a copy for an edit, and refuse to replace it.
    """
    if (
        script.read_only
        or script.unsandboxed
        or not (_ONLY_GIT.fullmatch(script.text) and _SWITCHES.search(script.text))
    ):
        return script
    copies = [f"./{path}" for path in view.workspace.stand_ins() if tracks(view, path, False)]
    if not copies:
        return script
    removal = Stage(("rm", "-f", *copies), installed("rm", view.workspace.path), "")
    return replace(script, pipelines=(Pipeline((removal,)), *script.pipelines))


def _file(view: View, path: str, content: bytes, mode: int, mtime_ns: int) -> Change:
    return Change(path, None, Entry("file", mode, view.blobs.put(content), len(content)), mtime_ns)


def _settings(view: View) -> Iterator[Change]:
    for path, content in view.workspace.stand_ins().items():
        if node := view.workspace.stat(path):
            yield _file(view, path, content, node.mode, node.mtime_ns)


def _exclusions(view: View, paths: list[str]) -> Iterator[Change]:
    """Or `git add -A` would take such a copy for the file."""
    lines: dict[str, str] = {}
    for absolute in (os.path.join(view.workspace.path, path) for path in paths):
        nearest = next(checkouts(os.path.dirname(absolute)), None)
        if nearest and (path := plan_path(view.workspace, f"{common_folder(nearest.folder)}/info/exclude")):
            lines[path] = f"{lines.get(path, '')}\n/{escape(nearest.name_of(absolute))}"
    for path, added in lines.items():
        node = view.stat(path)
        if node is None and view.stat(parent(path)) is None:
            yield Change(parent(path), None, Entry("dir", 0o755))
        if node is None or node.type == "file":
            content = (view.read(path) if node else b"") + os.fsencode(f"{added}\n")
            yield _file(view, path, content, node.mode if node else 0o644, node.mtime_ns if node else 0)


def _indexes(view: View, hidden: frozenset[str]) -> Iterator[Change]:
    workspace = view.workspace
    folders = {os.path.dirname(os.path.join(workspace.path, path)) for path in hidden}
    if workspace.enclosing_git:
        folders.add(workspace.path)
    for checkout in {checkout for folder in folders for checkout in checkouts(folder)}:
        path = plan_path(workspace, f"{checkout.folder}/index")
        listing = listing_in_plan(view, checkout) or listing_on_disk(checkout)
        node = view.stat(path) if path else None
        if path is None or listing is None or node is None or node.type != "file":
            continue
        made_for, masked = _masks.get(listing, (None, None))
        is_lost = masked and not os.path.exists(view.blobs.path(masked.hash))
        if made_for != hidden or is_lost:
            masked = _masked(view, checkout, listing, hidden, node.mtime_ns)
            _masks[listing] = hidden, masked
        if masked:
            yield Change(path, None, masked._replace(mode=node.mode), node.mtime_ns)


def _masked(
    view: View, checkout: Checkout, listing: TrackedPaths, hidden: frozenset[str], written_ns: int
) -> Entry | None:
    """The index with the absent paths skipped. None if it lists none."""
    absolute = [os.path.join(view.workspace.path, path) for path in hidden]
    names = [checkout.name_of(path) for path in absolute if path.startswith(f"{checkout.tree}/")]
    found = (at for name in names for at in (*listing.at(name), *listing.beneath(name)))
    # A sparse checkout clears the first mark, and writes out a stub.
    positions = dict.fromkeys(found, SKIP_WORKTREE | ASSUME_VALID)
    if view.workspace.path.startswith(f"{checkout.tree}/"):
        inside = listing.beneath(checkout.name_of(view.workspace.path))
        outside = (*range(inside.start), *range(inside.stop, len(listing.index.items)))
        positions |= dict.fromkeys(outside, SKIP_WORKTREE)
    if not positions:
        return None
    items = [index.doubted(item, written_ns) for item in listing.index.items]
    for at, marks in positions.items():
        items[at] = items[at]._replace(flags=items[at].flags | marks)
    data = index.serialise(listing.index._replace(items=items))
    return Entry("file", 0, view.blobs.put(data), len(data))
