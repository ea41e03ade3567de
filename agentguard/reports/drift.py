"""Which files no longer match the log's last word on them."""

from collections.abc import Iterable
from contextlib import closing
from typing import NamedTuple

from agentguard.core import git
from agentguard.core.files import Root
from agentguard.core.log.chain import Event
from agentguard.reports.timeline import files_of, text_of


class LoggedContent(NamedTuple):
    """`content` is a SHA-256, "dir", or None for a path that was removed."""

    content: str | None
    seq: int
    verb: str


_WRITES = {"plan_applied": "applied", "plan_undone": "undone"}


def _last_words(events: Iterable[Event]) -> dict[str, LoggedContent]:
    """A change that was only staged says nothing of the disk, and nor does a read of it."""
    words = {}
    for event in events:
        for item in files_of(event, "reads"):
            if item.get("hash") and not item.get("staged"):
                words[item["path"]] = LoggedContent(text_of(item, "hash"), event["seq"], "read")
        if verb := _WRITES.get(event["event"]):
            verb = "redone" if event.get("redo") else verb
            for item in files_of(event, "changes"):
                words[item["path"]] = LoggedContent(text_of(item, "after") or None, event["seq"], verb)
    return words


def compare(workspace: str, events: Iterable[Event]) -> tuple[int, list[str]]:
    """How many paths were compared, and a line on each that differs."""
    words = _last_words(events)
    # Git rewrites its own folder in ordinary use: a mere `git status` changes the index.
    paths = sorted(path for path in words if git.role(path, False) is None)
    with closing(Root(workspace)) as root:
        return len(paths), [line for path in paths if (line := _difference(root, path, words[path]))]


def _difference(root: Root, path: str, word: LoggedContent) -> str | None:
    was = f"event {word.seq} {word.verb} {word.content[:12] if word.content else 'its removal'}"
    try:
        entry = root.entry(path)
    except (OSError, ValueError) as error:
        return f"unreadable {path}  ({was}, now {getattr(error, 'strerror', None) or error})"
    now = entry and (entry.hash or entry.type)
    if now == word.content:
        return None
    if now is None:
        return f"missing    {path}  ({was})"
    return f"{'changed' if word.content else 'present'}    {path}  ({was}, now {now[:12]})"
