"""What the agent knows of each file, so that `write_file` never replaces text that it has not seen.

A path's entry maps versions (a SHA-256, or ABSENT) to the ranges of lines not read in that version: none
if it is known whole, null if it was never read. A version that is not in the entry is news to the agent.
The guard may still refuse a change after its tool returns, and a person may reject it, so a change adds its
version and keeps the one before it and the one on disk.
"""

from collections.abc import Mapping

from agentguard.base.display import count, visible_line
from agentguard.base.text import count_lines
from agentguard.core.call.context import Context
from agentguard.errors import Conflict

Unread = list[list[int]] | None  # first and last line of each range
Versions = dict[str, Unread]

ABSENT = "absent"
UNHASHED = "unhashed"  # any version of a file too large to be read whole


def _record(context: Context, path: str) -> Versions:
    record: Versions = context.session.plan.seen.load().get(path, {})
    return record


def _store(context: Context, records: dict[str, Versions]) -> None:
    known = context.session.plan.seen.load()
    differing = {path: record for path, record in records.items() if record != known.get(path)}
    context.session.plan.seen.update(differing)


def note_read(context: Context, path: str, version: str, total: int, shown: list[range]) -> None:
    """`shown` holds the numbers of the lines that the agent got in full."""
    record = _record(context, path)
    unread = record.get(version)
    if unread is None:
        unread = [[1, total]] if total else []
    for lines in filter(None, shown):
        pieces = (([a, min(b, lines.start - 1)], [max(a, lines.stop), b]) for a, b in unread)
        unread = [piece for pair in pieces for piece in pair if piece[0] <= piece[1]]
    if record.get(version) != unread:
        context.session.plan.seen.update({path: (record if version in record else {}) | {version: unread}})


def _changed(context: Context, path: str, old: str, new: Versions) -> Versions:
    record = _record(context, path) or {old: None}
    change = context.view.change(path)
    on_disk = (change.old.hash if change.old else ABSENT) if change else old
    return {version: record[version] for version in (UNHASHED, on_disk, old) if version in record} | new


def note_written(context: Context, path: str, old: str, new: str) -> None:
    _store(context, {path: _changed(context, path, old, {new: []})})


def note_edited(context: Context, path: str, old: str, new: str, content: str) -> None:
    """An edit teaches nothing about the rest of the file, and it renumbers what was read."""
    record = _record(context, path)
    if old in record:
        _store(
            context,
            {path: _changed(context, path, old, {new: record[old] and [[1, max(1, count_lines(content))]]})},
        )


def note_removed(context: Context, moves: Mapping[str, tuple[str, str | None]]) -> None:
    """For each file that is gone: its version, and where it went."""
    known, records = context.session.plan.seen.load(), {}
    for path, (version, destination) in moves.items():
        record = known.get(path, {})
        if record:
            records[path] = _changed(context, path, version, {ABSENT: []})
        if destination is not None and (record or destination in known):
            carried = {key: record[key] for key in (UNHASHED, version) if key in record}
            records[destination] = {ABSENT: []} | (carried if record else {version: None})
    _store(context, records)


def check_replaceable(context: Context, path: str, version: str) -> None:
    record, name = _record(context, path), visible_line(path)
    if not record:
        return
    if version == ABSENT and version not in record:
        if context.view.change(path):
            return  # the agent's own command removed it
        _store(context, {path: {ABSENT: []}})
        message = f"{name} has been deleted or moved since you last saw it, so nothing was written"
        hint = "see whether it is still wanted. If so, the same call will now create it."
        raise Conflict("stale_read", message, hint)
    if version not in record and UNHASHED not in record:
        message = f"{name} has changed since you last read or wrote it, so nothing was written"
        hint = "read it again and redo your change on that text, or use edit_file."
        raise Conflict("stale_read", message, hint)
    unread = record.get(version)
    if unread or version not in record:
        lost = count(sum(last - first + 1 for first, last in unread), "line") if unread else "text"
        raise Conflict(
            "partial_read",
            f"{name} was read only in part: replacing it would lose {lost} that you have not seen in full, "
            "so nothing was written",
            "change it with edit_file" + (f", or read on from line {unread[0][0]}." if unread else "."),
        )
