"""The log as one HTML page that needs no network.

The log's text reaches the page as JSON, and the script sets it with `textContent` only. The page's content
security policy lets nothing load and no other script run, should that ever fail.
"""

import base64
from collections.abc import Iterable, Iterator
from hashlib import sha256
from importlib.resources import files

from agentguard.base.display import visible, visible_line
from agentguard.core.log.chain import encode
from agentguard.core.log.verify import Verdict
from agentguard.reports.describe import changed_files, details, gist
from agentguard.reports.rounds import Rounds
from agentguard.reports.timeline import TimelineEntry, dict_of, files_of, text_of

_LONGEST_TEXT = 200_000


def _json(value: object) -> bytes:
    return encode(value).replace(b"<", b"\\u003c")  # so that no text can close the script element


def _cut(text: str, seq: int) -> str:
    if len(text) <= _LONGEST_TEXT:
        return text
    return f"{text[:_LONGEST_TEXT]}\n[cut here: `agentguard audit show {seq}` has the rest]"


def _row(entry: TimelineEntry) -> dict[str, object]:
    fields = entry.fields
    left_out = "; ".join(dict.fromkeys(text_of(item, "reason") for item in files_of(fields, "left_out")))
    words = {
        "ts": fields["ts"],
        "event": fields["event"],
        "name": entry.name[:60],
        "status": entry.status,
        "why": (text_of(dict_of(fields, "error"), "message") or left_out)[:300],
        "plan": text_of(fields, "plan"),
    }
    row = {
        "seq": fields["seq"],
        **{name: visible_line(text) for name, text in words.items()},
        "call": entry.is_call,
        "changes": len(changed_files(fields)),
        "gist": gist(entry),
        "details": _cut("\n".join(details(entry, without=("diff",))), fields["seq"]),
        "diff": visible(_cut(text_of(fields, "diff"), fields["seq"])),
    }
    return {name: value for name, value in row.items() if value}


def page(entries: Iterable[TimelineEntry], verdict: Verdict, workspace: str) -> Iterator[bytes]:
    template, style, script = (
        files("agentguard.reports").joinpath("page", name).read_bytes().replace(b"\r\n", b"\n")
        for name in ("report.html", "report.css", "report.js")
    )
    for name, source in ((b"style", style), (b"script", script)):
        template = template.replace(b"{{%b-hash}}" % name, base64.b64encode(sha256(source).digest()))
        template = template.replace(b"{{%b}}" % name, source)
    before, after = template.split(b"{{data}}")
    about = {
        "workspace": visible_line(workspace),
        "intact": verdict.fault is None,
        "verdict": str(verdict),
        "notes": [visible_line(note) for note in verdict.notes],
        "head": str(verdict.head),
    }
    yield before + b'{"about":%b,"rows":[' % _json(about)
    rounds = Rounds()
    for number, entry in enumerate(entries):
        rounds.add(entry)
        yield (b",\n" if number else b"") + _json(_row(entry))
    yield b'],"rounds":%b}' % _json(rounds.all()) + after
