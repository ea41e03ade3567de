"""Which paths in a git folder are data. Git runs what the rest says, so all that is unlisted is protected."""

import os
import re
from contextlib import suppress
from typing import Literal, NamedTuple, cast

from agentguard.base.storage import is_within
from agentguard.core.files import Area, Change, Workspace
from agentguard.core.git import disk, reftable
from agentguard.core.git.index import BadData

Role = Literal["object", "index", "ref", "data", "protected"]

OID = r"(?:[0-9a-f]{40}|[0-9a-f]{64})"
NAME = r"(?:/(?!\.)[^\x00-\x20\x7f~^:?*\[\\/]+(?<!\.lock))"
# Not refs/replace, which makes git show one object in place of another.
_SPACES = "refs/(?:heads|tags|remotes|notes|rewritten|worktree)"
_REF = f"{_SPACES}{NAME}+|refs/stash"
_ROOT_REFS = ("ORIG_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD", "AUTO_MERGE", "MERGE_AUTOSTASH")
# Not strategy, strategy_opts or gpg_sign_opt, which choose a program or its arguments.
_REBASE = (
    r"head-name|onto|orig-head|git-rebase-todo(?:\.backup)?|done|msgnum|end|message(?:-squash|-fixup)?"
    "|current-fixups|author-script|stopped-sha|patch|interactive|amend|rewritten-(?:list|pending)"
    "|(?:drop|keep)_redundant_commits|no-reschedule-failed-exec|quiet|verbose|signoff|autostash"
    "|update-refs|refs-to-delete|squash-onto|dropped|allow_rerere_autoupdate|cdate_is_adate|ignore_date"
)
_PACKED = "(?:pack|idx|promisor)"
_FILES = re.compile(
    rf"(?P<object>objects/(?:[0-9a-f]{{2}}/[0-9a-f]{{38}}(?:[0-9a-f]{{24}})?|pack/pack-{OID}\.{_PACKED})"
    "|lfs/objects/[0-9a-f]{2}/[0-9a-f]{2}/[0-9a-f]{64})"
    "|(?P<index>index)"
    f"|(?P<ref>{_REF}|packed-refs|(?:FETCH_|MERGE_)?HEAD|{'|'.join(_ROOT_REFS)}"
    rf"|shallow|{re.escape(reftable.LIST)})"
    f"|(?P<data>logs/(?:HEAD|{_REF})|(?:COMMIT|TAG|NOTES)_EDITMSG|MERGE_(?:MSG|MODE|RR)|SQUASH_MSG"
    f"|rebase-merge/(?:{_REBASE})|sequencer/(?:head|todo|abort-safety|opts)"
    rf"|reftable/(?a:{reftable.TABLE})|rr-cache/{OID}/(?:pre|post|this)image(?:\.[0-9]+)?)"
)
_FOLDERS = re.compile(
    "(?P<object>objects(?:/[0-9a-f]{2}|/pack)?|lfs(?:/objects(?:/[0-9a-f]{2}){0,2})?)"
    f"|(?P<ref>refs|{_SPACES}{NAME}*)"
    f"|(?P<data>logs(?:/refs|/{_SPACES}{NAME}*)?|rebase-merge|sequencer|reftable|rr-cache(?:/{OID})?)"
)
_SHARED = re.compile("objects|lfs|shallow|rr-cache|packed-refs|(?:logs/)?refs/(?!worktree|rewritten)")

# Every spelling that some file system takes for ".git": any case, HFS+'s ignored characters, NTFS's aliases.
_IGNORED = "[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]*"
_DOT_GIT = re.compile(
    rf"(?:^|/)({_IGNORED.join(['', '[.]', 'g', 'i', 't', ''])}[. ]*|git~1)(?=/|\Z)", re.IGNORECASE
)
_BARE = re.compile(r"/([^/]+\.git|\.bare)(?=/|\Z)")
IN_TABLES = "ref: refs/heads/.invalid"  # all that the file HEAD says in a reftable repository
_HEAD = re.compile(f"ref: (refs/.+)|({OID})")


class Place(NamedTuple):
    """`name` within the git folder `folder`. Protected paths are placed in the outermost git folder."""

    folder: str
    name: str
    role: Role

    @property
    def path(self) -> str:
        return f"{self.folder}/{self.name}" if self.name else self.folder


def place(path: str, is_dir: bool) -> Place | None:
    """None for a path in no git folder."""
    outside = Area.of(path) is Area.GIT
    found = _DOT_GIT.search(path)
    is_alias = found and found[1] != ".git"
    if outside and not found:
        found = _BARE.search(path)
    if not found:
        return Place(path, "", "protected") if outside else None
    folder, name = path[: found.end()], path[found.end() + 1 :]
    if is_alias:
        return Place(folder, name, "protected")
    if not name:
        return Place(folder, name, "data" if is_dir else "protected")
    parts = name.split("/")
    # A submodule's name may hold slashes, so its folder ends where data first starts. That a repository
    # really is there is checked before anything is kept.
    nested = parts[0] in ("modules", "worktrees") and not _DOT_GIT.search(name)
    starts = range(2, len(parts)) if nested else [0]
    listed = _FOLDERS if is_dir else _FILES
    for start in starts:
        if match := listed.fullmatch("/".join(parts[start:])):
            return Place("/".join([folder, *parts[:start]]), match[0], cast(Role, match.lastgroup))
    return Place(folder, name, "protected")


def role(path: str, is_dir: bool) -> Role | None:
    found = place(path, is_dir)
    return found.role if found else None


def role_of(change: Change) -> Role | None:
    path = change.path
    if path.isascii() and "git" not in path.lower() and Area.of(path) is Area.WORK:  # most, and much quicker
        return None
    return role(path, change.is_folder)


def dot_git_of(path: str) -> str:
    """The outermost `.git` of the workspace that is this path or holds it. Empty if there is none."""
    found = _DOT_GIT.search(path)
    return path[: found.end()] if found and found[1] == ".git" and Area.of(path) is Area.WORK else ""


def is_planned(workspace: Workspace, folder: str) -> bool:
    """Whether a repository with this git folder can only be one that a plan creates."""
    return bool(folder) and dot_git_of(folder) == folder and workspace.stat(folder) is None


def is_ref(name: str) -> bool:
    """Whether a command may move the ref of this full name."""
    return re.fullmatch(_REF, name) is not None


def is_listable(name: str) -> bool:
    """Whether a command may change this in a reftable, where the files format would give it a file."""
    return name == "HEAD" or name in _ROOT_REFS or is_ref(name)


def is_table(name: str) -> bool:
    return name.partition("/")[0] == "reftable"


def stands_for(value: str | None) -> str:
    """The ref that a symbolic ref's value names. Empty for any other value."""
    return value.removeprefix("ref: ") if value and value.startswith("ref: ") else ""


def is_shared(name: str) -> bool:
    """Whether all of a repository's work trees have this in common. Each has its own HEAD and index."""
    return _SHARED.match(name) is not None


def lock_for(path: str) -> str | None:
    """The file that git creates while it changes `path`."""
    return f"{path}.lock" if role(path, False) in ("index", "ref") else None


def outside_folder(workspace: str) -> str | None:
    """The folder outside that holds the repository of a linked worktree or a submodule's checkout.

    A `.git` file can name any folder, so it counts only when that folder names the workspace in return.
    """
    folder = disk.git_folder(workspace)
    if folder is None or is_within(folder, workspace) or disk.work_tree(folder) != workspace:
        return None
    common = disk.common_folder(folder)
    if common != folder and os.path.dirname(folder) != f"{common}/worktrees":
        return None
    # Through a folder that holds the workspace, hidden files could be read by another name.
    if is_within(workspace, common) or not os.path.isdir(f"{common}/objects"):
        return None
    return common


def head(workspace: Workspace) -> str | None:
    """The branch that is checked out on disk, or the commit when there is no branch."""
    nearest = next(disk.checkouts(workspace.path), None)
    found = nearest and _HEAD.fullmatch(_head_value(nearest.folder))
    return (found[1] or found[2]).removeprefix("refs/heads/") if found else None


def _head_value(folder: str) -> str:
    value = disk.text_of(f"{folder}/HEAD")
    for _ in range(3 if value == IN_TABLES else 0):  # git may merge the tables while they are read
        with suppress(BadData):
            names = disk.text_of(f"{folder}/{reftable.LIST}").split()
            tables = (disk.bytes_of(f"{folder}/reftable/{name}", 1 << 30) for name in reversed(names))
            return next(filter(None, map(reftable.head_in, tables)), "")
    return value
