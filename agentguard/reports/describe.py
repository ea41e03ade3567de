"""Entries in words. All that leaves this module is escaped, and only a row starts at the margin."""

import json
import shlex
from collections.abc import Iterator
from datetime import datetime

from agentguard.base.display import count, some, stage_statuses, visible, visible_line
from agentguard.core.files import Area
from agentguard.core.log.chain import Event
from agentguard.reports.timeline import TimelineEntry, dict_of, files_of, list_of, text_of

_SAID_IN_THE_ROW = {"v", "seq", "ts", "event", "prev", "hash", "evidence", "call", "tool", "status"}
_LAST = ("error", "processes", "reads", "changes", "output", "diff")
CLAIMED = "[claimed]"  # only a wrapped client's word
_WAYS = {
    "cli": "the command line",
    "python": "a Python program",
    "agent": "agentguard's agent loop",
    "action": "an approved action",
}
_GUTTER = "    | "
_NO_EVIDENCE = "its evidence is missing or altered: run `agentguard audit verify`"


def clip(text: str, width: int = 100) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def _plain(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _pairs(fields: Event) -> str:
    return " ".join(f"{name}={clip(_plain(value), 40)}" for name, value in fields.items())


def request(arguments: Event) -> str:
    if "command" in arguments:
        argv = list_of(arguments, "command")
        return shlex.join(map(str, argv)) if argv else text_of(arguments, "command")
    if "source" in arguments:
        return f"{arguments['source']} -> {text_of(arguments, 'destination')}"
    named = [text_of(arguments, key) for key in ("pattern", "path", "glob", "summary") if arguments.get(key)]
    return " in ".join(named) or _pairs(arguments)


def client_name(client: Event) -> str:
    """`claude-code 2.1.0, through mcp`."""
    name = " ".join(filter(None, (text_of(client, "name"), text_of(client, "version"))))
    way = _WAYS.get(via := text_of(client, "via"), via)
    return f"{name}, through {way}" if name else way


def changed_files(fields: Event) -> list[str]:
    """As a person counts them: without the folders that files imply, and git's data as one."""
    changes = files_of(fields, "changes")
    files = [item for item in changes if "dir" not in (item.get("before"), item.get("after"))]
    paths = [item["path"] for item in files or changes]
    own = [path for path in paths if Area.of(path) is Area.WORK and "/.git/" not in f"/{path}"]
    return own if own == paths else [*own, "git data"]


def _outcome(fields: Event) -> Iterator[str]:
    if error := dict_of(fields, "error"):
        yield text_of(error, "code")
    if fields.get("exit_code") is not None:
        yield f"exit {fields['exit_code']}"
    if pipelines := [stages for stages in list_of(fields, "pipelines") if isinstance(stages, list)]:
        yield stage_statuses(pipelines)
    if stopped := fields.get("stopped"):
        yield "stopped at a program" if stopped == "refused" else f"stopped by {stopped}"
    if changed := changed_files(fields):
        yield "git data" if changed == ["git data"] else count(len(changed), "change")
    if left_out := [item["path"] for item in files_of(fields, "left_out")]:
        yield f"left out: {some(left_out, 3)}"


def _happening(fields: Event) -> Iterator[str]:
    """The phrases for an event that is no call. A field that it lacks gives an empty one."""
    yield from _connection(fields)
    yield from _subject(fields)
    yield from _of_client(fields)
    yield from _verdict(fields)


def _connection(fields: Event) -> Iterator[str]:
    is_relayed = "route" in fields
    yield clip(text_of(fields, "route"))
    if fields.get("host"):
        port = f":{fields['port']}" if "port" in fields else ""
        yield ("at " if is_relayed else "") + text_of(fields, "host") + port
    if is_relayed:
        if reason := fields.get("reason"):
            yield f"({reason})"
        if dropped := list(map(str, list_of(fields, "dropped"))):
            yield f"(without {some(dropped, 3)})"
    elif "port" in fields:
        sizes = f"{fields.get('sent')} B out, {fields.get('received')} B in"
        yield text_of(fields, "reason") or ("a host port" if fields.get("sent") is None else sizes)


def _subject(fields: Event) -> Iterator[str]:
    yield clip(shlex.join(map(str, list_of(fields, "argv"))))
    yield text_of(fields, "operation") or clip(text_of(fields, "command"))
    if fields["event"] == "plan_commented":
        yield f'{text_of(fields, "path")}:{fields.get("line", "")} "{clip(text_of(fields, "text"))}"'
    if fields["event"] == "plan_corrected":
        yield text_of(fields, "path")
    if fields["event"] == "plan_rewound":
        yield f"to step {fields.get('step')}"
    if fields["event"] == "conflict_resolved":
        yield f"{text_of(fields, 'path')}: {text_of(fields, 'keep')}"
    if branch := text_of(fields, "branch"):
        yield f"as the branch {branch}"
        yield text_of(fields, "commit") and f"at {text_of(fields, 'commit')[:10]}"
    yield some(list(map(str, list_of(fields, "hunks"))), 3)
    yield ", ".join(map(str, list_of(fields, "ports")))
    if "job" in fields:
        yield " ".join([text_of(fields, "job"), *_outcome(fields)])
    yield from (f"{name} `{rule}`" for name in ("added", "removed") for rule in list_of(fields, name))


def _of_client(fields: Event) -> Iterator[str]:
    if "claimed" not in fields:
        return
    yield clip(f"{text_of(fields, 'tool')} {text_of(fields, 'input')}") if "input" in fields else ""
    yield from (f"({ending})" for ending in _outcome(fields))
    said = [fields.get("prompt"), fields.get("text"), "; ".join(map(str, list_of(fields, "notices")))]
    yield from (f'"{clip(str(text))}"' for text in said if text)


def _verdict(fields: Event) -> Iterator[str]:
    yield text_of(fields, "digest")[:12]
    if by := text_of(fields, "by"):
        yield f"through the client {by.removeprefix('mcp:')}" if by.startswith("mcp:") else f"by {by}"
    yield from (f"({flag})" for flag in ("partial", "redo") if fields.get(flag))
    if changed := changed_files(fields):
        yield f"({some(changed, 3)})"
    if error := text_of(dict_of(fields, "error"), "code"):
        yield f"({error})"
    yield from (f'"{clip(text_of(fields, name))}"' for name in ("summary", "message") if fields.get(name))


def gist(entry: TimelineEntry) -> str:
    """What an entry was about, in a line."""
    fields = entry.fields
    if entry.is_call:
        outcome = ", ".join(_outcome(fields))
        text = clip(request(dict_of(fields, "arguments"))) + (f"  ({outcome})" if outcome else "")
        if prompt := text_of(fields, "prompt"):
            text += f'  {CLAIMED} "{clip(prompt)}"'
    else:
        text = " ".join(filter(None, _happening(fields)))
        if fields.get("reason") and "host" not in fields:
            text += f" ({fields['reason']})"
        rest = {
            name: value for name, value in fields.items() if name not in (*_SAID_IN_THE_ROW, "plan", "client")
        }
        text = text or _pairs(rest)
        if fields.get("claimed"):
            text = f"{CLAIMED} {text}"
    return visible_line(clip(text.strip(), 200))


def local_time(ts: str) -> str:
    try:
        return datetime.fromisoformat(ts).astimezone().isoformat(" ", "seconds")[:19]
    except (ValueError, OverflowError):
        return ts


def row(entry: TimelineEntry) -> str:
    fields = entry.fields
    plan = text_of(fields, "plan")
    start = f"{fields['seq']:<6} {local_time(fields['ts'])}  {entry.status:<8} {clip(entry.name, 40):<17} "
    return (visible_line(start + ("" if plan in ("", "default") else f"[{plan}] ")) + gist(entry)).rstrip()


def _hash(value: object) -> str:
    return "(none)" if value is None else str(value)[:64]


def file_lines(entry: TimelineEntry, top: str = ".") -> Iterator[str]:
    """Its reads and changes at or beneath `top`, with the hashes."""
    for item in files_of(entry.fields, "reads", top):
        source = " (the plan's version)" if item.get("staged") else ""
        digest = _hash(item.get("hash") or "(not hashed)")
        yield visible_line(f"read   {item['path']}  {digest}{source}")
    for item in files_of(entry.fields, "changes", top):
        before, after = _hash(item.get("before")), _hash(item.get("after"))
        yield visible_line(f"{text_of(item, 'kind'):<6} {item['path']}  {before} -> {after}")


def _field(name: str, value: object) -> Iterator[str]:
    text = _plain(value)
    label = visible_line(f"  {name}:")
    if "\n" in text or name in ("output", "diff"):
        yield label
        yield from (_GUTTER + line for line in visible(text).removesuffix("\n").split("\n"))
    else:
        yield f"{label:<22} {visible_line(text)}"


def details(entry: TimelineEntry, without: tuple[str, ...] = ()) -> Iterator[str]:
    """Every field, a line each. Text of several lines is set behind a bar."""
    fields = entry.fields
    yield from _field("events", ", ".join(f"{event['seq']} {event['event']}" for event in entry.events))
    for name in sorted(fields, key=lambda name: _LAST.index(name) if name in _LAST else -1):
        value = fields[name]
        if name in _SAID_IN_THE_ROW or name in without or value in (None, "", [], {}):
            continue
        if name in ("arguments", "error", "client") and isinstance(value, dict):
            for key, item in value.items():
                yield from _field(f"{name}.{key}", item)
        elif name in ("rules", "repairs", "checks") and isinstance(value, list):
            for item in value:
                yield from _field(name[:-1], item)
        elif name == "left_out":
            for item in files_of(fields, name):
                yield from _field("left out", f"{item['path']} ({text_of(item, 'reason')})")
        elif name == "processes" and isinstance(value, list):
            for argv in value:
                words = argv if isinstance(argv, list) else [argv]
                yield from _field("process", visible_line(shlex.join(map(str, words))))
        elif name in ("reads", "changes"):
            yield from ("  " + line for line in file_lines(TimelineEntry([{name: value}])))
        else:
            yield from _field(name, value)
    for event in entry.events:
        for name in dict_of(event, "evidence").keys() - event.keys():
            yield from _field(f"({name})", _NO_EVIDENCE)
