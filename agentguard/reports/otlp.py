"""Events as OpenTelemetry logs, in OTLP's JSON encoding: one export request a line."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from agentguard.core.log.chain import Event, encode
from agentguard.reports.describe import gist
from agentguard.reports.timeline import TimelineEntry

# Collectors limit the length of a line and of a request; 1 MiB is the lowest usual limit.
_REQUEST_BYTES = 512 * 1024
# Protobuf parsers limit nesting, and each level of ours takes three of theirs.
_DEEPEST = 8
_INFO, _WARN, _ERROR = (9, "INFO"), (13, "WARN"), (17, "ERROR")
_SEVERITY = {"denied": _WARN, "invalid": _WARN, "conflict": _WARN, "failed": _ERROR}


def _unicode(text: str) -> str:
    """Protobuf strings must be valid, which a name that was not UTF-8 is not."""
    return text.encode(errors="backslashreplace").decode()


def _value(value: object, depth: int) -> dict[str, Any]:
    match value:
        case None:
            return {}
        case bool():
            return {"boolValue": value}
        case int() if value.bit_length() < 64:
            return {"intValue": str(value)}
        case float():
            return {"doubleValue": value}
        case str():
            return {"stringValue": _unicode(value)}
        case list() if depth < _DEEPEST:
            return {"arrayValue": {"values": [_value(item, depth + 1) for item in value]}}
        case dict() if depth < _DEEPEST:
            return {"kvlistValue": {"values": _attributes(value, depth=depth + 1)}}
    return {"stringValue": encode(value).decode()}


def _attributes(fields: Event, prefix: str = "", depth: int = 0) -> list[dict[str, Any]]:
    return [{"key": _unicode(prefix + name), "value": _value(value, depth)} for name, value in fields.items()]


def _nanoseconds(ts: str) -> int:
    """Zero is OTLP's "unknown"."""
    try:
        age = datetime.fromisoformat(ts) - datetime.fromtimestamp(0, UTC)
    except (ValueError, TypeError):
        return 0
    return max(0, age // timedelta(microseconds=1) * 1000)


def _record(event: Event) -> bytes:
    entry = TimelineEntry([event])
    number, name = _SEVERITY.get(entry.status, _INFO)
    words = (event["event"], entry.name if entry.is_call else "", gist(entry))
    return encode(
        {
            "timeUnixNano": str(_nanoseconds(event["ts"])),
            "severityNumber": number,
            "severityText": name,
            "eventName": _unicode("agentguard." + event["event"]),
            "body": _value(" ".join(filter(None, words)), 0),
            "attributes": _attributes(event, "agentguard."),
        }
    )


def requests(events: Iterable[Event], resource: dict[str, str]) -> Iterator[bytes]:
    """At least one line, so that an empty log's export is still valid."""
    frame = (
        b'{"resourceLogs":[{"resource":{"attributes":%b},'
        b'"scopeLogs":[{"scope":{"name":"agentguard.audit"},"logRecords":[%b]}]}]}\n'
    )
    attributes = encode(_attributes({"service.name": "agentguard", **resource}))
    records: list[bytes] = []
    size = 0
    for record in map(_record, events):
        if records and size + len(record) > _REQUEST_BYTES:
            yield frame % (attributes, b",".join(records))
            records, size = [], 0
        records.append(record)
        size += len(record)
    yield frame % (attributes, b",".join(records))
