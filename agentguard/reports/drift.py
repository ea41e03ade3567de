"""The log's last word on each file on disk."""

from collections.abc import Iterable
from typing import NamedTuple

from agentguard.core.log.chain import Event
from agentguard.reports.timeline import files_of, text_of


class Word(NamedTuple):
    """`content` is a SHA-256, "dir", or None for a path that was removed."""

    content: str | None
    seq: int
    verb: str


_WRITES = {"plan_applied": "applied", "plan_undone": "undone"}


def last_words(events: Iterable[Event]) -> dict[str, Word]:
    """A change that was only staged says nothing of the disk, and nor does a read of it."""
    words = {}
    for event in events:
        for item in files_of(event, "reads"):
            if item.get("hash") and not item.get("staged"):
                words[item["path"]] = Word(text_of(item, "hash"), event["seq"], "read")
        if verb := _WRITES.get(event["event"]):
            verb = "redone" if event.get("redo") else verb
            for item in files_of(event, "changes"):
                words[item["path"]] = Word(text_of(item, "after") or None, event["seq"], verb)
    return words
