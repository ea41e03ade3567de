"""Why an edit's old text was not found, and what in the file comes nearest."""

import re
import unicodedata
from collections import Counter
from itertools import islice

from agentguard.base import text
from agentguard.base.splice import plain_ends
from agentguard.core.call.context import Context
from agentguard.core.log.mask import MASK
from agentguard.errors import Failed
from agentguard.tools.paths import label
from agentguard.tools.reading import page_of
from agentguard.tools.source import TextSource

_AROUND = 2
_MOST_SHOWN = 40
_COMPARED_CHARS = 200
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014\u2212", "''\"\"---")
_NUMBERED = re.compile(r"^ *\d+\|", re.MULTILINE)


def no_match(context: Context, path: str, content: str, old: str, new: str) -> Failed:
    content, old, new = plain_ends(content), plain_ends(old), plain_ends(new)
    lines, wanted = content.split("\n"), old.removesuffix("\n").split("\n")
    message = f"{label(path)}: `old` was not found, so nothing was written"
    start = _nearest(lines, wanted)
    near = "\n".join(lines[start : start + len(wanted)]) if start is not None else ""
    if MASK in old:
        hint = "a masked value cannot be matched: edit the text beside it."
    elif _NUMBERED.search(old) and _NUMBERED.sub("", old) in content:
        hint = "leave out the line numbers and `|` that read_file adds."
    elif near and "".join(old.split()) in "".join(near.split()):
        hint = f"only whitespace differs{_tabs_or_spaces(near, old)}. Copy the lines exactly."
    elif near and _look(old) in _look(near):
        hint = (
            "only look-alike characters differ: quotes, dashes or composed accents. Copy the lines exactly."
        )
    elif new.strip() and content.count(new) == 1:
        hint = "the file already holds `new`, so the edit may have been made before. Read it again."
    else:
        hint = "read the file again and copy the text exactly."
    if start is None or context.policy.approvals.read != "allow":  # a miss is no way round that setting
        return Failed("no_match", message, hint)
    first = max(1, start + 1 - _AROUND)
    source = TextSource(text.UTF8, None, None, "\n", (content,))
    page = page_of(context, source, first, min(len(wanted), _MOST_SHOWN) + 2 * _AROUND)
    message = f"{message}; the nearest text is at line {start + 1}"
    return Failed("no_match", message, hint, content=page.numbered())


def _look(content: str) -> str:
    return unicodedata.normalize("NFKC", content).translate(_TYPOGRAPHY)


def _tabs_or_spaces(near: str, old: str) -> str:
    if near.count("\t") == old.count("\t"):
        return ""
    there, here = ("tabs", "spaces") if near.count("\t") > old.count("\t") else ("spaces", "tabs")
    return f": the file has {there} where `old` has {here}"


def _nearest(lines: list[str], wanted: list[str]) -> int | None:
    """Each wanted line votes for where the whole would start."""
    from rapidfuzz import fuzz, process

    def key(line: str) -> str:
        return "".join(line[: 4 * _COMPARED_CHARS].split())[:_COMPARED_CHARS]

    keys = list(map(key, lines))
    longest = sorted(enumerate(map(key, wanted)), key=lambda item: -len(item[1]))
    votes: Counter[int] = Counter()
    for index, line in islice(longest, 5):
        if not line:
            break
        close = process.extract(line, keys, scorer=fuzz.ratio, limit=50, score_cutoff=55)
        scores = {at: round(score) for _, score, at in close}
        # `old` may be only a part of its line.
        scores |= dict.fromkeys(islice((at for at, other in enumerate(keys) if line in other), 50), 100)
        votes.update({max(0, at - index): score * len(line) for at, score in scores.items()})
    return votes.most_common(1)[0][0] if votes else None
