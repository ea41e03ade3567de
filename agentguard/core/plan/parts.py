"""Taking a part of a plan so that the part, and the rest, each still describe a possible tree."""

from collections.abc import Callable, Container, Iterable

from agentguard.base.display import count, visible_line
from agentguard.base.storage import is_within
from agentguard.core import git
from agentguard.core.files import Change, Staged, View, Workspace, is_dir, join, parents
from agentguard.core.plan.version import files_among, listed
from agentguard.errors import Invalid


def extent(changes: list[Change]) -> str:
    """`2 changes and git data`: git's own files are many, and their number tells a person nothing."""
    files = files_among(changes)
    if not any(map(git.role_of, changes)):
        return count(len(files), "change")
    return f"{count(len(files), 'change')} and git data" if files else "git data"


def _makes_folder(change: Change) -> bool:
    return is_dir(change.new) and not is_dir(change.old)


def _removes_folder(change: Change) -> bool:
    return is_dir(change.old) and not is_dir(change.new)


def _children(staged: Staged, folder: str) -> list[str]:
    return [join(folder, name) for name in staged.by_folder.get(folder, [])]


def _above(staged: Staged, paths: Iterable[str]) -> list[Change]:
    """Deepest first."""
    folders = {folder for path in paths for folder in parents(path) if folder in staged}
    return [staged[folder] for folder in sorted(folders, reverse=True)]


def part_to_apply(staged: Staged, select: Callable[[Change], bool]) -> list[Change]:
    """The selected changes, with the folders that come and go with them."""
    shown = {change.path for change in listed(staged.values())}
    chosen = {path for path in shown if select(staged[path])}
    for folder in _above(staged, chosen):
        emptied = chosen.issuperset(_children(staged, folder.path))
        if folder.path not in shown and (_makes_folder(folder) or emptied):
            chosen.add(folder.path)
    for path in chosen:
        needed = [it.path for it in _above(staged, [path]) if _makes_folder(it)]
        if _removes_folder(staged[path]):
            needed += _children(staged, path)
        if missing := [it for it in needed if it not in chosen]:
            message = visible_line(f"{path} cannot be applied without the change to {missing[0]}")
            raise Invalid("invalid_arguments", message, "select both, or approve the whole plan.")
    return [staged[path] for path in sorted(chosen)]


def part_to_drop(view: View, select: Callable[[Change], bool], clashes: Container[str]) -> list[Change]:
    """The selected changes, with all that cannot stand without them. Git's files go all, or none."""
    staged = view.staged
    chosen = {path for path, change in staged.items() if select(change)}
    made = {path for path in chosen if _makes_folder(staged[path])}
    chosen |= {path for path in staged if made and not made.isdisjoint(parents(path))}
    for folder in _above(staged, chosen):
        is_for_contents = folder.old is None or folder.path in clashes  # with what the person put there
        emptied = is_for_contents and chosen.issuperset(_children(staged, folder.path))
        if emptied or _removes_folder(folder):
            chosen.add(folder.path)
    git_data = {path for path, change in staged.items() if git.role_of(change)}
    if git_data & chosen:
        chosen |= git_data
    return [staged[path] for path in sorted(chosen)]


def overlap(workspace: Workspace, returning: list[Change], staged: Staged) -> set[str]:
    """The paths at which changes that were dropped clash with what the plan holds now."""
    paths = {change.path for change in returning}
    found = set()
    for change in returning:
        now = staged.get(change.path)
        if now and (now.old, now.new) != (change.old, change.new):
            found.add(change.path)
    for folder in (*returning, *staged.values()):
        # One side removes a folder in which the other has put something.
        if is_dir(folder.old) != is_dir(folder.new) and is_dir(workspace.stat(folder.path)):
            others = staged.values() if folder.path in paths else returning
            found |= {it.path for it in others if it.new and is_within(it.path, folder.path)}
    return found
