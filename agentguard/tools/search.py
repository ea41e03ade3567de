"""list_files and search_files."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from agentguard.base import text
from agentguard.base.display import count, visible_line
from agentguard.core.call.context import Context, Reply
from agentguard.core.files import Node, Type, is_dir, join
from agentguard.core.tool import ToolPermission
from agentguard.errors import Invalid
from agentguard.tools.globs import parse_glob
from agentguard.tools.pages import Room
from agentguard.tools.paths import existing, for_reading, not_a_file
from agentguard.tools.reading import MARGIN_CHARS
from agentguard.tools.scan import HEAD_BYTES, Scan
from agentguard.tools.source import TextSource, source_of
from agentguard.tools.tool import tool

OVERVIEW_ENTRIES = 200
MOST_ENTRIES = 1000
MOST_MATCHES = 200
MOST_CONTEXT = 200
MATCH_BYTES = 300
_MOST_PATTERN_CHARS = 4000
_BATCH_FILES = 64
_LONGEST_HELD = 1 << 20
_NARROW = "Truncated: there are more. Narrow it with pattern, path or glob."
_MARKS = {"file": "", "dir": "/", "link": " (link)", "other": " (special file)"}

Glob = Annotated[str, "Such as *.py or src/**/*.{ts,tsx}."]
Search = Callable[..., Any]  # a compiled pattern's `search`, over UTF-8


class FoundLine(NamedTuple):
    path: str
    number: int
    text: str
    clipped: bool
    is_match: bool  # or it is context

    def as_data(self) -> dict[str, Any]:
        return {"path": self.path, "line": self.number, "text": self.text, "clipped": self.clipped}


def _scan(context: Context, request: str, glob: str) -> tuple[Scan, Node]:
    view, request = for_reading(context.view, request)
    path, node = existing(view, request)
    _check_length("glob", glob)
    return Scan(view, path, parse_glob(view, glob, join(path, "")) if glob else None), node


def _check_length(name: str, pattern: str) -> None:
    if len(pattern) > _MOST_PATTERN_CHARS:
        message = f"the {name} is longer than {_MOST_PATTERN_CHARS:,} characters"
        raise Invalid("limit_exceeded", message, "use a shorter one.")


def _passed_over(scan: Scan) -> list[str]:
    notes = []
    if scan.ignored:
        notes.append(f"Left out {count(scan.ignored, 'git-ignored path')}; give one as `path` to look in it.")
    if scan.unreadable:
        notes.append(f"Could not read {count(scan.unreadable, 'path')}.")
    return notes


@tool(category="files", permission=ToolPermission.READ_LOCAL)
def list_files(
    context: Context,
    path: str = ".",
    glob: Glob = "",
    depth: Annotated[int, Meta(ge=1), "Levels to list; 1 is the folder itself."] | None = None,
) -> Reply:
    """List a folder, or find files by name. Git-ignored paths are left out."""
    scan, node = _scan(context, path, glob)
    path = scan.view.workspace.name(scan.top)
    entries, advice = _entries(scan, depth, Room(context)) if is_dir(node) else ([(path, node.type)], "")
    entries.sort(key=lambda entry: entry[0].split("/"))
    notes = [
        f"{count(len(entries), 'path')} in {visible_line(path) or 'the workspace'}.",
        advice,
        *_passed_over(scan),
    ]
    return Reply(
        " ".join(filter(None, notes)),
        "\n".join(visible_line(name) + _MARKS[kind] for name, kind in entries) or None,
        {"entries": [{"path": name, "type": kind} for name, kind in entries], "truncated": bool(advice)},
    )


def _entries(scan: Scan, depth: int | None, room: Room) -> tuple[list[tuple[str, Type]], str]:
    """Also what to do about a cut. With no depth or glob: as many whole levels as make an overview."""
    entries: list[tuple[str, Type]] = []
    level, above = 1, 0
    for folder in scan:
        if depth and folder.depth > depth:
            break
        if folder.depth > level:
            level, above = folder.depth, len(entries)
        for name, kind in folder.names.items():
            if not (depth or scan.glob) and level > 1 and len(entries) >= OVERVIEW_ENTRIES:
                advice = f"Truncated at depth {level - 1}: give a path, depth or glob for more."
                return entries[:above], advice
            path = scan.view.workspace.name(join(folder.path, name.rstrip("/")))
            if len(entries) == MOST_ENTRIES or not room.takes(path):
                return entries, "Truncated: there are more. Narrow it with path or glob."
            entries.append((path, kind))
    return entries, ""


@tool(category="files", permission=ToolPermission.READ_LOCAL)
def search_files(
    call: Context,
    pattern: Annotated[str, "RE2 regular expression, matched within a line. (?i) ignores case."],
    path: str = ".",
    glob: Glob = "",
    context: Annotated[int, Meta(ge=0, le=MOST_CONTEXT), "Lines to show around each match."] = 0,
    files_only: bool = False,
) -> Reply:
    """Search the text of files. Git-ignored and binary files are left out."""
    search = _compile(pattern)
    scan, node = _scan(call, path, glob)
    if node.type == "other":
        raise not_a_file(scan.view.workspace.name(scan.top), node)
    paths = _candidates(scan, search) if is_dir(node) else [scan.top]
    if files_only:
        reply = _files_reply(_lines(call, scan, paths, search, 1, 0), Room(call))
    else:
        reply = _lines_reply(
            _lines(call, scan, paths, search, MOST_MATCHES + 1, context), context, Room(call)
        )
    notes = [reply.text, *[_NARROW] * reply.data["truncated"], *_passed_over(scan)]
    return replace(reply, text=" ".join(notes))


def _files_reply(first_matches: Iterable[FoundLine], room: Room) -> Reply:
    files: list[str] = []
    cut = False
    for line in first_matches:
        if cut := not room.takes(line.path) or len(files) == MOST_ENTRIES:
            break
        files.append(line.path)
    files.sort(key=lambda path: path.split("/"))
    summary = f"Matches in {count(len(files), 'file')}." if files else "No matches."
    data = {"matches": [], "files": files, "truncated": cut}
    return Reply(summary, "\n".join(map(visible_line, files)) or None, data)


def _lines_reply(found: Iterable[FoundLine], around: int, room: Room) -> Reply:
    lines, cut = _as_many_as_fit(found, around, room)
    lines.sort(key=lambda line: line.path.split("/"))
    rows = []
    for before, line in zip([None, *lines], lines, strict=False):
        if around and before and (before.path, before.number + 1) != (line.path, line.number):
            rows.append("--")
        sign = ":" if line.is_match else "-"
        mark = " [line clipped]" * line.clipped
        rows.append(f"{visible_line(line.path)}{sign}{line.number}{sign}{line.text}{mark}")
    matches = [line.as_data() for line in lines if line.is_match]
    data = {"matches": matches, "truncated": cut}
    if around:
        data["context"] = [line.as_data() for line in lines if not line.is_match]
    files = len({line.path for line in lines})
    summary = f"{count(len(matches), 'matching line')} in {count(files, 'file')}." if files else "No matches."
    return Reply(summary, "\n".join(rows) or None, data)


def _as_many_as_fit(found: Iterable[FoundLine], around: int, room: Room) -> tuple[list[FoundLine], bool]:
    """Also whether there were more. The first match is always reached, and no context outlives its match."""
    lines: list[FoundLine] = []
    matches, last = 0, None
    for line in found:
        fits = room.takes(line.path + line.text)
        if last and (not fits or (line.is_match and matches == MOST_MATCHES)):
            while lines[-1].path != last.path or lines[-1].number > last.number + around:
                lines.pop()
            return lines, True
        lines.append(line)
        if line.is_match:
            matches, last = matches + 1, line
    return lines, False


def _compile(pattern: str) -> Search:
    import re2

    _check_length("pattern", pattern)
    if not pattern or "\n" in pattern:
        hint = "search for one line's text."
        raise Invalid("invalid_pattern", "the pattern must be one line, not empty", hint)
    options = re2.Options()
    options.never_nl = options.never_capture = True
    options.log_errors = False
    # Many lines are searched at once, so the ends of the text are to mean the ends of a line.
    anchors = {r"\A": "^", r"\z": "$", r"\Z": "$"}
    by_line = "(?m)" + re.sub(r"\\Q.*?(?:\\E|$)|\\.", lambda match: anchors.get(match[0], match[0]), pattern)
    try:
        search: Search = re2.compile(by_line.encode("utf-8", "surrogateescape"), options).search
    except re2.error as error:
        cause = error.args[0].decode("utf-8", "replace").replace("(?m)", "", 1)
        raise Invalid(
            "invalid_pattern",
            f"the pattern is not valid RE2: {visible_line(cause[:200])}",
            r"put \ before ( [ { . * + ? to match them as they are. RE2 has no lookaround or backreferences.",
        ) from None
    return search


def _searchable(content: str, separator: str) -> bytes:
    content = text.readable(content)
    return (content.replace("\r\n", "\n") if separator == "\n" else content.replace("\r", "\n")).encode()


def _candidates(scan: Scan, search: Search) -> Iterator[str]:
    """The files that may match. Small ones are tried in batches: a call into RE2 costs more than a read."""
    for folder in scan:
        heads = scan.heads(folder)
        while batch := dict(islice(heads, _BATCH_FILES)):
            large = set()
            for name, head in batch.items():
                if len(head) == HEAD_BYTES:
                    batch[name] = b""
                    if text.detect(head):
                        large.add(name)
                elif not head.isascii() or 0 in head or 13 in head:
                    decoded = text.decode(head)
                    batch[name] = _searchable(decoded[0], text.separator(decoded[0])) if decoded else b""
            if (found := search(b"\n".join(batch.values()))) or large:
                for name, head in batch.items():
                    if name in large or (found and head and search(head)):
                        yield join(folder.path, name)


def _lines(
    context: Context, scan: Scan, paths: Iterable[str], search: Search, most: int, around: int
) -> Iterator[FoundLine]:
    """Of each file in turn: its first `most` matching lines, with the lines around them."""
    for path in paths:
        node, name = scan.view.stat(path), scan.view.workspace.name(path)
        size = node.size if node else 0
        lines: dict[int, FoundLine] = {}
        try:
            with scan.view.open(path) as file:
                source = source_of(file, size)
                for number, shown, clipped in _hits(context, source, search):
                    # A very long line is searched in pieces.
                    lines.setdefault(number, FoundLine(name, number, shown, clipped, True))
                    if len(lines) == most:
                        break
                if lines and around:
                    wanted = {
                        near for number in lines for near in range(number - around, number + around + 1)
                    }
                    file.seek(0)
                    again = source if source.hash else source_of(file, size)
                    for number, shown, clipped in _numbered(context, again, wanted):
                        lines.setdefault(number, FoundLine(name, number, shown, clipped, False))
        except OSError:
            scan.unreadable += 1
            continue
        if lines:
            context.saw(name, source.hash)
            yield from sorted(lines.values())


def _blocks(source: TextSource) -> Iterator[tuple[str, int]]:
    """Runs of whole lines, each with the number of characters at its start that the one before also held."""
    held, repeated = "", 0
    for chunk in source.chunks:
        held += chunk
        if end := held.rfind(source.separator) + 1:
            yield held[:end], repeated
            held, repeated = held[end:], 0
        elif len(held) > _LONGEST_HELD and source.hash is None:
            yield held, repeated
            held, repeated = held[-2 * MARGIN_CHARS :], 2 * MARGIN_CHARS
    if held:
        yield held, repeated


def _hits(context: Context, source: TextSource, search: Search) -> Iterator[tuple[int, str, bool]]:
    """Each matching line's number, its text around the match, and whether that is less than the line."""
    first = 1
    for block, repeated in _blocks(source):
        data = _searchable(block, source.separator)
        if search(data):
            # Matching on masked text keeps a pattern from spelling out a secret one guess at a time.
            data = _searchable(context.masker.mask(block), source.separator).removesuffix(b"\n")
            number, counted, at = first, 0, min(repeated, 1)  # a piece's start is not its line's start
            while at <= len(data) and (match := search(data, at)):
                start = data.rfind(b"\n", 0, match.start()) + 1
                end = found if (found := data.find(b"\n", match.start())) >= 0 else len(data)
                number, counted, at = number + data.count(b"\n", counted, start), start, end + 1
                left = max(start, min(match.start() - MATCH_BYTES // 3, end - MATCH_BYTES))
                shown = data[left : min(end, left + MATCH_BYTES)].decode("utf-8", "ignore")
                yield number, shown, end - start > MATCH_BYTES
        first += block.count(source.separator)


def _numbered(context: Context, source: TextSource, wanted: set[int]) -> Iterator[tuple[int, str, bool]]:
    """The start of each line whose number is wanted, masked, in the form of `_hits`."""
    first, last = 1, max(wanted)
    for block, _ in _blocks(source):
        ends = block.count(source.separator)
        if numbers := [number for number in wanted if first <= number <= first + ends]:
            data = _searchable(context.masker.mask(block), source.separator)
            lines = data.removesuffix(b"\n").split(b"\n")
            for number in numbers:
                for line in lines[number - first : number - first + 1]:
                    yield number, line[:MATCH_BYTES].decode("utf-8", "ignore"), len(line) > MATCH_BYTES
        first += ends
        if first > last:
            return
