"""read_file: one numbered page of a file."""

from typing import Annotated, NamedTuple

from msgspec import Meta

from agentguard.display import count
from agentguard.errors import Invalid
from agentguard.tools import seen
from agentguard.tools.context import Context, Reply
from agentguard.tools.lookup import existing_file, label
from agentguard.tools.tool import ToolPermission, tool
from agentguard.workspace import text
from agentguard.workspace.source import Source, lines_of, source_of

PAGE_LINES = 2000
PAGE_CHARS = 64_000
LINE_CHARS = 10_000
# A secret that a page's edge cut in two would not be recognised, so a margin is masked along with it.
_MARGIN_LINES = 128
MARGIN_CHARS = 4000


class Page(NamedTuple):
    first: int
    lines: list[str]  # masked, with their endings
    clipped: list[int]
    more: bool

    @property
    def last(self) -> int:
        return self.first + len(self.lines) - 1

    def numbered(self) -> str:
        rows = [f"{number}|{line}" for number, line in enumerate(map(_bare, self.lines), self.first)]
        for number in self.clipped:
            rows[number - self.first] += " [line clipped]"
        return text.readable("\n".join(rows))


def _bare(line: str) -> str:
    return line.removesuffix("\n").removesuffix("\r")


def page_of(context: Context, source: Source, first: int, limit: int) -> Page:
    width, end = LINE_CHARS + MARGIN_CHARS, source.separator
    before = min(first - 1, _MARGIN_LINES)
    raw: list[str] = []
    room, size = PAGE_CHARS, 0
    for line in lines_of(source, first - 1 - before, before + limit + _MARGIN_LINES, width):
        raw.append(line)
        if len(raw) > before + size + _MARGIN_LINES:
            break
        if len(raw) > before and size < limit and (room := room - min(len(line), LINE_CHARS)) >= 0:
            size += 1
    joined = "".join(raw)
    masked = context.masker.mask(joined)
    lines = (
        raw if masked == joined else list(lines_of(source._replace(chunks=(masked,)), 0, len(raw), 2 * width))
    )
    lines, clipped = lines[before : before + size], []
    for index, line in enumerate(lines if len(joined) > LINE_CHARS else ()):
        if len(raw[before + index]) > LINE_CHARS + 1:
            cut_already = len(raw[before + index]) >= width
            kept = min(LINE_CHARS, max(0, len(line) - MARGIN_CHARS * cut_already))
            lines[index] = line.removesuffix(end)[:kept] + end * line.endswith(end)
            clipped.append(first + index)
    return Page(first, lines, clipped, len(raw) > before + size)


@tool(category="files", permission=ToolPermission.READ_LOCAL)
def read_file(
    context: Context,
    path: str,
    offset: Annotated[int, Meta(ge=1), "First line, from 1."] = 1,
    limit: Annotated[int, Meta(ge=1), "Number of lines."] = PAGE_LINES,
) -> Reply:
    """Read a page of a text file, as your plan leaves it. Each line starts with its number and `|`."""
    path, node = existing_file(context.view, path)
    with context.view.open(path) as file:
        source = source_of(file, node.size)
        page = page_of(context, source, offset, min(limit, PAGE_CHARS))
    name, total = label(path), source.lines
    if source.encoding and not page.lines and offset > 1:
        raise Invalid(
            "invalid_arguments",
            f"{name} ends before line {offset}" + (f": it has {count(total, 'line')}" if total else ""),
            "use a smaller offset.",
        )
    content = "".join(page.lines)
    shown = text.readable(content)
    context.saw(path, source.hash)
    in_full = _in_full(page, lossy=shown != content) if source.hash else []
    seen.note_read(context, path, source.hash or seen.UNHASHED, total or 0, in_full)
    data = {
        "path": path,
        "text": shown,
        "size": node.size,
        "encoding": source.encoding and source.encoding.name,
        "total_lines": total,
        "next_offset": page.last + 1 if page.more else None,
        "truncated": page.more or bool(page.clipped),
    }
    if source.encoding is None:
        return Reply(f"{name} is a binary file of {count(node.size, 'byte')}. It is not shown.", None, data)
    if not page.lines:
        return Reply(f"{name} is empty.", None, data)
    extent = f"of {total}" if total else f"({count(node.size, 'byte')} in all)"
    notes = [f"{name}, lines {page.first}-{page.last} {extent}."]
    if source.encoding.codec != "utf-8":
        notes.append(f"Encoding: {source.encoding.name}.")
    if shown != content:
        notes.append("U+FFFD stands for a byte that could not be decoded.")
    if page.clipped:
        notes.append(f"{count(len(page.clipped), 'long line')} clipped; search_files finds text further in.")
    if page.more:
        notes.append(f"Truncated: there is more from offset {page.last + 1}.")
    return Reply(" ".join(notes), page.numbered(), data)


def _in_full(page: Page, *, lossy: bool) -> list[range]:
    """The lines that the agent could write back as they are."""
    spoilt = set(page.clipped)
    if lossy:
        spoilt.update(n for n, line in enumerate(page.lines, page.first) if text.readable(line) != line)
    stops = [*sorted(spoilt), page.last + 1]
    return [range(start + 1, stop) for start, stop in zip([page.first - 1, *stops], stops, strict=False)]
