"""Git's pointers and configuration, read from the host by absolute path.

No plan can change these, so the disk is the truth about them. Nothing read here reaches the agent.
"""

import os
import re
import stat
from collections.abc import Iterator
from typing import NamedTuple

from agentguard.base.storage import upward
from agentguard.errors import SHORTAGES

_MOST_BYTES = 1 << 22
_LARGEST_INDEX = 512 << 20
TOKEN = re.compile(
    r"""[#;].*
      | \[ (?P<section>[\w-]+) (?P<sub>(?:"(?:\\.|[^"\\])*"|[^\]"])*) \]
      | (?P<key>[A-Za-z][\w-]*) [ \t]* (?:= (?P<value>(?:\\[\s\S]|"(?:\\[\s\S]|[^"\\\n])*"|[^\n"#;\\])*))?""",
    re.VERBOSE,
)
_ESCAPES = {"n": "\n", "t": "\t", "b": "\b", "\n": ""}


class Checkout(NamedTuple):
    """A work tree and its git folder."""

    tree: str
    folder: str

    def name_of(self, absolute: str) -> str:
        return absolute[len(self.tree) :].lstrip("/")


def bytes_of(path: str, most: int) -> bytes:
    """The start of a regular file; empty when there is none to read."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except (OSError, ValueError) as error:
        if getattr(error, "errno", None) in SHORTAGES:  # which says nothing of the file
            raise
        return b""
    try:
        found = os.fstat(fd)
        return os.read(fd, min(found.st_size, most)) if stat.S_ISREG(found.st_mode) else b""
    finally:
        os.close(fd)


def index_file(folder: str, name: str) -> bytes:
    """A git folder's index, or the shared part of a split one."""
    return bytes_of(f"{folder}/{name}", _LARGEST_INDEX)


def text_of(path: str) -> str:
    """A small file without its last line end."""
    data = bytes_of(path, _MOST_BYTES)
    return "" if b"\0" in data else os.fsdecode(data).rstrip("\r\n")


def settings(path: str) -> list[tuple[str, str]]:
    """The entries of one configuration file, with any subsection written `section.*.key`."""
    return [(re.sub(r"\..*\.", ".*.", key), value) for key, value in entries(path)]


def entries(path: str) -> list[tuple[str, str]]:
    return parse(text_of(path))


def parse(text: str) -> list[tuple[str, str]]:
    """One configuration file as (key, value), with keys as git lists them. A key alone means true."""
    found = []
    for key, token in tokens(text.replace("\r\n", "\n")):
        if token["key"]:
            written = "true" if token["value"] is None else token["value"].strip(" \t\r")
            found.append((key, re.sub(r'(?s)\\(.)|"', _unquote, written)))
    return found


def tokens(text: str) -> Iterator[tuple[str, re.Match[str]]]:
    """Each section's header and each entry, with its full name."""
    section = ""
    for token in TOKEN.finditer(text):
        if token["section"]:
            section = token["section"].lower() + _subsection(token["sub"])
            yield section, token
        elif token["key"]:
            yield f"{section}.{token['key'].lower()}", token


def _subsection(written: str) -> str:
    """With its dot. Only the quoted form keeps its case."""
    dotted, quote, quoted = written.partition('"')
    name = re.sub(r"\\(.)", r"\1", quoted.removesuffix('"'))
    return dotted.strip().lower() + (f".{name}" if quote else "")


def _unquote(match: re.Match[str]) -> str:
    return _ESCAPES.get(match[1], match[1] or "")


def git_folder(tree: str) -> str | None:
    """The git folder of the work tree whose top is `tree`."""
    dot_git = os.path.join(tree, ".git")
    try:
        mode = os.lstat(dot_git).st_mode
    except OSError:
        return None
    if stat.S_ISDIR(mode):
        return dot_git
    if os.path.isdir(dot_git):
        return os.path.realpath(dot_git)
    pointer = text_of(dot_git)
    return _follow(tree, pointer.removeprefix("gitdir: ")) if pointer.startswith("gitdir: ") else None


def is_repository(folder: str) -> bool:
    return os.path.isfile(f"{folder}/HEAD") and all(
        os.path.isdir(f"{folder}/{it}") for it in ("objects", "refs")
    )


def common_folder(folder: str) -> str:
    """Where a git folder's objects and branches are: elsewhere for a linked worktree."""
    pointer = text_of(f"{folder}/commondir")
    return _follow(folder, pointer) if pointer else folder


def work_tree(folder: str) -> str | None:
    """The work tree that a git folder says is its own."""
    if pointer := text_of(f"{folder}/gitdir"):
        return os.path.dirname(_follow(folder, pointer))
    config = dict(settings(f"{folder}/config") + settings(f"{folder}/config.worktree"))
    if "core.worktree" in config:
        return _follow(folder, config["core.worktree"])
    return os.path.dirname(folder) if os.path.basename(folder) == ".git" else None


def checkouts(folder: str) -> Iterator[Checkout]:
    """The work trees that hold `folder`, nearest first."""
    for tree in upward(folder):
        if found := git_folder(tree):
            yield Checkout(tree, found)


def _follow(folder: str, pointer: str) -> str:
    return os.path.realpath(os.path.join(folder, pointer))
