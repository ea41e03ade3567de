"""One file's diff, a page of rows at a time."""

import os
import re
from functools import cached_property, lru_cache
from typing import Annotated, Any, Literal

from msgspec import Meta

from agentguard.base.display import visible
from agentguard.core.files.entries import Entry
from agentguard.core.review.diff import CUT, file_diff, line_total, shown_lines
from agentguard.core.review.words import Spans, changed_words
from agentguard.errors import Failed
from agentguard.web import colour, lines, notebook, pictures
from agentguard.web.desk import Desk
from agentguard.web.lines import Line
from agentguard.web.listing import GIT
from agentguard.web.parts import PlanQuery, change_at, chosen

ROWS = 150
_LARGEST_LEXED = 150_000  # bytes. Past this, colour starts afresh on each page
_LARGEST_OPENED = 8 << 20  # past this, the lines between hunks cannot be opened
_LARGEST_READ = 64 << 20  # of a notebook
Natural = Annotated[int, Meta(ge=0)]


class FileQuery(PlanQuery, frozen=True, kw_only=True):
    path: str
    source: str | None = None  # where a renamed file was
    view: Literal["best", "raw", "since", "mine"] = "best"  # mine: what the workspace has gained since
    since: Entry | None = None  # what the path held when the person last looked
    split: bool = False
    page: Natural = 0
    line: str = ""  # a place, whose page is to be found


class Gap(FileQuery, frozen=True, kw_only=True):
    old: Natural
    new: Annotated[int, Meta(ge=1)]
    size: Annotated[int, Meta(ge=1, le=1000)]


class _Diff:
    def __init__(self, desk: Desk, wanted: FileQuery) -> None:
        self.review = chosen(desk, wanted)
        self.path, self._lexer = wanted.path, desk.lexer
        self.notes: list[str] = []
        self.by_cell = False
        self._sides: tuple[Entry | None, Entry | None] = None, None
        self._lexed: dict[int, tuple[list[str], list[colour.Colours]]] = {}
        if wanted.path == GIT:
            self.lines = lines.of_text(visible(self.review.git_diff))
            return
        change = change_at(self.review, wanted.path)
        if wanted.view == "mine":
            unchanged = change._replace(new=change.old)
            change = next((it for it in self.review.other_sides if it.path == change.path), unchanged)
        elif wanted.view == "since":
            change = change._replace(old=self._kept(wanted.since))
        elif wanted.source is not None:
            change = change._replace(old=change_at(self.review, wanted.source).old)
        self._sides = change.old, change.new
        self.notes, hunks, is_cut = file_diff(change, self.review.view.blobs)
        is_edit = all(
            side and side.type == "file" and 0 < side.size <= _LARGEST_OPENED for side in self._sides
        )
        total = line_total(self._content(1) or b"") if is_edit and not is_cut else None
        self.lines = lines.of_hunks(hunks, total)
        if wanted.view != "raw" and hunks and self.path.endswith(".ipynb"):
            self._take_cells()
        elif wanted.view != "raw":
            self.lines[:0] = self._pictures()
        if is_cut and not self.by_cell:
            self.notes.append(CUT)
            self.lines.append(Line("note", f"cut: {CUT}"))

    def place(self, at: int) -> str:
        """The address's name for a line: `12`, `old12` or, where numbers repeat or lack, `row12`."""
        line = self.lines[at]
        if self.by_cell or self.path == GIT or line.kind not in ("+", "-", " ") or not (line.old or line.new):
            return f"row{at}"
        return str(line.new) if line.new else f"old{line.old}"

    def index_of(self, place: str) -> int:
        """Of that line, of the gap that hides it, or of the last before it."""
        if not (found := re.fullmatch(r"(row|old|)([0-9]{1,9})", place)):
            return 0
        number, side = int(found[2]), "old" if found[1] == "old" else "new"
        if found[1] == "row":
            return min(number, len(self.lines) - 1)
        numbered = (at for at, line in enumerate(self.lines) if line.kind != "hunk")
        return max((at for at in numbered if 0 < getattr(self.lines[at], side) <= number), default=0)

    def _kept(self, entry: Entry | None) -> Entry | None:
        if entry is None or entry.type not in ("file", "link"):
            return entry
        stored = self.review.view.blobs.path(entry.hash)
        if not (re.fullmatch("[0-9a-f]{64}", entry.hash) and os.path.exists(stored)):
            raise Failed(
                "not_found", "the version that you last saw is no longer kept", "read the whole diff."
            )
        return entry._replace(size=os.path.getsize(stored))

    def _content(self, side: int, largest: int = _LARGEST_READ) -> bytes | None:
        entry = self._sides[side]
        is_readable = entry and entry.type == "file" and entry.size <= largest
        return self.review.view.blobs.read(entry.hash) if entry and is_readable else None

    def _take_cells(self) -> None:
        contents = [self._content(side) for side in (0, 1)]
        is_whole = all(data is not None for data, entry in zip(contents, self._sides, strict=True) if entry)
        if is_whole and (cells := notebook.by_cell(*contents)):
            self.lines, self.by_cell = cells, True
        else:
            self.notes.append("shown raw: a view by cell could not show every change")

    def _pictures(self) -> list[Line]:
        found = [pictures.address(self.path, self._content(side, pictures.LARGEST) or b"") for side in (0, 1)]
        return [
            Line(f"{side} picture", picture)
            for side, picture in zip(("old", "new"), found, strict=True)
            if picture
        ]

    @cached_property
    def new_lines(self) -> list[str]:
        return list(shown_lines(self._content(1, _LARGEST_OPENED) or b""))

    @cached_property
    def last_line(self) -> int:
        return max((max(line.old, line.new) + line.size for line in self.lines[-ROWS:]), default=0)

    @cached_property
    def pairs(self) -> list[tuple[int | None, int | None]]:
        return lines.side_by_side(self.lines)

    @cached_property
    def partners(self) -> dict[int, tuple[int, int]]:
        """For a changed line, it and the line that it replaces or gives way to."""
        both = [(a, b) for a, b in self.pairs if a is not None and b is not None and a != b]
        return {at: pair for pair in both for at in pair}

    def colours(self, shown: list[Line]) -> dict[Line, colour.Colours]:
        found: dict[Line, colour.Colours] = {}
        for side, kinds in enumerate(("-", " +")):
            wanted = [line for line in shown if line.kind in kinds]
            if wanted and side not in self._lexed:
                whole = [] if self.by_cell else list(shown_lines(self._content(side, _LARGEST_LEXED) or b""))
                self._lexed[side] = whole, self._lexer.colours(self.path, whole)
            whole, lexed = self._lexed.get(side, ([], []))
            if whole:
                numbers = {line: (line.old, line.new)[side] for line in wanted}
                found |= {line: lexed[at - 1] for line, at in numbers.items() if 0 < at <= len(whole)}
            else:
                name = "cell.py" if self.by_cell else self.path
                found |= zip(wanted, self._lexer.colours(name, [line.text for line in wanted]), strict=True)
        return found

    def words(self, at: int) -> list[tuple[int, int]]:
        pair = self.partners.get(at, ())
        found = changed_words([self.lines[number].kind + self.lines[number].text for number in pair])
        return [(start - 1, end - 1) for start, end in found[pair.index(at)]] if found else []


def _diff(desk: Desk, query: FileQuery) -> _Diff:
    fields = ("plan", "digest", "step", "commit", "path", "source", "view", "since")
    wanted = FileQuery(**{name: getattr(query, name) for name in fields})
    return _kept_diff(desk, wanted) if wanted.digest and wanted.view != "mine" else _Diff(desk, wanted)


_kept_diff = lru_cache(8)(_Diff)


def page(desk: Desk, wanted: FileQuery) -> dict[str, Any]:
    diff = _diff(desk, wanted)
    total, start = len(diff.pairs if wanted.split else diff.lines), wanted.page * ROWS
    rows: list[tuple[int | None, ...]] = [(at,) for at in range(start, min(total, start + ROWS))]
    if wanted.split:
        rows = list(diff.pairs[start : start + ROWS])
    indexes = sorted({at for row in rows for at in row if at is not None})
    colours = diff.colours([diff.lines[at] for at in indexes])
    cells = {at: _cell(diff.lines[at], colours, diff.words(at), diff.place(at)) for at in indexes}
    found = diff.index_of(wanted.line)
    if wanted.split and found:
        found = next((row for row, pair in enumerate(diff.pairs) if found in pair), 0)
    return {
        "notes": diff.notes,
        "byCell": diff.by_cell,
        "total": total,
        "perPage": ROWS,
        "lastLine": diff.last_line,
        "found": max(0, found) // ROWS,
        "rows": [[None if at is None else cells[at] for at in row] for row in rows],
    }


def context(desk: Desk, gap: Gap) -> list[list[dict[str, Any]]]:
    diff = _diff(desk, gap)
    texts = diff.new_lines[gap.new - 1 : gap.new - 1 + gap.size]
    shown = [Line(" ", text, gap.old + at, gap.new + at) for at, text in enumerate(texts)]
    colours = diff.colours(shown)
    return [[_cell(line, colours, [], str(line.new))] * (1 + gap.split) for line in shown]


def _cell(line: Line, colours: dict[Line, colour.Colours], words: Spans, place: str) -> dict[str, Any]:
    return line._asdict() | {"text": colour.pieces(line.text, colours.get(line, []), words), "place": place}
