"""Cut a result down to what a client passes on. A client's own cut could take away half of a frame."""

import re

from agentguard.tools.pages import CLIENT_LINES, sent_size

_FRAME = re.compile(r"^(<untrusted-([0-9a-f]{16}) [^\n]*>\n)(.*?)(\n</untrusted-\2>)", re.M | re.S)
_GAP = "\n[... {:,} characters left out, to fit your client. To see them, ask for less at a time ...]\n"


def fitted(text: str, most_bytes: int) -> str:
    """The longest pieces lose their middles. Every frame keeps both its ends."""
    if _fits(text, most_bytes):
        return text
    pieces, done = [], 0  # each with what comes before and after it
    for frame in _FRAME.finditer(text):
        pieces += [("", text[done : frame.start()], ""), (frame[1], frame[3], frame[4])]
        done = frame.end()
    pieces.append(("", text[done:], ""))
    kept = most_bytes // 2
    while True:
        kept = kept * 19 // 20
        text = "".join(before + _ends(piece, kept) + after for before, piece, after in pieces)
        if not kept or _fits(text, most_bytes):
            return text


def _fits(text: str, most_bytes: int) -> bool:
    return len(text) <= most_bytes and sent_size(text) <= most_bytes and text.count("\n") <= CLIENT_LINES + 50


def _ends(piece: str, kept: int) -> str:
    left_out = len(piece) - 2 * kept
    if left_out <= len(_GAP):
        return piece
    return piece[:kept] + _GAP.format(left_out) + piece[kept + left_out :]
