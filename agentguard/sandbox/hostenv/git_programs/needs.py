"""Which files of the host are opened, read-only, so that a hook or filter can run.

They are opened one by one, and never one that holds a secret. How much a name can open depends on its author.
"""

import os
import re
from typing import Literal

from agentguard.base.state_home import state_home
from agentguard.base.storage import is_within
from agentguard.core import git
from agentguard.core.files import Trail, Workspace, trace
from agentguard.sandbox.hostenv.git_programs import texts
from agentguard.sandbox.hostenv.settings import read
from agentguard.sandbox.hostenv.toolchains import Grants
from agentguard.sandbox.hostenv.tools import TOOLS, locate, matching, names_in

Author = Literal[
    "person",  # their own settings and scripts, which open code
    "repository",  # a git folder, which opens only programs and what they source: it may be an archive's
    "project",  # a work tree, which opens nothing beyond itself
]

_MOST_FILES = 200  # in one folder, with those beneath it
_MOST_BYTES = 1 << 20  # of a text, which must be read whole to be judged
_SCRIPT = re.compile(r".*\.(?:sh|bash|zsh|py|pl|rb|[cm]?js|lua|php|sed|awk|jq)")
_PASSED_OVER = re.compile(r"\.git|__pycache__|.*\.sample")
# A hook reads these for PATH or for git's settings, which a command has anyway.
_STARTUP = re.compile(r".*/\.(?:\w*(?:rc|profile|env)|gitconfig)")
_MAGIC = (b"#!", b"\x7fELF")
_KERNEL = ("/proc/", "/sys/", "/dev/")


class Closed(Exception):
    """A file that is needed stays out of the sandbox. Its text is the cause, and on a second line a hint."""


class Needs:
    """Collects what it opens. With no `grants`, commands run where the host's files cannot be had."""

    def __init__(self, workspace: Workspace, grants: Grants | None) -> None:
        self.workspace, self._grants = workspace, grants
        self._home = os.path.realpath(os.path.expanduser("~"))
        self._tree = workspace.enclosing_git.tree if workspace.enclosing_git else workspace.path
        self._followed: set[tuple[str, Author]] = set()
        self._sourced: set[str] = set()  # real paths
        self.files: set[str] = set()  # real paths
        self.folders: set[str] = set()  # which may be listed
        self.links: dict[str, str] = {}
        self.home_links: dict[str, str] = {}  # so that `~` leads to them
        self.venvs: set[str] = set()
        self.sources: set[str] = set()  # whose change would alter any of this

    @property
    def is_local(self) -> bool:
        return self._grants is not None

    def added_to(self, grants: Grants) -> Grants:
        def is_new(path: str) -> bool:
            return not any(is_within(path, granted) for granted in grants.read)

        def is_new_secret(path: str) -> bool:
            return not is_new(path) and texts.code_has_secret(os.fsdecode(read(path)))

        return grants._replace(
            read=[*grants.read, *sorted(filter(is_new, self.files))],
            links=grants.links | {link: to for link, to in self.links.items() if is_new(link)},
            secret=[*grants.secret, *filter(is_new_secret, self._activation_scripts())],
            listed=tuple(sorted(self.folders)),
        )

    def _activation_scripts(self) -> list[str]:
        """People export their keys there."""
        found = (path for venv in self.venvs for path in matching(venv, "bin/*ctivate*"))
        return sorted(set(map(os.path.realpath, found)))

    def root_of(self, path: str) -> str | None:
        """The part of a command's view that holds it."""
        return next((root.path for root in self.workspace.roots if is_within(path, root.path)), None)

    def author_of(self, path: str, named_by: Author) -> Author:
        """Of a real path, or of a link itself."""
        git_root = self.workspace.git_root
        if git_root and is_within(path, git_root.path):
            return "project" if named_by == "project" else "repository"
        if not is_within(path, self._tree):
            return named_by
        is_gits = ".git" in os.path.relpath(path, self._tree).split("/")[:-1]
        return "repository" if is_gits and named_by != "project" else "project"

    def program(self, path: str, author: Author, *, is_proven: bool = False) -> None:
        """Open it and all that it names, or raise `Closed`. `is_proven`: it need not look like code."""
        if author == "person" and self._add_venv(path):
            return
        trail = trace(path)
        is_code = _is_code(path) if author == "person" else _is_program(path)
        if not (is_proven or is_code or self._is_visible(trail)):
            raise self._closed(trail, "is not a program")
        self._open(path, author, is_code=True)

    def named_file(self, word: str, author: Author) -> None:
        """As `program`, for a word that may be the absolute path of one."""
        path = os.path.expanduser(word)
        if not os.path.isabs(path) or path.startswith(_KERNEL) or _STARTUP.fullmatch(path):
            return
        if self.root_of(os.path.normpath(path)) and not word.startswith("~"):
            return
        if not ((self.is_local or word.startswith("~")) and os.path.isfile(path)):
            return
        if not _is_of_a_toolchain(path):
            self.program(path, author)
        elif _is_program(path) and self._is_visible(trace(path)):  # and not a script that sets PATH
            self._link_from_home(path, path)

    def folder(self, path: str, author: Author, but: tuple[str, ...] = ()) -> list[str]:
        """Open what is in it, unless that is much. Raises for code that stays closed. Returns its links."""
        real = os.path.realpath(path)
        is_wide = is_within(self._home, real) or is_within(self._tree, real)
        if is_wide or not os.path.isdir(real) or (names := _files_in(real)) is None:
            return []
        self.sources |= {real, *(os.path.dirname(f"{real}/{name}") for name in names)}
        for name in set(names).intersection(but):
            self._note_sourced(f"{real}/{name}")
        for name in names:
            if name not in but and (os.path.islink(f"{real}/{name}") or not self.root_of(real)):
                self._open_beside(f"{path}/{name}", author)
        if not self.root_of(real) and any(is_within(file, real) for file in self.files):
            self.folders.add(real)
        return [f"{real}/{name}" for name in names if name not in but and os.path.islink(f"{real}/{name}")]

    def _note_sourced(self, script: str) -> None:
        if self.author_of(os.path.realpath(script), "person") != "person":
            return  # it came with the repository, and could name anything
        names = texts.sourced_in(os.fsdecode(read(script)))
        self._sourced |= {os.path.realpath(f"{os.path.dirname(script)}/{name}") for name in names}

    def _open_beside(self, path: str, author: Author) -> None:
        self.sources.add(path)
        if not os.path.isfile(path):
            return
        if _is_code(path):
            self.program(path, author, is_proven=self._is_itself(path))
        elif not os.path.islink(path):
            try:
                self._open(path, author, is_code=False)
            except Closed:
                return  # a key that lies with the hooks is not thereby needed

    def _is_itself(self, path: str) -> bool:
        """Whether it is no link, or the person's own to a file of its name, as dotfile managers make."""
        folder, name = os.path.split(path)
        is_persons = self.author_of(f"{os.path.realpath(folder)}/{name}", "person") == "person"
        return not os.path.islink(path) or (is_persons and os.path.basename(os.path.realpath(path)) == name)

    def _add_venv(self, path: str) -> bool:
        prefix, name = os.path.split(os.path.dirname(path))
        is_venv = self.is_local and name == "bin" and os.path.exists(f"{prefix}/pyvenv.cfg")
        if not is_venv or self.author_of(os.path.realpath(prefix), "person") != "person":
            return False
        self.venvs.add(prefix)
        self._link_from_home(path, path)
        return True

    def _is_visible(self, trail: Trail) -> bool:
        real = trail.real or ""
        if self.root_of(real):
            return True
        if self._grants is None or any(is_within(real, secret) for secret in self._grants.secret):
            return False
        return any(is_within(real, granted) for granted in self._grants.read)

    def _open(self, path: str, author: Author, *, is_code: bool) -> None:
        trail = trace(path)
        real = trail.real or path
        for step in (*trail.links, *([real] if author == "repository" else [])):
            author = self.author_of(step, author)
        is_visible = self._is_visible(trail)
        if self.root_of(real) or not is_visible:
            self.sources.add(path)
        if why := self._fault(trail, author, is_code, is_visible):
            raise self._closed(trail, why)
        if not is_visible:
            self.files.add(real)
        self.links |= {link: to for link, to in trail.links.items() if not self.root_of(link)}
        self._link_from_home(path, real)
        is_system = real.startswith(("/usr/", "/bin/", "/nix/"))
        if is_code and not is_system and (path, author) not in self._followed:
            self._followed.add((path, author))
            try:
                self._follow(path, real, self.author_of(real, author))
            except Closed:
                self._followed.remove((path, author))  # so that the next hook that needs it fails too
                raise

    def _fault(self, trail: Trail, author: Author, is_code: bool, is_visible: bool) -> str | None:
        real = trail.real or ""
        if any(is_within(it, state_home()) or it.startswith(_KERNEL) for it in (real, *trail.links)):
            return "is, or is reached through, a file of the system's or of agentguard's own"
        if is_within(real, self.workspace.path):
            is_hidden = self.workspace.is_hidden(os.path.relpath(real, self.workspace.path))
            return "is hidden by the policy" if is_hidden else None
        if is_visible:
            return None
        if not self.is_local:
            return "is outside the workspace"
        if author == "project" and not is_within(real, self._tree):
            return "is named by a file or link of the project's"
        is_free = is_code or real.endswith("/.gitignore")  # husky writes both, and git tracks neither
        if author == "project" and not (is_free or git.is_tracked_above(self.workspace, real)):
            return "is not tracked by git"
        is_run = real in self._sourced or (is_code and os.access(real, os.X_OK))
        if author == "repository" and not is_run:
            return "is not a program, and only the repository leads to it"
        shared = os.path.commonpath([real, self.workspace.path])
        if self.workspace.rules_from(shared).matches(os.path.relpath(real, shared)):
            return "is hidden by the policy"
        return _fault_in_content(real, is_code)

    def _follow(self, path: str, real: str, author: Author) -> None:
        content = read(real)
        if b"\0" in content:
            return
        text = os.fsdecode(content)
        for word in texts.paths_in(text):
            self.named_file(word, author)
        for script in dict.fromkeys([path, real]):
            if self.root_of(os.path.realpath(os.path.dirname(script))):  # where a link could lead anywhere
                self._open_parts(f"{script}.d", author)
                continue
            self._note_sourced(script)
            self.folder(f"{script}.d", author)
            for name in texts.neighbours_in(text):
                self._open_neighbour(os.path.dirname(script), name, author)

    def _open_parts(self, folder: str, author: Author) -> None:
        """The programs in a folder such as `pre-commit.d`, if that is a link."""
        if not os.path.islink(folder):
            return
        self.sources.add(folder)
        for part in filter(_is_program, (f"{folder}/{name}" for name in names_in(folder))):
            self.program(part, author)
            self.folders.add(os.path.realpath(folder))

    def _open_neighbour(self, folder: str, name: str, author: Author) -> None:
        path = os.path.normpath(f"{folder}/{name}")
        if os.path.isdir(path):
            is_beneath = path != folder and is_within(path, folder)
            if is_beneath and os.path.realpath(folder) != self._home:
                self.folder(path, author)
                for inner in (_files_in(path) or ()) if author == "repository" else ():
                    self._open(f"{path}/{inner}", author, is_code=_is_code(f"{path}/{inner}"))
        elif os.path.isfile(path) and not _STARTUP.fullmatch(path):
            if self._is_itself(path) and os.path.dirname(os.path.realpath(path)) != self._home:
                self._open(path, author, is_code=_is_code(path))
            else:
                self.program(path, author)

    def _link_from_home(self, path: str, target: str) -> None:
        for home in (os.path.expanduser("~"), self._home):
            if is_within(os.path.normpath(path), home):
                self.home_links[os.path.relpath(path, home)] = target

    def _closed(self, trail: Trail, why: str) -> Closed:
        if not self.is_local:
            return elsewhere(f"{trail.real} is outside the workspace")
        if self.root_of(trail.real or ""):
            return Closed(f"{trail.real} {why}\nhint: an operator can change `hidden` under [paths].")
        hint = "an operator can open it to every command, by adding it to `read` under [sandbox]."
        return Closed(f"{trail.real} {why}, so it stays out of the sandbox\nhint: {hint}")

    def at_top(self, hook: str, tree: str) -> list[str]:
        """Open the tracked files that a hook names from the top of a work tree above. Returns those names."""
        if not tree or is_within(tree, self.workspace.path) or b"\0" in (content := read(hook)):
            return []
        words = [os.path.normpath(word) for word in texts.paths_in(os.fsdecode(content))]
        paths = {
            word: os.path.normpath(f"{tree}/{word}") for word in words if not word.startswith(("/", ".."))
        }
        names = [word for word, path in paths.items() if os.path.isfile(path) and not self.root_of(path)]
        for name in names:
            if git.is_tracked_above(self.workspace, paths[name]):
                self._open(paths[name], "project", is_code=_is_code(paths[name]))
        return names


def elsewhere(cause: str) -> Closed:
    hint = (
        'choose backend = "auto" under [sandbox], or keep it in the workspace and name it in the'
        " repository's own settings. Or leave the edits uncommitted, for the person to commit."
    )
    return Closed(f"{cause}, and this backend runs commands without this machine's files\nhint: {hint}")


def _is_of_a_toolchain(path: str) -> bool:
    """What commands get of those is settled already."""
    return any((folder := locate(tool.places)) and is_within(path, folder) for tool in TOOLS.values())


def _is_program(path: str) -> bool:
    return os.access(path, os.X_OK) and read(path).startswith(_MAGIC)


def _is_code(path: str) -> bool:
    return bool(_SCRIPT.fullmatch(os.path.realpath(path))) or read(path).startswith(_MAGIC)


def _fault_in_content(real: str, is_code: bool) -> str | None:
    content = read(real)
    if is_code and content.startswith(b"\x7fELF"):
        return None
    if not os.path.isfile(real) or os.path.getsize(real) > _MOST_BYTES:
        return "is too large to be checked for secrets, or is not a file"
    is_text = is_code and b"\0" not in content
    has_secret = (
        texts.code_has_secret(os.fsdecode(content)) if is_text else texts.is_secret_data(real, content)
    )
    return "seems to hold a secret" if has_secret or texts.is_list_of_secrets(real) else None


def _files_in(folder: str) -> list[str] | None:
    """With those beneath it. None if they are too many."""
    found, waiting, seen = [], [""], 0
    while waiting:
        inner = waiting.pop()
        for name in names_in(f"{folder}/{inner}"):
            if (seen := seen + 1) > _MOST_FILES:
                return None
            path = f"{folder}/{inner}{name}"
            if _PASSED_OVER.fullmatch(name):
                continue
            if os.path.isdir(path) and not os.path.islink(path):
                waiting.append(f"{inner}{name}/")
            else:
                found.append(inner + name)
    return found
