"""A log as a person thinks of it: an entry for each call, and one for each other event.

A log may come from a later version or have been edited, so no field is trusted to exist or have its type.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from agentguard.base.storage import is_within
from agentguard.core.log.chain import Event
from agentguard.errors import Invalid

_OPENING = ("tool_requested", "tool_started")
_MOST_OPEN_CALLS = 1000
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_BAD_NEWS = {"plan_rejected": "denied", "apply_rolled_back": "failed", "log_torn": "failed"}


def text_of(fields: Event, name: str) -> str:
    value = fields.get(name)
    return "" if value is None else str(value)


def dict_of(fields: Event, name: str) -> Event:
    value = fields.get(name)
    return value if isinstance(value, dict) else {}


def list_of(fields: Event, name: str) -> list[Any]:
    value = fields.get(name)
    return value if isinstance(value, list) else []


def files_of(fields: Event, name: str, top: str = ".") -> list[Event]:
    """The items of `reads`, `changes` or `left_out` at or beneath `top`."""
    items = [item for item in list_of(fields, name) if type(item) is dict and type(item.get("path")) is str]
    return items if top == "." else [item for item in items if is_within(item["path"], top)]


class TimelineEntry:
    """`fields` are those of all its events, so `seq`, `ts` and `event` are the last one's."""

    def __init__(self, events: list[Event]) -> None:
        self.events = events
        self.fields: Event = {}
        for event in events:
            self.fields.update(event)

    @property
    def is_call(self) -> bool:
        return self.fields["event"] in (*_OPENING, "tool_completed")

    @property
    def name(self) -> str:
        return text_of(self.fields, "tool" if self.is_call else "event")

    @property
    def status(self) -> str:
        event = self.fields["event"]
        if event in _OPENING:
            return "unfinished"
        if self.fields.get("allowed") is False:
            return "denied"
        if self.fields.get("success") is False:
            return "failed"
        return text_of(self.fields, "status") or _BAD_NEWS.get(event, "ok")

    def paths(self) -> Iterator[str]:
        """What it read, changed or asked for."""
        for name in ("reads", "changes", "left_out"):
            yield from (item["path"] for item in files_of(self.fields, name))
        arguments = dict_of(self.fields, "arguments")
        named = [arguments.get(key) for key in ("path", "source", "destination")]
        yield from (posixpath.normpath(path) for path in named if isinstance(path, str))
        for name in ("paths", "merged", "conflicts"):
            yield from (path for path in list_of(self.fields, name) if isinstance(path, str))


def entries(events: Iterable[Event]) -> Iterator[TimelineEntry]:
    """A call takes the place of its `tool_completed`. Calls that have none come last."""
    calls: dict[str, list[Event]] = {}
    for event in events:
        kind = event["event"]
        if kind in _OPENING:
            calls.setdefault(text_of(event, "call") or str(event["seq"]), []).append(event)
            if len(calls) > _MOST_OPEN_CALLS:
                yield TimelineEntry(calls.pop(next(iter(calls))))
        elif kind == "tool_completed":
            yield TimelineEntry([*calls.pop(text_of(event, "call"), ()), event])
        else:
            yield TimelineEntry([event])
    yield from map(TimelineEntry, calls.values())


class Filter(msgspec.Struct, frozen=True):
    """An entry must match every field that is set. Times are in the log's own form, which sorts."""

    since: str | None = None
    until: str | None = None
    plan: str | None = None
    tools: tuple[str, ...] = ()
    statuses: tuple[str, ...] = ()
    path: str | None = None

    def matches(self, entry: TimelineEntry) -> bool:
        return (
            (self.since is None or entry.fields["ts"] >= self.since)
            and (self.until is None or entry.events[0]["ts"] <= self.until)
            and (self.plan is None or entry.fields.get("plan") == self.plan)
            and (not self.tools or entry.name in self.tools)
            and (not self.statuses or entry.status in self.statuses)
            and (self.path is None or any(self.path == "." or is_within(p, self.path) for p in entry.paths()))
        )


def parse_time(text: str) -> str:
    """`2h` (ago), or an ISO 8601 date or time, which is local unless it names a zone."""
    try:
        if match := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)([smhdw])", text):
            moment = datetime.now(UTC) - timedelta(**{_UNITS[match[2]]: float(match[1])})
        else:
            moment = datetime.fromisoformat(text).astimezone(UTC)
    except (ValueError, OverflowError, OSError):
        hint = "give an age (90s, 15m, 2h, 7d, 1w) or a date (2026-03-01, 2026-03-01T14:30)."
        raise Invalid("invalid_arguments", f"{text!r} is not a time", hint) from None
    return moment.isoformat(timespec="microseconds")[:-6] + "Z"


def one_call(events: Iterable[Event], seq: int) -> list[Event]:
    """Event `seq` with every other event of its call, in one pass."""
    calls: dict[str, list[Event]] = {}
    wanted: list[Event] = []
    for event in events:
        name = text_of(event, "call")
        group = calls.setdefault(name, []) if name else []
        group.append(event)
        if event["seq"] == seq:
            wanted = group
        if not name or event["event"] == "tool_completed":
            if group is wanted:
                break
            calls.pop(name, None)
        elif len(calls) > _MOST_OPEN_CALLS and not wanted:
            del calls[next(iter(calls))]
    return wanted
