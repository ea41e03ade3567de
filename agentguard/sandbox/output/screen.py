"""What a terminal would show of a stream: a progress bar's last frame, and no colours.

Only the rows from the cursor's highest down are held here. The rest is in an excerpt, from whose end a
row is taken back when the cursor goes up. Where a terminal's size would matter, text is kept.
"""

import re
import unicodedata
from collections.abc import Callable

from agentguard.sandbox.output.excerpt import Excerpt

Spans = Callable[[str], list[tuple[int, int]]]

_WIDTH, _HEIGHT = 1024, 200
_END = 1 << 30  # of any row
# A row has one character a column. This fills the further columns of a tab or a wide character.
_FILL = "\ud800"
_MAYBE_WIDE = re.compile("[\u1100-\u24ff\u25a0-\ud7ff\uf900-\U0003ffff]")
_UNFINISHED = re.compile(
    rb"(?:\x1b(?:\[[0-?]*+[ -/]*+|[\]P_^X][^\a\x1b\n]*+\x1b?|[ -/]*+)|\r|[\xc2-\xf4][\x80-\xbf]{0,2})\Z"
)
_MOVE = r"\[[0-9;]{0,12}+[A-HJKfsu]|[78Mc]"
_MOVES = re.compile(rf"([\r\b]|\x1b(?:{_MOVE}))")
_UNSEEN = re.compile(  # colours, titles, links' addresses, modes
    rf"\x1b(?!{_MOVE})(?:\[[0-?]*+[ -/]*+[@-~]|[\]P_^X][^\a\x1b\n]*+(?:\a|\x1b\\)|[ -/]*+[0-~])?"
)
_ALIASES = {"\b": "\x1b[D", "\x1b7": "\x1b[s", "\x1b8": "\x1b[u", "\x1bM": "\x1b[A", "\x1bc": "\x1b[H"}


class Screen:
    """Goes on from what `excerpt` holds. `secrets` says where a row has any."""

    def __init__(self, excerpt: Excerpt, secrets: Spans) -> None:
        self.overwritten = False
        self._excerpt = excerpt
        self._secrets = secrets
        self._rows = [""]
        self._row = -1  # counted from the last, since rows come back at the top
        self._column = 0
        self._saved: tuple[int, int] | None = None
        self._unfinished = b""
        self._binary = False
        self._resume()

    def add(self, data: bytes) -> None:
        if not self._binary:
            text, nul, rest = (self._unfinished + data).partition(b"\0")
            found = None if nul else _UNFINISHED.search(text, max(0, len(text) - _WIDTH))
            self._unfinished = found[0] if found else b""
            self._draw(text[: len(text) - len(self._unfinished)])
            if not nul:
                return
            # In a binary, no byte is meant as a control.
            self._binary, data = True, nul + rest
            self._commit()
        self._excerpt.add(data)

    def finish(self) -> Excerpt:
        self._draw(self._unfinished)
        self._trim()
        while self._row < -1 and not self._rows[-1].strip(" "):
            self._rows.pop()
            self._row += 1
        self._commit()
        return self._excerpt

    def _resume(self) -> None:
        """Take the line in progress back, to be drawn with what follows: it may end inside a character."""
        line = self._excerpt.take_line(_WIDTH)
        if line.endswith(b"\n"):
            self._excerpt.add(line)
        else:
            self._unfinished = line

    def _draw(self, data: bytes) -> None:
        text = _UNSEEN.sub("", data.decode(errors="surrogateescape")).replace("\r\n", "\n")
        for index, part in enumerate(_MOVES.split(text)):
            if part == "\r":
                self._column = 0
            elif index % 2:
                self._obey(_ALIASES.get(part, part))
            elif part:
                self._print(part)

    def _print(self, text: str) -> None:
        line, feed, text = text.partition("\n")
        self._write(line)
        while feed:
            self._trim()
            if self._row == -1:  # nothing lies below, so whole lines need no drawing
                lines, feed, line = text.rpartition("\n")
                self._commit(f"\n{lines}{feed}")
                self._write(line)
                return
            self._row, self._column = self._row + 1, 0
            line, feed, text = text.partition("\n")
            self._write(line)

    def _write(self, line: str) -> None:
        if self._row == -1 and len(line) > _WIDTH:
            self._replace(self._column, _END, "")
            self._commit(line)
            return
        for index, word in enumerate(line.split("\t")):
            if index:
                self._tab()
            if cells := _cells(word):
                self._replace(self._column, self._column + len(cells), cells)
                self._column += len(cells)
            if self._column > _WIDTH:  # it wraps
                self._commit()

    def _tab(self) -> None:
        stop = self._column // 8 * 8 + 8
        if self._column >= len(self._rows[self._row]):
            self._replace(self._column, stop, "\t".ljust(stop - self._column, _FILL))
        self._column = stop

    def _replace(self, start: int, end: int, cells: str) -> None:
        row = self._rows[self._row]
        if start >= len(row):
            self._rows[self._row] = row.ljust(start) + cells if cells else row
            return
        self.overwritten = True
        if start or end < len(row):  # what is left of a secret could no longer be recognised
            for first, last in self._secrets(row):
                if first < end and start < last:
                    row = row[:first] + "*" * (last - first) + row[last:]
        right = row[end:]
        self._rows[self._row] = row[:start] + cells + right.lstrip(_FILL).rjust(len(right))

    def _trim(self) -> None:
        """Spaces beyond the cursor were written to wipe a longer frame."""
        row = self._rows[self._row]
        self._rows[self._row] = row[: max(self._column, len(row.rstrip(" ")))]

    def _commit(self, more: str = "") -> None:
        text = "\n".join(self._rows).replace(_FILL, "") + more
        self._excerpt.add(text.encode(errors="surrogateescape"))
        self._rows, self._row, self._column, self._saved = [""], -1, 0, None

    def _obey(self, sequence: str) -> None:
        letter, number = sequence[-1], int(sequence[2:-1].partition(";")[0] or 0)
        steps = number or 1
        match letter:
            case "A" | "F":
                self._up(steps)
            case "B" | "E":
                self._row = min(-1, self._row + steps)
            case "C":
                self._column = min(_WIDTH, self._column + steps)
            case "D":
                self._column = max(0, self._column - steps)
            case "G":
                self._column = min(_WIDTH, steps - 1)
            case "K" if number == 1:
                self._replace(0, self._column + 1, " " * (self._column + 1))
            case "K":
                self._replace(0 if number else self._column, _END, "")
            case "J" if not number:
                self._replace(self._column, _END, "")
                below = range(self._row + 1, 0)
                self.overwritten |= any(self._rows[row] for row in below)
                for row in below:
                    self._rows[row] = ""
            case "s":
                self._saved = self._row, self._column
            case "u" if self._saved:
                self._row, self._column = self._saved
            case "H" | "f":  # a cleared screen scrolls away, and no other place on it is known
                self._commit("\n" if self._rows[-1] else "")
        if letter in "EF":
            self._column = 0

    def _up(self, steps: int) -> None:
        wanted = min(_HEIGHT, steps - self._row)
        while len(self._rows) < wanted and (line := self._excerpt.take_line(_WIDTH)):
            text = line.decode(errors="surrogateescape").removesuffix("\n")
            self._rows.insert(0, _with_tabs(_cells(text)))
        self._row = -min(wanted, len(self._rows))


def _cells(text: str) -> str:
    return text if text.isascii() else _MAYBE_WIDE.sub(_widened, text)


def _widened(found: re.Match[str]) -> str:
    return found[0] + _FILL * (unicodedata.east_asian_width(found[0]) in "WF")


def _with_tabs(cells: str) -> str:
    row, *words = cells.split("\t")
    for word in words:
        row += "\t".ljust(8 - len(row) % 8, _FILL) + word
    return row
