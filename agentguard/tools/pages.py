"""How much of a file, a listing or a diff goes into one result."""

import json
import re

from agentguard.core.call.context import Context

PAGE_CHARS = 64_000
LINE_CHARS = 10_000
CLIENT_LINES = 1900  # a client may cut a result at 2,000
_OUR_WORDS = 1500  # bytes of a page, or a fifth of a small one, left for what is said around the content
_AROUND_A_ROW = 12  # bytes: its number, and marks
_WIDEST_CHARACTER = 6  # bytes, as JSON's \u0001
FRAME = re.compile(r"^(<untrusted-([0-9a-f]{16}) [^\n]*>\n)(.*?)(\n</untrusted-\2>)", re.M | re.S)
_GAP = "\n[... {:,} characters left out, to fit. To see them, ask for less at a time ...]\n"


def sent_size(text: str) -> int:
    """Some clients measure a result once they have quoted it as JSON."""
    return len(json.dumps(text, ensure_ascii=False).encode(errors="backslashreplace")) - 2


class Room:
    """What is left of a page: in characters, or in bytes where a client limits the size of a result."""

    def __init__(self, context: Context, characters: int = PAGE_CHARS) -> None:
        self._limit = context.session.page_bytes
        self._left = self.most_lines = characters
        self.longest_line = LINE_CHARS
        if self._limit:
            self._left, self.most_lines = self._limit - min(_OUR_WORDS, self._limit // 5), CLIENT_LINES
            # Any one line fits, so that each page gets further than the last.
            self.longest_line = min(LINE_CHARS, (self._left - 100) // _WIDEST_CHARACTER)
            notices = context.session.plan.inbox.due(self._limit).values()
            self._left -= sum(sent_size(notice) + _AROUND_A_ROW for notice in notices)
        self._is_empty = True

    def takes(self, row: str) -> bool:
        """Counts the row, and says whether it fits. After one that does not, none does."""
        if self._limit:
            self._left -= max(sent_size(row) + _AROUND_A_ROW, self._limit // CLIENT_LINES + 1)
        else:
            self._left -= len(row)
        is_first, self._is_empty = self._is_empty, False
        return self._left >= 0 or is_first  # even if a notice has filled the page


def fitted(text: str, most_bytes: int, *, frames_only: bool = False) -> str:
    """The longest pieces lose their middles. Every frame keeps both its ends."""
    if _fits(text, most_bytes):
        return text
    pieces, done = [], 0  # each with what comes before and after it
    for frame in FRAME.finditer(text):
        pieces += [("", text[done : frame.start()], ""), (frame[1], frame[3], frame[4])]
        done = frame.end()
    pieces.append(("", text[done:], ""))
    kept = most_bytes // 2
    while True:
        kept = kept * 19 // 20
        text = "".join(
            piece if frames_only and not before else before + _ends(piece, kept) + after
            for before, piece, after in pieces
        )
        if not kept or _fits(text, most_bytes):
            return text


def _fits(text: str, most_bytes: int) -> bool:
    return len(text) <= most_bytes and sent_size(text) <= most_bytes and text.count("\n") <= CLIENT_LINES + 50


def _ends(piece: str, kept: int) -> str:
    left_out = len(piece) - 2 * kept
    if left_out <= len(_GAP):
        return piece
    return piece[:kept] + _GAP.format(left_out) + piece[kept + left_out :]
