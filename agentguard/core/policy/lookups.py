"""All that a decision may know about files, and the expansion of `~` and globs against it."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from agentguard.core.policy.paths import name_regex
from agentguard.core.policy.split import Word, unsupported
from agentguard.errors import Denied, GuardError

MAX_WORDS = 20_000
MAX_NAMES = 1_000_000
_LISTING_COST = 20  # in names, so that `*/../*/../*` over small folders ends soon too
_is_glob = re.compile(r"(?>(?:[^*?[\\]++|\\.)*)[*?[]", re.DOTALL).match


@dataclass(frozen=True)
class Lookups:
    """The workspace as the plan would leave it, without its hidden files."""

    workspace: str
    home: str
    virtual_env: str  # $VIRTUAL_ENV
    resolve: Callable[[str, str], str]  # (path, cwd) -> real path; raises if it is outside or hidden
    type_of: Callable[[str], str | None]  # of a real path, following no link
    names: Callable[[str], Collection[str]]  # in a real folder
    installed: Callable[[str], str | None]  # a name on the trusted PATH, or an absolute path
    on_path: Callable[[str], str | None]  # the entry of the trusted PATH that is this host folder
    # `resolve`, for an argument: a path in a readable folder passes too, and comes back absolute.
    locate: Callable[[str, str], str]
    # Whether a path of the workspace leads by a link to a file in a folder that the policy opens to commands.
    is_behind_link: Callable[[str], bool] = lambda _: False

    def folder(self, path: str, cwd: str = "", *, or_readable: bool = False) -> str | None:
        """Its real path, if it is a folder that the agent may see."""
        try:
            real = (self.locate if or_readable else self.resolve)(path or ".", cwd)
        except GuardError:
            return None
        return real if not real or self.type_of(real) == "dir" else None


def too_many(what: str, limit: int) -> Denied:
    hint = "split it into smaller commands, or name a folder in place of its files."
    return Denied("limit_exceeded", f"the command has more than {limit:,} {what}", hint)


def metered(lookups: Lookups) -> Lookups:
    """For one decision: its globs together may look at only so many names."""
    seen = 0

    def names(folder: str) -> Collection[str]:
        nonlocal seen
        found = lookups.names(folder)
        seen += len(found) + _LISTING_COST
        if seen > MAX_NAMES:
            raise too_many("names for its globs to look at", MAX_NAMES)
        return found

    return replace(lookups, names=names)


def with_home(word: Word, lookups: Lookups) -> Word:
    if not word.pattern.startswith("~"):
        return word
    if word.pattern.partition("/")[0] != "~":
        raise unsupported("~NAME", "use a path relative to the workspace, or quote the ~.")
    escaped = re.sub(r"([][*?\\])", r"\\\1", lookups.home)
    return Word(lookups.home + word.text[1:], escaped + word.pattern[1:])


def expand(word: Word, cwd: str, lookups: Lookups) -> list[str]:
    """As in `sh`, a glob with no match stays as it is. Only what the agent may read matches."""
    word = with_home(word, lookups)
    pattern = word.pattern.replace("\0", "")
    if not _is_glob(pattern):
        return [word.text]
    if "[^" in pattern or len(pattern) > 4096:
        raise unsupported("this glob", "quote it if it is no glob; shells agree on [!...], not on [^...].")
    parts = pattern.split("/")
    first = next(index for index, part in enumerate(parts) if _is_glob(part))
    found = ["".join(name + "/" for name in word.text.split("/")[:first])]
    for index, part in enumerate(parts[first:], first + 1):
        slash = "/" if index < len(parts) else ""
        matches = re.compile(name_regex(part)).fullmatch
        prefixes, found = found, []
        for prefix in prefixes:
            # A ~ that is still here was quoted, and `resolve` would take it for the home folder.
            folder = lookups.folder(
                f"./{prefix}" if prefix.startswith("~") else prefix, cwd, or_readable=True
            )
            if folder is None:
                continue
            names = [part] if part in ("", ".", "..") else lookups.names(folder)
            shown = (name for name in names if part.startswith(".") or not name.startswith("."))
            found += [prefix + name + slash for name in shown if matches(name)]
    return sorted(found) or [word.text]
