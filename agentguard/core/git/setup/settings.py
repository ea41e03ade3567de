"""Git's settings as git resolves them: the system's, the user's and a repository's, with their includes."""

import os
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from agentguard.core.git.formats import disk
from agentguard.core.git.formats.disk import Checkout
from agentguard.core.policy.paths import escape, name_regex

Scope = Literal["system", "global", "repository", "command"]

SYSTEM_FILE = "/etc/gitconfig"
_INCLUDE = re.compile(r"include\.path|includeif\.(.*)\.path")
_REMOTE_URL = re.compile(r"remote\..*\.url")
_BY_REMOTE = "hasconfig:remote.*.url:"
_DEEPEST = 10  # git's own limit
_MOST_FILES = 1000  # files that include each other multiply


class Setting(NamedTuple):
    key: str
    value: str
    scope: Scope
    file: str
    branches: tuple[str, ...] = ()  # it holds only on a branch that matches each of these patterns
    by_place: bool = False  # it holds because of where the git folder is, which a sandbox can change


class Settings(NamedTuple):
    entries: list[Setting]  # in git's order, in which the last one wins
    sources: list[str]  # the files to watch for a change

    def on(self, branch: str) -> list[Setting]:
        """Those that hold on this branch. With a detached HEAD it is empty."""
        return [
            setting
            for setting in self.entries
            if all(_is_on(pattern, branch) for pattern in setting.branches)
        ]


def settings_for(folder: str) -> Settings:
    """As git finds them when it starts in `folder`. Outside a repository, as for a new one there."""
    checkout = next(disk.checkouts(folder), Checkout(folder, f"{folder}/.git"))
    reader = _SettingsReader(checkout, [])
    if any(setting.key.startswith(f"includeif.{_BY_REMOTE}") for setting in reader.entries):
        # The condition looks ahead, to remotes that later files name.
        urls = [setting.value for setting in reader.entries if _REMOTE_URL.fullmatch(setting.key)]
        reader = _SettingsReader(checkout, urls)
    return Settings(reader.entries, reader.files)


def possible_files(folder: str) -> list[str]:
    """Where git may start to read for this git folder, now or under other variables."""
    named = [file for _, file in _own_files()]
    return list(dict.fromkeys([SYSTEM_FILE, *_default_global_files(), *named, *_repository_files(folder)]))


def reads_system_file() -> bool:
    """False when a variable turns the usual one off, or names another."""
    return ("system", SYSTEM_FILE) in _own_files()


def included(file: str, key: str, value: str) -> str | None:
    """The file that this entry of `file` includes, whatever its condition."""
    if value and _INCLUDE.fullmatch(key):
        return os.path.join(os.path.dirname(file), as_path(value))
    return None


def as_path(value: str) -> str:
    return os.path.expanduser(value.removeprefix(":(optional)"))


def is_true(value: str) -> bool:
    return value.lower() not in ("", "false", "no", "off", "0")


def user_folder() -> str:
    return (os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")) + "/git"


def _default_global_files() -> list[str]:
    return [f"{user_folder()}/config", os.path.expanduser("~/.gitconfig")]


def _own_files() -> list[tuple[Scope, str]]:
    files: list[tuple[Scope, str]] = []
    if not is_true(os.environ.get("GIT_CONFIG_NOSYSTEM", "")):
        files.append(("system", os.environ.get("GIT_CONFIG_SYSTEM", SYSTEM_FILE)))
    named = os.environ.get("GIT_CONFIG_GLOBAL")
    for file in _default_global_files() if named is None else [named]:
        files.append(("global", file))
    return [(scope, file) for scope, file in files if file]


def _repository_files(folder: str) -> tuple[str, str]:
    return f"{disk.common_folder(folder)}/config", f"{folder}/config.worktree"


def _from_variables() -> Iterator[Setting]:
    count = os.environ.get("GIT_CONFIG_COUNT", "")
    for number in range(int(count) if count.isdecimal() else 0):
        written = os.environ.get(f"GIT_CONFIG_KEY_{number}", "")
        if "." not in written:
            return
        section, *subsection, name = written.split(".")
        key = ".".join([section.lower(), *subsection, name.lower()])
        yield Setting(key, os.environ.get(f"GIT_CONFIG_VALUE_{number}", ""), "command", "")


class _SettingsReader:
    def __init__(self, checkout: Checkout, urls: list[str]) -> None:
        self._checkout, self._urls = checkout, urls
        self.entries: list[Setting] = []
        self.files: list[str] = []
        for scope, file in _own_files():
            self._read(Setting("", "", scope, file))
        shared, per_worktree = _repository_files(checkout.folder)
        self._read(Setting("", "", "repository", shared))
        if is_true(dict(disk.entries(shared)).get("extensions.worktreeconfig", "")):
            self._read(Setting("", "", "repository", per_worktree))
        self.entries += _from_variables()

    def _read(self, source: Setting, depth: int = 0) -> None:
        """`source` is what the file's entries have in common."""
        if depth > _DEEPEST or (depth and len(self.files) > _MOST_FILES):
            return
        self.files.append(source.file)
        for key, value in disk.entries(source.file):
            self.entries.append(source._replace(key=key, value=value))
            other = included(source.file, key, value)
            if other is None:
                continue
            condition = key.removeprefix("includeif.").removesuffix(".path")
            if condition.startswith("onbranch:"):
                branches = (*source.branches, condition.removeprefix("onbranch:"))
                self._read(source._replace(file=other, branches=branches), depth + 1)
            elif key == "include.path" or self._holds(condition, source.file):
                by_place = source.by_place or condition.startswith("gitdir")
                self._read(source._replace(file=other, by_place=by_place), depth + 1)

    def _holds(self, condition: str, file: str) -> bool:
        if condition.startswith(_BY_REMOTE):
            return any(matches(condition.removeprefix(_BY_REMOTE), url) for url in self._urls)
        kind, _, written = condition.partition(":")
        if kind not in ("gitdir", "gitdir/i"):
            return False
        pattern = _folder_pattern(written, file)
        return any(matches(pattern, name, fold=kind == "gitdir/i") for name in _spellings(self._checkout))


def _spellings(checkout: Checkout) -> list[str]:
    """Of the git folder: git also tries the links by which the shell came to the work tree."""
    entered = os.environ.get("PWD", "")
    if entered and f"{os.path.realpath(entered)}/.git" == checkout.folder:
        return [checkout.folder, f"{entered}/.git"]
    return [checkout.folder]


def _folder_pattern(written: str, file: str) -> str:
    first, slash, rest = written.partition("/")
    pattern = written
    if first == "~":
        pattern = os.path.realpath(os.path.expanduser(first)).rstrip("/") + slash + rest
    elif first.startswith("~"):
        pattern = os.path.expanduser(written)
    elif first == "." and slash:
        pattern = escape(os.path.dirname(os.path.realpath(file))).rstrip("/") + slash + rest
    if not pattern.startswith("/"):
        pattern = f"**/{pattern}"
    return _with_contents(pattern)


def _with_contents(pattern: str) -> str:
    return f"{pattern}**" if pattern.endswith("/") else pattern


def _is_on(pattern: str, branch: str) -> bool:
    return bool(branch) and matches(_with_contents(pattern), branch)


def matches(pattern: str, text: str, fold: bool = False) -> bool:
    """Unlike an ignore rule, it must match the whole text, which can have empty names, as a URL does."""
    *folders, last = pattern.split("/")
    parts = ["(?:.*/)?" if name == "**" else f"{name_regex(name)}/" for name in folders]
    parts.append(".*" if last == "**" else name_regex(last))
    flags = re.IGNORECASE | re.ASCII if fold else re.NOFLAG
    return re.fullmatch("".join(parts), text, flags | re.DOTALL) is not None
