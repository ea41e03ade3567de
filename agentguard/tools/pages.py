"""How much of a file, a listing or a diff goes into one result."""

import json

from agentguard.core.context import Context

PAGE_CHARS = 64_000
LINE_CHARS = 10_000
CLIENT_LINES = 1900  # a client may cut a result at 2,000
_OUR_WORDS = 1500  # bytes of a client's page, left for what is said around the content
_AROUND_A_ROW = 12  # bytes: its number, and marks
_WIDEST_CHARACTER = 6  # bytes, as JSON's \u0001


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
            self._left, self.most_lines = self._limit - _OUR_WORDS, CLIENT_LINES
            # Any one line fits, so that each page gets further than the last.
            self.longest_line = min(LINE_CHARS, (self._left - 100) // _WIDEST_CHARACTER)

    def takes(self, row: str) -> bool:
        """Counts the row, and says whether it fits. After one that does not, none does."""
        if self._limit:
            self._left -= max(sent_size(row) + _AROUND_A_ROW, self._limit // CLIENT_LINES + 1)
        else:
            self._left -= len(row)
        return self._left >= 0
