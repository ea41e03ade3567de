"""Syntax colour. A lexer only says where colours start: the text that is shown never passes through it."""

import os
import time
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from typing import Any

from agentguard.core.review.words import Spans

Colours = list[tuple[int, str]]  # where each starts in a line

_LONGEST_LINE = 1000
_MOST_SECONDS = 0.5
_CLASSES = {
    "Comment": "comment",
    "Keyword": "keyword",
    "Operator.Word": "keyword",
    "Literal.String": "string",
    "Literal.Number": "constant",
    "Keyword.Constant": "constant",
    "Name.Builtin": "constant",
    "Name.Attribute": "constant",
    "Name.Function": "name",
    "Name.Class": "name",
    "Name.Decorator": "name",
    "Name.Tag": "name",
    "Generic.Heading": "name",
    "Generic.Subheading": "name",
}


def colours(path: str, lines: list[str]) -> list[Colours]:
    found: list[Colours] = [[] for _ in lines]
    stem, suffix = os.path.splitext(os.path.basename(path))
    if not (lexer := _lexer(f"a{suffix}" if suffix else stem)):
        return found
    text = "".join(f"{line if len(line) <= _LONGEST_LINE else ''}\n" for line in lines)
    row = column = 0
    deadline = time.thread_time() + _MOST_SECONDS
    with suppress(Exception):  # a lexer's fault costs only colour
        for _, token, value in lexer.get_tokens_unprocessed(text):
            for index, part in enumerate(value.split("\n")):
                if index:
                    row, column = row + 1, 0
                if part and (not found[row] or found[row][-1][1] != _class(token)):
                    found[row].append((column, _class(token)))
                column += len(part)
            if "\n" in value and time.thread_time() > deadline:
                break
    return found


def pieces(text: str, colours: Colours, changed: Spans) -> list[tuple[str, str, bool]]:
    """All of `text`, cut where the colour changes, each piece with whether it is a changed word."""
    starts = dict(colours)
    cuts = {0, len(text), *starts, *(edge for span in changed for edge in span)}
    found, colour = [], ""
    for start, end in pairwise(sorted(cut for cut in cuts if cut <= len(text))):
        colour = starts.get(start, colour)
        found.append((text[start:end], colour, any(first <= start < past for first, past in changed)))
    return found


@lru_cache(256)
def _lexer(name: str) -> Any:
    from pygments.lexers import find_lexer_class_for_filename

    kind = find_lexer_class_for_filename(name)
    return kind and kind()


@lru_cache(1024)
def _class(token: tuple[str, ...]) -> str:
    return _CLASSES.get(".".join(token[:2])) or _CLASSES.get(".".join(token[:1]), "")
