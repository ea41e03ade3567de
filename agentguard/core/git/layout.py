"""Which paths in a git folder are data. Git runs what the rest says, so all that is unlisted is protected."""

import glob
import os
import re
from contextlib import suppress
from functools import lru_cache
from typing import Literal, NamedTuple, cast

from agentguard.base.storage import is_within
from agentguard.core.files import Area, Change, Workspace
from agentguard.core.git.formats import disk, reftable
from agentguard.core.git.formats.index import BadData

Role = Literal["object", "index", "ref", "data", "config", "protected"]

OID = r"(?:[0-9a-f]{40}|[0-9a-f]{64})"
NAME = r"(?:/(?!\.)[^\x00-\x20\x7f~^:?*\[\\/]+(?<!\.lock))"
# Not refs/replace, which makes git show one object in place of another, nor the cache of what a diff shows.
_SPACE = r"refs/(?!(?i:replace|notes/textconv)(?:/|\Z))(?!\.)[A-Za-z0-9_.-]+(?<!\.lock)"
_REF = rf"(?!refs/(?:heads|tags|remotes)\Z){_SPACE}{NAME}*"
_ROOT_REFS = (
    *("ORIG_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD", "AUTO_MERGE", "MERGE_AUTOSTASH"),
    *("BISECT_HEAD", "BISECT_EXPECTED_REV"),
)
_REBASE = (
    r"head-name|onto|orig-head|git-rebase-todo(?:\.backup)?|done|msgnum|end|message(?:-squash|-fixup)?"
    "|current-fixups|author-script|stopped-sha|patch|interactive|amend|rewritten-(?:list|pending)"
    "|(?:drop|keep)_redundant_commits|no-reschedule-failed-exec|quiet|verbose|signoff|autostash"
    "|update-refs|refs-to-delete|squash-onto|dropped|allow_rerere_autoupdate|cdate_is_adate|ignore_date"
    "|strategy|strategy_opts|gpg_sign_opt"
)
_AM = (
    "[0-9]{4,}|next|last|applying|rebasing|abort-safety|dirtyindex|apply-opt|author-script|final-commit|info"
    "|msg|patch|keep|messageid|quiet|quoted-cr|scissors|sign|threeway|utf8|rerere-autoupdate|original-commit"
    "|rewritten|head-name|onto|orig-head|autostash|verbose|signoff|allow_rerere_autoupdate|gpg_sign_opt"
    "|patch-merge-index"
)
_BISECT = "START|TERMS|NAMES|LOG|RUN|ANCESTORS_OK|FIRST_PARENT"
_PACKED = "(?:pack|idx|promisor)"
_FILES = re.compile(
    rf"(?P<object>objects/(?:[0-9a-f]{{2}}/[0-9a-f]{{38}}(?:[0-9a-f]{{24}})?|pack/(?:pack|loose)-{OID}\.{_PACKED})"
    "|lfs/objects/[0-9a-f]{2}/[0-9a-f]{2}/[0-9a-f]{64})"
    "|(?P<index>index)|(?P<config>config)"
    f"|(?P<ref>{_REF}|packed-refs|(?:FETCH_|MERGE_)?HEAD|{'|'.join(_ROOT_REFS)}"
    rf"|shallow|{re.escape(reftable.LIST)})"
    f"|(?P<data>logs/(?:HEAD|{_REF})|(?:COMMIT|TAG|NOTES)_EDITMSG|MERGE_(?:MSG|MODE|RR)|SQUASH_MSG"
    f"|rebase-merge/(?:{_REBASE})|sequencer/(?:head|todo|abort-safety|opts)"
    f"|rebase-apply/(?:{_AM})|BISECT_(?:{_BISECT})"
    rf"|reftable/(?a:{reftable.TABLE})|rr-cache/{OID}/(?:pre|post|this)image(?:\.[0-9]+)?)"
)
_FOLDERS = re.compile(
    "(?P<object>objects(?:/[0-9a-f]{2}|/pack)?|lfs(?:/objects(?:/[0-9a-f]{2}){0,2})?)"
    f"|(?P<ref>refs|{_SPACE}{NAME}*)"
    f"|(?P<data>logs(?:/refs|/{_SPACE}{NAME}*)?|rebase-(?:merge|apply)|sequencer|reftable|rr-cache(?:/{OID})?)"
)
_SHARED = re.compile(
    r"objects|lfs|shallow|rr-cache|packed-refs|config|(?:logs/)?refs/(?!(?:worktree|rewritten|bisect)(?:/|\Z))"
)
# What a submodule with a name such as docs/refs holds, which would pass for refs of one called docs.
_IN_FOLDER_CALLED_REFS = re.compile(r"refs/(?:[A-Z_]+|objects|refs|logs|index|config|packed-refs)(?:/|\Z)")

# Every spelling that some file system takes for ".git": any case, HFS+'s ignored characters, NTFS's aliases.
_IGNORED = "[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]*"
_DOT_GIT = re.compile(
    rf"(?:^|/)({_IGNORED.join(['', '[.]', 'g', 'i', 't', ''])}[. ]*|git~1)(?=/|\Z)", re.IGNORECASE
)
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
    is_outside = Area.of(path) is Area.GIT
    folder = _repository_around(path if is_dir else os.path.dirname(path)) if is_outside else ""
    found = None if folder else _DOT_GIT.search(path)
    if found:
        folder = path[: found.end()]
    if not folder:
        return Place(path, "", "protected") if is_outside else None
    name = path[len(folder) + 1 :]
    if found and found[1] != ".git":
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
        rest = "/".join(parts[start:])
        if not (nested and _IN_FOLDER_CALLED_REFS.match(rest)) and (match := listed.fullmatch(rest)):
            return Place("/".join([folder, *parts[:start]]), match[0], cast(Role, match.lastgroup))
    return Place(folder, name, "protected")


@lru_cache(maxsize=4096)
def _repository_around(folder: str) -> str:
    """The outermost git folder, of any name, that is or holds this absolute one. Empty if there is none."""
    if folder == "/":
        return ""
    outer = _repository_around(os.path.dirname(folder))
    return outer or (folder if disk.is_repository(folder) else "")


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
    return f"{path}.lock" if role(path, False) in ("index", "ref", "config") else None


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
    return common if disk.is_repository(common) and not is_within(common, workspace) else None


def head(workspace: Workspace) -> str | None:
    """The branch that is checked out on disk, or the commit when there is no branch."""
    nearest = next(disk.checkouts(workspace.path), None)
    found = nearest and _HEAD.fullmatch(_head_value(nearest.folder))
    return (found[1] or found[2]).removeprefix("refs/heads/") if found else None


def heads(common: str) -> dict[str, str]:
    """By its git folder, the branch's ref that each work tree of a repository has checked out."""
    is_bare = dict(disk.settings(f"{common}/config")).get("core.bare") == "true"
    folders = glob.glob(f"{glob.escape(common)}/worktrees/*") + ([] if is_bare else [common])
    return {folder: stands_for(_head_value(folder)) for folder in folders}


def _head_value(folder: str) -> str:
    value = disk.text_of(f"{folder}/HEAD")
    for _ in range(3 if value == IN_TABLES else 0):  # git may merge the tables while they are read
        with suppress(BadData):
            names = disk.text_of(f"{folder}/{reftable.LIST}").split()
            tables = (disk.bytes_of(f"{folder}/reftable/{name}", 1 << 30) for name in reversed(names))
            return next(filter(None, map(reftable.head_in, tables)), "")
    return value
