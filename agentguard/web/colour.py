"""Syntax colour. A lexer only says where colours start: the text that is shown never comes from it."""

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from itertools import pairwise

from agentguard.core.review.words import Spans

Colours = list[tuple[int, str]]  # where each starts in a line

_LONGEST_LINE = 1000


class Lexer:
    """Keeps `lexer.py` running. If that fails, there is no colour, and nothing else is lost."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process = subprocess.Popen(
            [sys.executable, "-P", os.path.join(os.path.dirname(__file__), "lexer.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            text=True,
        )

    def colours(self, path: str, lines: list[str]) -> list[Colours]:
        stem, suffix = os.path.splitext(os.path.basename(path))
        request = (
            f"a{suffix}" if suffix else stem,
            [line if len(line) <= _LONGEST_LINE else "" for line in lines],
        )
        assert self._process.stdin and self._process.stdout
        with self._lock, suppress(OSError, ValueError):
            print(json.dumps(request), file=self._process.stdin, flush=True)
            found: list[Colours] = json.loads(self._process.stdout.readline())
            return found
        return [[] for _ in lines]

    def close(self) -> None:
        with suppress(OSError), self._process:
            self._process.kill()


def pieces(text: str, colours: Colours, changed: Spans) -> list[tuple[str, str, bool]]:
    """All of `text`, cut where the colour changes, each piece with whether it is a changed word."""
    starts = dict(colours)
    cuts = {0, len(text), *starts, *(edge for span in changed for edge in span)}
    found, colour = [], ""
    for start, end in pairwise(sorted(cut for cut in cuts if cut <= len(text))):
        colour = starts.get(start, colour)
        found.append((text[start:end], colour, any(first <= start < past for first, past in changed)))
    return found
