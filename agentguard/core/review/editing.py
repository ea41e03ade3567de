"""Lines of a plan's file as text for an editor, and the file that an edit of them makes."""

import re
from dataclasses import dataclass
from itertools import pairwise

from agentguard.base import splice, text
from agentguard.base.display import visible_line
from agentguard.core import git
from agentguard.core.files import View
from agentguard.errors import Invalid

_LARGEST = 8_000_000  # bytes of a file, and characters of a correction


@dataclass(frozen=True)
class Correction:
    """The person's own text for some lines of the plan's file, counted from 1. `editable` gives theirs."""

    path: str
    first: int
    last: int
    text: str


def editable(view: View, path: str, first: int, last: int) -> str:
    """Those lines for an editor: not escaped, and with LF ends."""
    content, _ = _text(view, path)
    start, end = _span(content, Correction(path, first, last, ""))
    return text.readable(splice.plain_ends(content[start:end]))


def _text(view: View, path: str) -> tuple[str, text.Encoding]:
    change, name = view.change(path), visible_line(path[:200])
    if not (change and change.new and change.new.type == "file") or git.role_of(change):
        raise Invalid("not_found", f"{name} is not a file that the plan writes", "name one from its diff.")
    if change.new.size > _LARGEST or not (decoded := text.decode(view.blobs.read(change.new.hash))):
        message = f"{name} is not text of up to {_LARGEST:,} bytes, so it cannot be edited here"
        raise Invalid("invalid_arguments", message, "comment on it, or reject it.")
    return decoded


def _span(content: str, correction: Correction) -> splice.Span:
    """Only LF ends a line, as in the diff."""
    ends = [0, *(found.end() for found in re.finditer(r"\n|(?<=[^\n])\Z", content))]
    first, last = correction.first, correction.last
    if not (type(first) is type(last) is int and 1 <= first <= last < len(ends)):
        message = f"{visible_line(correction.path)} has no lines {str(first)[:20]} to {str(last)[:20]}"
        raise Invalid(
            "invalid_arguments", message, f"it has {len(ends) - 1:,}; count on the diff's new side."
        )
    return ends[first - 1], ends[last]


def with_corrections(view: View, path: str, corrections: list[Correction]) -> tuple[bytes, bytes]:
    """The file as it was shown, and as they leave it."""
    shown, encoding = _text(view, path)
    content, spans = shown, sorted((_span(shown, it), it.text) for it in corrections)
    if any(earlier[1] > later[0] for (earlier, _), (later, _) in pairwise(spans)):
        message = f"two edits of {visible_line(path)} overlap"
        raise Invalid("invalid_arguments", message, "make them one.")
    for (start, end), typed in reversed(spans):
        new = _as_written(splice.plain_ends(shown[start:end]), typed, encoding, path)
        content = splice.replace(content, [(start, end)], new)
    return encoding.encode(shown), encoding.encode(content)


def _as_written(old: str, typed: str, encoding: text.Encoding, path: str) -> str:
    """It ends as `old` does. A line that was left alone keeps the bytes that no editor could show."""
    if not isinstance(typed, str) or len(typed) > _LARGEST:
        raise Invalid("invalid_arguments", f"an edit is text of up to {_LARGEST:,} characters", "shorten it.")
    originals = {text.readable(line): line for line in old.split("\n")}
    lines = text.with_line_end(typed, "\n").removesuffix("\n").split("\n")
    try:
        text.check_encodable("".join(line for line in lines if line not in originals), encoding, path)
    except Invalid as error:
        raise Invalid(error.code, error.message, "spell the character in ASCII.") from None
    return "\n".join(originals.get(line, line) for line in lines) + "\n" * bool(typed and old[-1] == "\n")
