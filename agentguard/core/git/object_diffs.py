"""The diffs of what a plan's git data holds, as far as the diff of its files does not show it already."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

from agentguard.base.display import some, visible, visible_line
from agentguard.core.files import View
from agentguard.core.git.formats.index import BadData
from agentguard.core.git.layout import role_of
from agentguard.core.git.objects import SUBMODULE, TREE, Commit, Leaf, Objects, file_leaf
from agentguard.core.git.repository import Repository, content

_MOST_SHOWN = 64 << 20  # characters of diffs, for a repository
_LEAST_SHOWN = 100

Differ = Callable[[str, bytes | None, bytes | None], str]  # a label, the old content and the new


@contextmanager
def noting(faults: list[str]) -> Iterator[None]:
    """One thing that cannot be read must not hide the others."""
    try:
        yield
    except (BadData, OSError) as error:
        faults.append(str(error))


def short(oid: str | None) -> str:
    return oid[:10] if oid else "nothing"


class ObjectDiffs:
    """Of one repository. Each change is shown once, and what cannot be read is added to `faults`."""

    def __init__(
        self, before: View, after: View, repository: Repository, faults: list[str], diff: Differ
    ) -> None:
        self.parts: list[str] = []
        self.told: set[str] = set()  # the objects that are accounted for
        self.objects = Objects(after, repository)
        self._before, self._after, self._repository = before, after, repository
        self._faults, self._differ = faults, diff
        self._room = _MOST_SHOWN
        self._shown: set[tuple[str, Leaf | None, Leaf | None]] = set()

    def commit(self, commit: Commit, *, may_lack_parent: bool) -> None:
        if commit.oid in self.told:
            return
        self.told.add(commit.oid)
        parents = "".join(f"parent {parent}\n" for parent in commit.parents)
        self.quote(f"commit {commit.oid}", parents + commit.text)
        base = commit.first_parent
        if base and may_lack_parent and not self.objects.has(base):
            base = None
        self.trees(f"commit {short(commit.oid)}", base, commit.oid)

    def quote(self, title: str, text: str) -> None:
        """Indented, so that no line of a message can pass for a line of the review."""
        body = "".join(f"    {line}\n" for line in visible(text).rstrip("\n").split("\n"))
        self._show(title, f"{visible_line(title)}\n{body}")

    def _show(self, label: str, text: str) -> None:
        """A few small objects can name each other into more text than memory holds."""
        self._room -= len(text) + _LEAST_SHOWN
        if self._room < 0:
            raise BadData(f"{label} and all after it, past {_MOST_SHOWN >> 20} MB of diffs")
        self.parts.append(text)

    def compare(self, label: str, old: bytes | None, new: bytes | None) -> None:
        if max(len(old or b""), len(new or b"")) > _MOST_SHOWN // 4:
            self._faults.append(f"{label} is over {_MOST_SHOWN >> 22} MB")
        else:
            self._show(label, self._differ(label, old, new))

    def trees(self, holder: str, old: str | None, new: str | None) -> None:
        met: set[str] = set()
        changed = self.objects.differences(self.objects.tree_of(old), self.objects.tree_of(new), met)
        above = []
        for path, (old_leaf, new_leaf) in changed.items():
            if not self.file(holder, path, old_leaf, new_leaf):
                above.append(path)
        if above:
            self._show(holder, f"{visible_line(holder)} changes, as shown above: {some(above, 20)}\n")
        self.told |= met

    def file(self, holder: str, name: str, old: Leaf | None, new: Leaf | None) -> bool:
        """Shows the change, unless that has been done: then False."""
        if old == new or (name, old, new) in self._shown:
            return False
        if self._room < 0:
            raise BadData(f"the rest of {holder}")
        self._shown.add((name, old, new))
        path = self._path_of(name)
        needed = True
        with noting(self._faults):
            if self._repository.tree is not None and path in self._after.staged:
                old_file = file_leaf(self._before, path, self._repository.algorithm)
                new_file = file_leaf(self._after, path, self._repository.algorithm)
                needed = (old, new) != (old_file, new_file)
            if needed:
                self._diff(f"{path} (in {holder})", old, new)
            if new and new.mode not in (SUBMODULE, TREE):
                self.told.add(new.oid)
        return needed

    def _path_of(self, name: str) -> str:
        """The file's path from the workspace, which leads upwards for one outside."""
        path = self._repository.path_of(name)
        if path is None:
            return "../" * self._repository.prefix.count("/") + name
        return path

    def _diff(self, label: str, old: Leaf | None, new: Leaf | None) -> None:
        modes = [f"{side.mode:06o}" if side else "none" for side in (old, new)]
        if modes[0] != modes[1] and not set(modes) <= {"none", "100644"}:
            self._show(label, f"{visible_line(label)}: mode {modes[0]} -> {modes[1]}\n")
        self.compare(label, self._bytes(old), self._bytes(new))

    def _bytes(self, leaf: Leaf | None) -> bytes | None:
        if leaf is None:
            return None
        if leaf.mode in (SUBMODULE, TREE):
            return f"{'Subproject commit' if leaf.mode == SUBMODULE else 'tree'} {leaf.oid}\n".encode()
        if not self.objects.has(leaf.oid):  # a partial clone
            return f"(the object {leaf.oid} is not in this repository)\n".encode()
        return self.objects.data(leaf.oid, "blob")

    @cached_property
    def _files(self) -> dict[str, list[str]]:
        """The plan's, by the SHA-256 of their new content."""
        files = defaultdict(list)
        for change in self._after.staged.values():
            if change.new and not role_of(change):
                files[change.new.hash].append(change.path)
        return files

    def large_files(self, paths: list[str]) -> None:
        files = self._files
        for path in paths:
            digest = path.rpartition("/")[2]
            label = f"Git LFS object {digest}"
            if files[digest]:
                self._show(label, f"{label} is, as shown above: {some(files[digest], 20)}\n")
            else:
                self.compare(label, None, content(self._after, path))

    def raw_object(self, oid: str) -> None:
        self.told.add(oid)
        kind, data = self.objects.read(oid)
        with suppress(BadData):  # a malformed tree is shown as it is
            if kind == "tree":
                leaves = self.objects.tree(oid).items()
                rows = [f"{leaf.mode:06o} {leaf.oid} {visible_line(name)}\n" for name, leaf in leaves]
                data = os.fsencode("".join(rows))
        self.compare(f"{kind} {oid}", None, data)
