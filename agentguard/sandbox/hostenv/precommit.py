"""pre-commit's store, cut down to this project's hooks.

The rest stays out of sight: the store keeps the unstaged changes of every project, and addresses with logins.
"""

import os
import re
from contextlib import closing, suppress
from typing import NamedTuple

from agentguard.core.files import Workspace
from agentguard.sandbox.hostenv.settings import is_beyond, read
from agentguard.sandbox.hostenv.tools import locate, matching

INDEX = ".cache/pre-commit/db.db"  # in the private home


class Store(NamedTuple):
    database: bytes = b""
    hooks: tuple[str, ...] = ()  # the folders that it lists
    venvs: tuple[str, ...] = ()  # from which git's hooks start pre-commit
    sources: tuple[str, ...] = ()


def store_for(opened: Workspace) -> Store:
    workspace = opened.path
    git_folder = opened.git_root.path if opened.git_root else f"{workspace}/.git"
    tops = [workspace, opened.enclosing_git.tree] if opened.enclosing_git else [workspace]
    found = [path for top in tops for path in matching(top, ".pre-commit-config.y*ml")]
    configs = [path for path in found if not os.path.islink(path)]
    if not configs:
        return Store()
    folder = os.path.realpath(locate("$PRE_COMMIT_HOME $XDG_CACHE_HOME/pre-commit") or workspace)
    index = f"{folder}/db.db"
    store = Store(venvs=tuple(_venvs(git_folder)), sources=(index, f"{git_folder}/hooks", *configs))
    if not is_beyond(index, workspace):
        return store
    import sqlite3

    words = set(re.findall(r"[^\s'\",{}]+", os.fsdecode(b"\n".join(map(read, configs)))))
    with suppress(sqlite3.Error, OSError), closing(sqlite3.connect(":memory:")) as database:
        with open(index, "rb") as file:
            database.deserialize(file.read())
        rows = database.execute("SELECT repo, ref, path FROM repos").fetchall()
        ours = [row for row in rows if _is_named(row[0], words) and os.path.dirname(row[2]) == folder]
        with closing(sqlite3.connect(":memory:")) as private:
            private.execute("CREATE TABLE repos (repo TEXT, ref TEXT, path TEXT, PRIMARY KEY (repo, ref))")
            private.executemany("INSERT INTO repos VALUES (?, ?, ?)", ours)
            private.commit()
            if ours:
                store = store._replace(database=private.serialize(), hooks=tuple(row[2] for row in ours))
    return store


def _is_named(key: str, words: set[str]) -> bool:
    """The key is the repository's address, and after a colon any further packages."""
    logins = re.findall(r"://[^/\s]*@", key)
    if not all(any(login in word for word in words) for login in logins):
        return False
    return any(key[: end.start()] in words for end in re.finditer(r":(?!//)|$", key))


def _venvs(git_folder: str) -> set[str]:
    """The hook is the workspace's word, so a venv must prove to have pre-commit in it."""
    found = set()
    for hook in matching(git_folder, "hooks/pre-commit hooks/commit-msg hooks/pre-push"):
        if python := re.search(rb"(?m)^INSTALL_PYTHON='?(/[^\0\n']*)/bin/python", read(hook)):
            venv = os.fsdecode(python[1])
            if len(matching(venv, "pyvenv.cfg lib/python*/site-packages/pre_commit")) > 1:
                found.add(venv)
    return found
