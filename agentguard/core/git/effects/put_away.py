"""Whether the files that a command left make sense without its git data."""

import re

from agentguard.core.files import View
from agentguard.core.git.formats.index import BadData
from agentguard.core.git.layout import OID, Place
from agentguard.core.git.repository import AUTOSTASHES, UNFINISHED, Refs, Repository, by_repository

_MOVE = re.compile(rf"({OID}) ({OID}) [^\t]*\t?(.*)")
_LEAVING_FILES = ("commit", "Branch: renamed")  # how the reflog starts for moves that write no file


def files_stand_alone(before: View, after: View, places: list[Place]) -> bool:
    """Not if git wrote them from another commit, or put work away that they no longer hold."""
    try:
        repositories = filter(None, by_repository(after, places))
        return all(_only_committed(before, after, repository) for repository in repositories)
    except BadData:
        return False


def _only_committed(before: View, after: View, repository: Repository) -> bool:
    new = Refs(after, repository)
    if before.stat(repository.folder) is None:  # its files are new, whichever commit they are from
        return not new.stashes()
    old = Refs(before, repository)
    if new.value("HEAD") is None or set(new.stashes()) - set(old.stashes()):
        return False
    for name in (*UNFINISHED, *AUTOSTASHES):
        if new.has(name) and not old.has(name):
            return False
    earlier = set(old.log("HEAD").split("\n"))
    moves = [
        move for line in new.log("HEAD").split("\n") if line not in earlier and (move := _MOVE.match(line))
    ]
    if not moves:
        return old.resolve("HEAD") == new.resolve("HEAD")
    return all(move[1] == move[2] or move[3].startswith(_LEAVING_FILES) for move in moves)
