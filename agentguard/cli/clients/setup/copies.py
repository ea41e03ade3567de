"""Copy the person's instructions, skills and scripts for the private home."""

import os
import re
from collections import deque
from collections.abc import Sequence

from agentguard.base.display import some
from agentguard.base.storage import is_within
from agentguard.cli.clients.setup import secrets
from agentguard.cli.clients.setup.places import Places
from agentguard.core.backend import CLIENT_HOME
from agentguard.core.wrap.given import Sight

_MOST_BYTES, _MOST_FILES = 128 << 20, 20_000
_SKIPPED = (".git", ".system", "__pycache__")  # the second is Codex's own, which it writes again
_PACKAGES = {"node_modules", "site-packages"}
_IMPORT = re.compile(r"(?<![^\s\ufeff])@([\w~./-]*\w)")
_HIDDEN = "it is hidden, a login or a file of settings, or it leads to one"
_BY_THE_PROJECT = "only a file in the project names it. List it under sandbox.read"


class LeftOut:
    """What could not come, by the reason, which says how to grant it."""

    def __init__(self) -> None:
        self._names: dict[str, dict[str, None]] = {}

    def add(self, name: str, why: str) -> None:
        self._names.setdefault(why, {})[name] = None

    def lines(self) -> list[str]:
        return [f"Left out {some(list(names), 8)}: {why}." for why, names in self._names.items()]


class Copies:
    """`closed` are paths that are never copied as they are, and `mirrored` those that will be."""

    def __init__(
        self, places: Places, sight: Sight, closed: Sequence[str], mirrored: Sequence[str], left_out: LeftOut
    ) -> None:
        self.files: dict[str, bytes] = {}
        self._places, self._sight, self._left_out = places, sight, left_out
        self._closed = [os.path.realpath(path) for path in closed]
        self._closed_files = {_identity(path) for path in closed if os.path.isfile(path)}
        self._mirrored = re.compile("|".join(rf"{re.escape(path)}(?![\w.-])" for path in mirrored) or "(?!)")
        self._room = _MOST_BYTES

    def relocated(self, text: str) -> str:
        """With the paths of the copies in place of the person's own."""
        return self._mirrored.sub(lambda match: f"{CLIENT_HOME}/{self._places.inside(match[0])}", text)

    def add_tree(self, top: str, inside: str, *, imports: bool = False, is_published: bool = False) -> None:
        """Breadth first, so that at the limit it is a skill's packages that are missing and not its text."""
        waiting: deque[tuple[str, str, tuple[str, ...]]] = deque([(top, inside, ())])
        while waiting:
            path, inside, above = waiting.popleft()
            if os.path.isfile(path):
                is_package = not _PACKAGES.isdisjoint(inside.split("/"))
                self._add(path, inside, imports=imports, is_published=is_published or is_package)
            elif os.path.isdir(path) and (real := os.path.realpath(path)) not in above:
                names = self._names_in(path, real)
                waiting += [(f"{path}/{name}", f"{inside}/{name}", (*above, real)) for name in names]
            elif os.path.islink(path) and not os.path.exists(path):
                self._left_out.add(self._places.shown(path), "it is a link that leads nowhere")

    def _names_in(self, folder: str, real: str) -> list[str]:
        if self._sight.hides(folder) or any(
            is_within(it, real) or is_within(real, it) for it in self._closed
        ):
            self._left_out.add(self._places.shown(folder), _HIDDEN)
            return []
        try:
            return sorted(name for name in os.listdir(folder) if name not in _SKIPPED)
        except OSError:
            self._left_out.add(self._places.shown(folder), "it cannot be read")
            return []

    def add_file(self, path: str, named_in: str, *, imports: bool = False) -> str | None:
        """Returns its path in the sandbox, if it can come. A project's file can name only the project's."""
        inside, is_projects = self._places.inside(path), self._sight.is_projects
        if inside not in self.files:
            is_foreign = not (is_projects(path) or self._mirrored.match(path))
            if is_foreign and os.path.isabs(named_in) and is_projects(named_in):
                if self._sight.reads(path):
                    return os.path.realpath(path)
                self._left_out.add(self._places.shown(path), _BY_THE_PROJECT)
            else:
                self._add(path, inside, imports=imports, is_published=False)
        return f"{CLIENT_HOME}/{inside}" if inside in self.files else None

    def _add(self, path: str, inside: str, *, imports: bool, is_published: bool) -> None:
        content = self._read(path)
        if content is None:
            return
        self.files[inside] = content  # first, since files can import each other
        self._room -= len(content)
        if b"\0" in content:
            return
        text = content.decode(errors="surrogateescape")
        if not is_published and text != (text := secrets.blanked(text)):
            self._left_out.add(f"part of {self._places.shown(path)}", "it looks like a credential")
        if imports:
            text = _IMPORT.sub(lambda match: f"@{self._imported(match[1], path)}", text)
        self.files[inside] = self.relocated(text).encode(errors="surrogateescape")

    def _read(self, path: str) -> bytes | None:
        real, why = os.path.realpath(path), _HIDDEN
        try:
            if len(self.files) >= _MOST_FILES or os.path.getsize(real) > self._room:
                why = f"the set-up is over {_MOST_BYTES >> 20} MiB or {_MOST_FILES:,} files"
            elif _identity(real) not in self._closed_files and not any(
                is_within(real, it) for it in self._closed
            ):
                with open(real, "rb") as file:
                    content = file.read(self._room)
                if not self._sight.hides(path, content):
                    return content
        except OSError:
            why = "it cannot be read"
        self._left_out.add(self._places.shown(path), why)
        return None

    def _imported(self, name: str, importer: str) -> str:
        for folder in map(os.path.dirname, (importer, os.path.realpath(importer))):
            path = os.path.normpath(os.path.join(folder, self._places.expanded(name)))
            if os.path.isfile(path):
                return self.add_file(path, importer, imports=True) or name
        return name


def _identity(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino
