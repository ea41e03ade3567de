"""The workspace as a plan would leave it, with hidden paths absent."""

import errno
import os
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import BinaryIO

from agentguard.base.display import visible_line
from agentguard.base.storage import is_within
from agentguard.core.files import links
from agentguard.core.files.entries import Change, Entry, Node, Type, is_dir, join, parent, parents
from agentguard.core.files.root import ABSENT
from agentguard.core.files.workspace import Workspace
from agentguard.errors import Denied, Failed, Invalid

MAX_PATH_BYTES = 2048
MAX_NAME_BYTES = 255
MAX_DEPTH = 128


class Staged(dict[str, Change]):
    """A plan's changes at one moment. A removed folder lists all that was in it; new folders are listed.

    Readers share it, so it is never changed once it has been handed on.
    """

    def __init__(
        self,
        changes: Mapping[str, Change] | None = None,
        revision: str = "",
        stand_ins: frozenset[str] = frozenset(),
    ) -> None:
        super().__init__(changes or {})
        self.revision = revision  # differs whenever the changes do
        self.stand_ins = stand_ins  # for a sandbox: hidden paths whose staged copy holds nothing secret

    @cached_property
    def by_folder(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for path in self:
            folder, _, name = path.rpartition("/")
            names.setdefault(folder, []).append(name)
        return names

    @cached_property
    def occupied(self) -> set[str]:
        """The files and links that it holds, and the folders above those."""
        files = {path for path, change in self.items() if change.new and not is_dir(change.new)}
        return files | {up for folder in set(map(parent, files)) for up in (folder, *parents(folder))}


def path_fault(path: str) -> str | None:
    """Why no plan can hold this path, if none can."""
    try:
        raw = os.fsencode(path)
    except UnicodeEncodeError:
        return "cannot be encoded (a lone surrogate, or a locale that needs PYTHONUTF8=1)"
    if b"\0" in raw:
        return "holds a NUL character"
    if len(raw) > MAX_PATH_BYTES:
        return f"is longer than {MAX_PATH_BYTES} bytes"
    if raw.count(b"/") > MAX_DEPTH:
        return f"is more than {MAX_DEPTH} folders deep"
    if len(raw) > MAX_NAME_BYTES and max(map(len, raw.split(b"/"))) > MAX_NAME_BYTES:
        return f"holds a name longer than {MAX_NAME_BYTES} bytes"
    return None


class View:
    def __init__(self, workspace: Workspace, staged: Staged | None = None) -> None:
        self.workspace = workspace
        self.blobs = workspace.blobs
        self.staged = Staged() if staged is None else staged

    def change(self, path: str) -> Change | None:
        return self.staged.get(path)

    def is_hidden(self, path: str, is_dir: bool) -> bool:
        return path not in self.staged.stand_ins and self.workspace.is_hidden(path, is_dir)

    def without_hidden(self, folder: str, names: dict[str, Type]) -> dict[str, Type]:
        shown = self.workspace.without_hidden(folder, names)
        if len(shown) == len(names) or not self.staged.stand_ins:
            return shown
        return shown | {name: it for name, it in names.items() if join(folder, name) in self.staged.stand_ins}

    def _staged_names(self, folder: str) -> list[str]:
        return self.staged.by_folder.get(folder, [])

    def _covered(self, path: str) -> bool:
        """A folder above is removed or replaced, so whatever is on disk there is not in the view."""
        return any(above and not is_dir(above.new) for above in map(self.change, parents(path)))

    def _node(self, path: str) -> Node | None:
        """Hidden or not."""
        if change := self.change(path):
            new = change.new
            return new and Node(new.type, new.mode, new.size, change.mtime_ns)
        return None if self._covered(path) else self.workspace.stat(path)

    def stat(self, path: str) -> Node | None:
        node = self._node(path)
        return None if node is None or self.is_hidden(path, node.type == "dir") else node

    def resolve(self, path: str, cwd: str = "", follow: bool = True) -> str:
        """The real path that `path` names. With `follow` off, a link in last place stands for itself."""
        hint = "use a path inside the workspace; relative paths start at its root."
        return self._find(path, cwd, follow, [self], hint)[1]

    def locate(self, path: str, cwd: str = "") -> tuple["View", str]:
        """`resolve`, for reading: the path may also lead into a readable folder, which has its own view."""
        hint = (
            "use a path inside the workspace; relative paths start at its root. To let another folder be"
            ' read, an operator can name it under [paths], as in readable = ["../lib"].'
        )
        try:
            return self._find(path, cwd, True, [self], hint)
        except Denied as error:
            if error.code != "outside_workspace":
                raise
        hint = " ".join([hint, *map(visible_line, self.workspace.unusable())])
        return self._find(path, cwd, True, [self, *map(View, self.workspace.readable())], hint)

    def _find(self, path: str, cwd: str, follow: bool, views: list["View"], hint: str) -> tuple["View", str]:
        """The first of `views` that holds where `path` leads, and the real path in it."""
        if fault := path_fault(path):
            message = f"the path {visible_line(path[:80])} {fault}"
            raise Invalid("invalid_arguments", message, "use another path.")
        crossed: list[str] = []  # the links in those views

        def holder(step: str) -> tuple[View | None, str]:
            for view in views:
                if is_within(step, view.workspace.path):
                    return view, step[len(view.workspace.path) + 1 :]
            return None, step

        def link_at(step: str, last: bool) -> str | None:
            view, here = holder(step)
            if not (view and here):  # the workspace may be spelt through a link outside it
                return os.readlink(step) if os.path.islink(step) else None
            node = view._node(here)
            if view.is_hidden(here, is_dir(node) if node else not last):
                raise view.workspace.hidden_error(here)
            if node is None or node.type != "link" or (last and not follow):
                return None
            target = view.readlink(here)
            crossed.append(f"{view.workspace.name(here)} -> {target}")
            return target

        request = os.path.expanduser(path) if path.startswith("~/") or path == "~" else path
        real, arrived = links.follow(request, os.path.join(self.workspace.path, cwd), link_at)
        view, inner = holder(real)
        if view is None:
            why = f": the link {visible_line(crossed[-1])} leads out of it" if crossed else ""
            raise Denied("outside_workspace", f"{visible_line(path)} is outside the workspace{why}", hint)
        if not arrived:
            raise Failed("link_loop", f"{visible_line(path)}: its links form a loop", "use the real path.")
        return view, inner

    def _all_names(self, folder: str) -> dict[str, Type]:
        own = self.change(folder)
        if self._covered(folder) or (own and not is_dir(own.new)):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), folder)
        try:
            names = self.workspace.names(folder)
        except OSError as error:
            if error.errno not in ABSENT or not (own or self._staged_names(folder)):
                raise
            names = {}
        for name in self._staged_names(folder):
            change = self.change(join(folder, name))
            if change and change.new:
                names[name] = change.new.type
            elif change:
                names.pop(name, None)
        return names

    def names(self, folder: str) -> dict[str, Type]:
        return self.without_hidden(folder, self._all_names(folder))

    def walk(self, folder: str, enter: Callable[[str], bool] | None = None) -> Iterator[tuple[str, Type]]:
        """All beneath `folder`, each folder before its contents. Links are not followed."""
        levels = [(folder, iter(sorted(self.names(folder).items())))]
        while levels:
            folder, items = levels[-1]
            prefix = join(folder, "")
            for name, kind in items:
                path = prefix + name
                yield path, kind
                if kind == "dir" and (enter is None or enter(path)):
                    levels.append((path, iter(sorted(self.names(path).items()))))
                    break
            else:
                levels.pop()

    def _source(self, path: str, kind: Type) -> Entry | None:
        """The staged entry to read from, or None for the disk."""
        if self.is_hidden(path, False):
            raise self.workspace.hidden_error(path)
        change = self.change(path)
        if change and change.new and change.new.type == kind:
            return change.new
        if change or self._covered(path):
            raise FileNotFoundError(errno.ENOENT, f"No such {kind}", path)
        return None

    def open(self, path: str) -> BinaryIO:
        if entry := self._source(path, "file"):
            return open(self.blobs.path(entry.hash), "rb", buffering=8192)
        return self.workspace.file(path)

    def read(self, path: str) -> bytes:
        with self.open(path) as file:
            return file.read()

    def readlink(self, path: str) -> str:
        if entry := self._source(path, "link"):
            return os.fsdecode(self.blobs.read(entry.hash))
        return self.workspace.readlink(path)

    def entry(self, path: str, *, keep: bool = True) -> Entry | None:
        """What the path holds. With `keep`, its content is in `blobs`."""
        if self.stat(path) is None:
            return None
        if change := self.change(path):
            return change.new
        return self.workspace.entry(path, keep=keep)


def differing(before: Mapping[str, object], now: Mapping[str, object]) -> list[str]:
    """The paths for which the two hold something else."""
    if before is now:
        return []
    return [path for path in before.keys() | now.keys() if before.get(path) != now.get(path)]
