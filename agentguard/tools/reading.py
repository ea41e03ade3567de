"""read_file: one numbered page of a file."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Annotated, NamedTuple

from msgspec import Meta

from agentguard.base import text
from agentguard.base.display import count
from agentguard.core import git
from agentguard.core.call.context import Context, Reply
from agentguard.core.tool import ToolPermission
from agentguard.errors import Invalid
from agentguard.tools import pictures, seen
from agentguard.tools.pages import Room
from agentguard.tools.paths import existing_file, for_reading, label
from agentguard.tools.source import TextSource, lines_of, source_of
from agentguard.tools.tool import tool

PAGE_LINES = 2000
# A secret that a page's edge cut in two would not be recognised, so a margin is masked along with it.
_MARGIN_LINES = 128
MARGIN_CHARS = 4000
EncodingName = Annotated[str | None, "Only for a file that is not UTF-8, such as cp1252."]


class Page(NamedTuple):
    lines: range  # their numbers
    content: str  # masked, with the file's line ends
    separator: str
    clipped: list[int]
    more: bool

    def rows(self) -> Iterator[tuple[int, str]]:
        return zip(self.lines, self.content.replace("\r\n", "\n").split(self.separator), strict=False)

    def numbered(self) -> str:
        rows = [f"{number}|{row}" for number, row in self.rows()]
        for number in self.clipped:
            rows[number - self.lines.start] += " [line clipped]"
        return text.readable("\n".join(rows))


def page_of(context: Context, source: TextSource, first: int, limit: int) -> Page:
    end, room = source.separator, Room(context)
    longest, limit = room.longest_line, min(limit, room.most_lines)
    if first == 1 and source.lines and source.lines <= limit:
        whole = "".join(source.chunks)
        if len(whole) <= longest:
            return Page(range(1, source.lines + 1), context.masker.mask(whole), end, [], False)
    width, before = longest + MARGIN_CHARS, min(first - 1, _MARGIN_LINES)
    raw: list[str] = []
    size = 0
    for line in lines_of(source, first - 1 - before, before + limit + _MARGIN_LINES, width):
        raw.append(line)
        if len(raw) > before + size + _MARGIN_LINES:
            break
        if len(raw) > before and size < limit and room.takes(line[:longest]):
            size += 1
    masked = context.masker.mask("".join(raw)).split(end)
    shown, clipped = "", []
    for index in range(before, before + size):
        line, length = masked[index], len(raw[index].rstrip("\r\n"))
        if length > longest:
            # Where `lines_of` cut the line, its last part may hold the start of a secret.
            line = line[: min(longest, max(0, len(line) - MARGIN_CHARS * (length >= width)))]
            clipped.append(first + index - before)
        shown += line + end * raw[index].endswith(end)
    return Page(range(first, first + size), shown, end, clipped, len(raw) > before + size)


@tool(category="files", permission=ToolPermission.READ_LOCAL)
def read_file(
    context: Context,
    path: str,
    offset: Annotated[int, Meta(ge=1), "First line, from 1."] = 1,
    limit: Annotated[int, Meta(ge=1), "Number of lines."] = PAGE_LINES,
    encoding: EncodingName = None,
) -> Reply:
    """Read a page of a text file, as your plan leaves it. Each line starts with its number and `|`."""
    view, request = for_reading(context.view, path)
    inner, node = existing_file(view, request)
    path = view.workspace.name(inner)
    with git.disguised(view, inner).open(inner) as file:
        source = source_of(file, node.size, text.named(encoding))
        page = page_of(context, source, offset, limit)
        name, total = label(path), source.lines
        looked = pictures.look(file, name) if context.session.takes_pictures and not source.encoding else None
    if source.encoding and not page.lines and offset > 1:
        message = f"{name} ends before line {offset}" + (f": it has {count(total, 'line')}" if total else "")
        raise Invalid("invalid_arguments", message, "use a smaller offset.")
    shown = text.readable(page.content)
    lossy = shown != page.content
    context.saw(path, source.hash)
    in_full = _in_full(page, lossy=lossy) if source.hash else []
    if view is context.view:
        seen.note_read(context, path, source.hash or seen.UNHASHED, total or 0, in_full)
    data = {
        "path": path,
        "text": shown,
        "size": node.size,
        "encoding": source.encoding and source.encoding.name,
        "total_lines": total,
        "next_offset": page.lines.stop if page.more else None,
        "truncated": page.more or bool(page.clipped),
    }
    if looked:
        caption, picture = looked
        return Reply(caption, None, data, picture)
    if source.encoding is None:
        summary = f"{name} is a binary file of {count(node.size, 'byte')}. It is not shown."
        return Reply(
            f"{summary} If it is UTF-16 text, pass utf-16-le or utf-16-be as `encoding`.", None, data
        )
    if not page.lines:
        return Reply(f"{name} is empty.", None, data)
    extent = f"of {total}" if total else f"({count(node.size, 'byte')} in all)"
    notes = [f"{name}, lines {offset}-{page.lines[-1]} {extent}."]
    notes += _encoding_notes(source.encoding, lossy=lossy)
    if page.clipped:
        notes.append(f"{count(len(page.clipped), 'long line')} clipped; search_files finds text further in.")
    if page.more:
        notes.append(f"Truncated: there is more from offset {page.lines.stop}.")
    return Reply(" ".join(notes), page.numbered(), data)


def _encoding_notes(encoding: text.Encoding, *, lossy: bool) -> Iterator[str]:
    if encoding.codec != "utf-8":
        yield f"Encoding: {encoding.name}."
    if lossy:
        yield "U+FFFD stands for a byte that could not be decoded."
    if lossy or not encoding.known:
        yield f"The file is not {encoding.codec.upper()}. {text.NAME_IT}"


def _in_full(page: Page, *, lossy: bool) -> list[range]:
    """The lines that the agent could write back as they are."""
    spoilt = set(page.clipped)
    if lossy:
        spoilt.update(n for n, line in page.rows() if text.readable(line) != line)
    stops = [*sorted(spoilt), page.lines.stop]
    return [range(start + 1, stop) for start, stop in pairwise([page.lines.start - 1, *stops])]
